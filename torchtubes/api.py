"""One-call entry points."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchtubes.appearance.dino import DinoTokens
from torchtubes.discovery.default.method import DefaultMethod
from torchtubes.discovery.marks import check_box, choose_mark
from torchtubes.discovery.paper.method import PaperMethod
from torchtubes.discovery.pipeline import discover_tubes
from torchtubes.discovery.settings import SPRING, THRESHOLDS, DiscoverySettings
from torchtubes.discovery.shots import frames_up_to
from torchtubes.errors import InputError
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.video import VideoSource, open_video
from torchtubes.io.weights import DINO, load_dino
from torchtubes.learning.model.detector import Detector
from torchtubes.learning.settings import LearnSettings
from torchtubes.settings import resolve_device
from torchtubes.tubes import Tubes
from torchtubes.version import __version__


def extract(
    video: VideoSource,
    *,
    preset: str = "default",
    flow: str | None = None,
    features: str | None = None,
    appearance: str | None = None,
    crops: str = "shared",
    weights: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    decoder: str = "pyav",
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    stride: int = 1,
    progress: Callable[[int], None] | None = None,
) -> Tubes:
    """Returns the tubes of one video, best first. ``TubeExtractor`` explains the options.

    By default frames are processed where they are, and files on a GPU if there is one. Each call loads the
    networks, so build a ``TubeExtractor`` for more than one video.
    """
    target = resolve_device(video.device if device is None and isinstance(video, Tensor) else device)
    extractor = TubeExtractor(
        preset, flow=flow, features=features, appearance=appearance, crops=crops, weights=weights, seed=seed
    ).to(target)
    return extractor(
        video, decoder=decoder, start_seconds=start_seconds, end_seconds=end_seconds, stride=stride, progress=progress
    )


def learn(
    results: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    labels: str | os.PathLike[str] | None = None,
    settings: LearnSettings | None = None,
    views: int | None = None,
    steps: int | None = None,
    backbone: str | None = None,
    segmenter: str | None = None,
    seed: int | None = None,
    objects: int | None = None,
    review: str | os.PathLike[str] | None = None,
    video_root: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    compile: bool = False,
    workers: int | None = None,
    timeout: float = 300,
    replace_reviewed: bool = False,
) -> Detector:
    """Trains a detector on a folder of ``results``, and labels their videos again into ``out``.

    The keywords are the options of `torchtubes learn`. Returns the detector, on the CPU.

    Args:
        labels: a COCO or YOLO set of images to train on too. It gives the classes.
        views, steps, backbone, segmenter, seed: where given, they replace those of ``settings``.
    """
    from torchtubes.batch.learn import learn_collection  # late, so that extract and discover start without it

    changes = {"views": views, "steps": steps, "backbone": backbone, "segmenter": segmenter, "seed": seed}
    given: dict[str, Any] = {name: value for name, value in changes.items() if value is not None}
    summary = learn_collection(
        Path(results),
        Path(out),
        settings=settings,
        labels=_path(labels),
        objects=objects,
        review=_path(review),
        video_root=_path(video_root),
        weights=_path(weights or os.environ.get("TORCHTUBES_WEIGHTS")),  # workers may have an older environment
        device=None if device is None else str(device),
        compile=compile,
        workers=workers,
        timeout_seconds=timeout,
        replace_reviewed=replace_reviewed,
        **given,
    )
    if summary:
        summary.raise_for_failures()
    return Detector.load(out)


def _path(path: str | os.PathLike[str] | None) -> Path | None:
    return Path(path) if path else None


@torch.compiler.disable  # a caller's compiled step treats it as opaque
def discover(
    video: VideoSource,
    box: Sequence[float] | Tensor | str = "auto",
    *,
    frame: int | None = None,
    preset: str = "default",
    prune: bool = True,
    threshold: float | None = None,
    max_objects: int = 100,
    spring: float = SPRING,
    learn_springs: bool = False,
    prune_each_step: bool = False,
    weights: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    decoder: str = "pyav",
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    stride: int = 1,
    progress: Callable[[int], None] | None = None,
) -> Tubes:
    """Follows one marked object and its look-alikes through a video. The marked object's tube is first.

    Args:
        box: x1, y1, x2, y2 in pixels, or "auto" to start from the best tube that ``extract`` finds.
        frame: the frame that ``box`` is in, from 0. By default the first that is processed, or for "auto" the clearest.
        preset: "default", "paper" or "offline". "default" needs weights, and so does "paper" with "auto".
        prune: do not keep the tubes of objects that do not move with the marked one.
        threshold: the score that a look-alike needs, where the marked object has about 1.
        max_objects: the most objects followed at once.
        spring, learn_springs, prune_each_step: for "paper": the stiffness λ; learning the springs' rest offsets
            in place of resetting them; comparing every step's direction in place of each window's.
        weights, start_seconds, end_seconds, stride: as for ``extract``.
        progress: called with each number of newly processed frames. "auto" processes every frame twice.
    """
    span: dict[str, Any] = {"start_seconds": start_seconds, "end_seconds": end_seconds, "stride": stride}
    settings = DiscoverySettings(
        preset=preset,
        prune=prune,
        threshold=THRESHOLDS.get(preset, 0.0) if threshold is None else threshold,
        max_objects=max_objects,
        seed=seed,
        spring=spring,
        learn_springs=learn_springs,
        prune_each_step=prune_each_step,
        **span,
    )
    if frame is not None and not (isinstance(frame, int) and frame >= 0):
        raise InputError(f"The marked frame must be a whole number, counted from 0, got {frame!r}.")
    target = resolve_device(video.device if device is None and isinstance(video, Tensor) else device)
    opened, extraction, trusted = open_video(video, decoder=decoder, **span), None, True
    earlier = frames_up_to(opened, frame)
    if isinstance(box, str) and box.strip().lower() == "auto":
        found = extract(
            video, preset=preset, weights=weights, seed=seed, device=target, decoder=decoder, progress=progress, **span
        )
        (box, frame, trusted), extraction = choose_mark(found, frame), found.settings
        earlier = found.frames[found.frames <= frame].tolist()
    mark = check_box(box, opened.info.width, opened.info.height)

    dino, hashes = None, {}
    if preset == "default":
        network, hashes[DINO] = load_dino(weights)
        dino = DinoTokens(network).to(target)
    corners = torch.tensor(mark, dtype=torch.float32, device=target)
    method = (
        PaperMethod(corners, opened.info, settings)
        if preset == "paper"
        else DefaultMethod(corners, opened.info, settings, dino)
    )
    tubes = discover_tubes(opened, earlier, method, target, progress or (lambda _: None))
    if not trusted:
        note = "the extracted tube that discovery started from is not good enough to keep"
        tubes = replace(
            tubes, keep=torch.zeros_like(tubes.keep), notes=dict.fromkeys(tubes.ids.tolist(), note) | tubes.notes
        )
    run = {"box": list(mark), "frame": earlier[-1], "extraction": extraction, "weights": hashes}
    run |= {"version": __version__, "device": str(target), "decoder": decoder}
    return replace(tubes, settings=asdict(settings) | run).to(video.device if isinstance(video, Tensor) else "cpu")
