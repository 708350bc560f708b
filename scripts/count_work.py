"""Prints what each stage of a job asks of a GPU, eagerly, and the least time that this could take here."""

import argparse
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self
from unittest.mock import patch

import torch
from counting import count_cuda_syncs, count_stages
from footage import write_true_result
from torch import Tensor, nn

from torchtubes import Detector, LearnSettings, TubeExtractor
from torchtubes.annotations.folders import list_videos
from torchtubes.appearance.dino import DinoTokens
from torchtubes.batch.training import load_segmenter
from torchtubes.bench.tables import markdown_table
from torchtubes.bench.timing import TOTAL, time_stages
from torchtubes.demo.scene import Scene, SceneObject, make_scene
from torchtubes.io.video import open_video
from torchtubes.io.weights import load_dino
from torchtubes.learning.flow import train_detector
from torchtubes.learning.inference import searching
from torchtubes.learning.inference.detecting import VideoDetector
from torchtubes.learning.inference.relabelling import relabel
from torchtubes.learning.training import views
from torchtubes.learning.training.plan import plan_training
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.runtime.precision import set_precision
from torchtubes.settings import SEGMENTERS, resolve_device
from torchtubes.streaming.feed import Reading

CUDA_CHUNK = 192  # what the default memory budget gives the default method; `paper` gets 32
# 24 objects in rows that pass each other.
CROWD = [
    SceneObject(path=((x - way, y), (x + way, y)) * 2, size=(0.13, 0.13))
    for y, way in ((0.15, 0.08), (0.38, -0.08), (0.62, 0.08), (0.85, -0.08))
    for x in (0.15, 0.29, 0.43, 0.57, 0.71, 0.85)
]
_MATRIX_SIDE = {"cpu": 1024, "cuda": 8192}
_COPY_BYTES = {"cpu": 2**28, "cuda": 2**30}  # far beyond any cache
_TRIES = 5


@dataclass(frozen=True)
class Rates:
    """Per second. ``reduced_flops`` is for float16, the networks' type on CUDA."""

    flops: float
    reduced_flops: float | None
    bytes: float

    @classmethod
    def measure(cls, device: torch.device) -> Self:
        source = torch.ones(_COPY_BYTES[device.type] // 4, device=device)
        target = torch.empty_like(source)
        copied = 2 * source.nbytes / _best_seconds(lambda: target.copy_(source), device)
        reduced = _matmul_rate(torch.float16, device) if device.type == "cuda" else None
        return cls(_matmul_rate(torch.float32, device), reduced, copied)

    def seconds(self, work: Mapping[str, float]) -> tuple[float, float]:
        """The time for ``work``'s arithmetic, and for its memory traffic."""
        reduced = work["reduced_flops"]
        arithmetic = (work["flops"] - reduced) / self.flops + reduced / (self.reduced_flops or self.flops)
        return arithmetic, work["bytes"] / self.bytes


def _matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    side = _MATRIX_SIDE[device.type]
    matrix = torch.randn(side, side, dtype=dtype, device=device, generator=torch.Generator(device))
    return 2 * side**3 / _best_seconds(lambda: matrix @ matrix, device)


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    return min(time_stages(work, device)[1][TOTAL] for _ in range(_TRIES))


class Work(NamedTuple):
    title: str
    run: Callable[[], object]
    amount: int  # of frames or views
    resident: list[Tensor]


def _weights_on(device: torch.device, *modules: nn.Module) -> list[Tensor]:
    """Moves them there. In bfloat16, a CPU would take a path through attention that no GPU does."""
    together = set_precision(nn.ModuleList(modules), torch.float32 if device.type == "cpu" else None).to(device)
    return [*together.parameters(), *together.buffers()]


def extracting(scene: Scene, device: torch.device, options: argparse.Namespace) -> Iterator[Work]:
    extractor, frames = TubeExtractor(options.preset), scene.frames.to(device)
    extractor.chunk_frames = options.chunk
    extract = partial(extractor, frames.tensor_split(options.clips))
    yield Work("extract, a frame", extract, len(frames), [frames, *_weights_on(device, extractor)])


def learning(scene: Scene, device: torch.device, options: argparse.Namespace) -> Iterator[Work]:
    """Training, with one step for each view as by default. Then relabelling and `detect`, with what it learned."""
    backbone, segmenter = DinoTokens(load_dino()[0]), load_segmenter(options.segmenter, None)
    settings = LearnSettings(views=options.views, steps=options.views, segmenter=options.segmenter)
    chunks = patch.dict(searching._CHUNK, cpu=searching._CHUNK["cuda"])
    with TemporaryDirectory() as folder, chunks, patch.object(views, "_spare_bytes", lambda _: math.inf):
        video, (stored,) = write_true_result(scene, Path(folder)), list_videos(folder)
        plan, trained = plan_training([stored], settings), []

        def train() -> None:
            with TemporaryDirectory() as scratch:
                trained[:] = train_detector(plan, backbone, segmenter, Path(scratch))

        yield Work("training, a view", train, options.views, _weights_on(device, *filter(None, [backbone, segmenter])))

        detector, labels = Detector(*trained), PseudoLabels.of(stored.load())
        resident, length = _weights_on(device, detector), len(scene.frames)
        known = {"patches": detector.patches, "group_names": detector.description.group_names}

        @torch.no_grad()
        def label_again() -> None:
            relabel(labels, Reading(open_video(video)), detector.network, known, lambda _: None)

        yield Work("relabelling, a frame", label_again, length, resident)
        yield Work("detect, a frame", partial(VideoDetector(detector), video), length, resident)


def report(work: Work, device: torch.device, rates: Rates) -> None:
    lines = []
    for stage, counts in count_stages(work.run, device, work.resident).items():
        each = {measure: count / work.amount for measure, count in counts.items()}
        figures = [each["launches"], each["syncs"], each["uploads"], each["flops"] / 1e9, each["bytes"] / 1e6]
        figures += [1000 * seconds for seconds in rates.seconds(each)]
        lines.append([stage, *(f"{figure:.2f}" for figure in figures)])
    print(markdown_table([work.title, "launches", "syncs", "uploads", "GFLOP", "MB", "FLOP ms", "byte ms"], lines))
    if device.type == "cuda":
        print(f"\nPyTorch's sync debug mode reports {count_cuda_syncs(work.run) / work.amount:.2f} synchronisations.")
    print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=["extract", "learn"], default="extract", help="learn also counts detect")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--device")
    parser.add_argument("--camera", choices=["pans", "fixed"], default="pans")
    parser.add_argument("--frames", type=int, default=192, help="by default, one whole window")
    parser.add_argument("--clips", type=int, default=1, help="cut the frames into this many videos")
    parser.add_argument("--chunk", type=int, default=CUDA_CHUNK)
    parser.add_argument("--views", type=int, default=16, help="to learn from")
    parser.add_argument("--segmenter", choices=SEGMENTERS, default=SEGMENTERS[0])
    options = parser.parse_args()
    device = resolve_device(options.device)
    pan = (1.5, 0.25) if options.camera == "pans" else (0, 0)
    scene, rates = make_scene(CROWD, length=options.frames, pan=pan), Rates.measure(device)
    for work in (learning if options.job == "learn" else extracting)(scene, device, options):
        report(work, device, rates)
    print(f"The times are at the measured {rates.flops / 1e9:,.0f} GFLOP/s and {rates.bytes / 1e9:,.1f} GB/s.")


if __name__ == "__main__":
    main()
