"""Running the detector on as few of a video's frames as its motion allows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.appearance.dino import PATCH, patch_size
from torchtubes.learning.model.network import DetectorNetwork, Found
from torchtubes.ops.boxes import iou
from torchtubes.runtime.hot import pad_for_compiler
from torchtubes.runtime.precision import run_finite
from torchtubes.runtime.stages import stage
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Frame, Reading, feed
from torchtubes.streaming.stream import Step, compare_frames, skip_still_frames
from torchtubes.tracking.appearance import box_colours

MIN_SCORE = 0.05
_CHUNK = {"cpu": 1, "cuda": 16}  # frames through the network at once
_COMPARED_AT_ONCE = 4
_MAX_SKIP_SECONDS = 1.0  # while next to nothing moves
_STRETCH = 32  # frames with one stride
LONGEST_STEP_SECONDS = 0.3
_CLEAR_SCORE = 0.25
_STAYS_PUT = 0.8  # IoU
_MIN_OVERLAP = 0.5  # the mean IoU from one searched frame to the next, below which links and filled gaps are poor


class Sightings(NamedTuple):
    boxes: Tensor  # [N, 4], in source pixels
    scores: Tensor  # [N]
    embeddings: Tensor  # [N, C]
    colours: Tensor  # [N, C']


class SearchedFrame(NamedTuple):
    """What the detector sees in one frame, on the CPU."""

    row: int  # the frame's place among those that were read
    number: int
    seconds: float
    patch: float  # the side of one, in source pixels
    objects: Sightings
    given_embeddings: Tensor  # [M, C]: of the boxes that were asked about


def scan(
    reading: Reading,
    network: DetectorNetwork,
    patches: int,
    progress: Callable[[int], None],
    *,
    given: Callable[[int], Tensor] = lambda _: torch.zeros(0, 4),
    longest_step_seconds: float = LONGEST_STEP_SECONDS,
    checkpoint: Path | None = None,
    settings: dict[str, Any] | None = None,
) -> list[list[SearchedFrame]]:
    """Each shot's searched frames in order of time. Its first and last frames are among them.

    Args:
        given: from a frame's number to other boxes (Tensor[M, 4]) whose embeddings are wanted.
        longest_step_seconds: between two searched frames while anything moves. With 0, no frame at all is left out.
        checkpoint: a file that keeps the finished stretches, so that the same call can resume.
        settings: what else the checkpoint is tied to. They must tell the detector and the ``given`` boxes from others.
    """
    info, device = reading.video.info, network.backbone.mean.device
    reading.size = rows, columns = patch_size(info.height, info.width, patches)
    growth = torch.tensor([columns / info.width, rows / info.height] * 2, device=device)
    patch = PATCH * info.width / columns
    frames = chain.from_iterable(feed([reading], device))

    def sightings(pixels: Tensor, tokens: Tensor, boxes: Tensor, scores: Tensor) -> list[Sightings]:
        columns = boxes / growth, scores, network.embed(tokens, boxes), box_colours(pixels[: len(boxes)], boxes)
        batch = Sightings(*(values.cpu() for values in columns))
        clear = batch.scores > MIN_SCORE
        return [Sightings(*(values[row, kept] for values in batch)) for row, kept in enumerate(clear)]

    def search(chosen: list[Frame]) -> Iterator[SearchedFrame]:
        for start in range(0, len(chosen), _CHUNK[device.type]):
            part = chosen[start : start + _CHUNK[device.type]]
            pixels = pad_for_compiler(torch.stack([frame.pixels for frame in part]), _CHUNK[device.type])
            with stage("detector"):
                found = run_finite(network, "detector", pixels)
            found = Found(*(values[: len(part)] for values in found))
            asked = [given(frame.number) for frame in part]
            padded = torch.nn.utils.rnn.pad_sequence(asked, batch_first=True).to(device) * growth
            given_embeddings = network.embed(found.tokens, padded).cpu()
            clear = sightings(pixels, found.tokens, found.boxes, found.scores)
            for frame, own, embedded, objects in zip(part, asked, given_embeddings, clear, strict=True):
                embedded = embedded[: len(own)].clone()
                yield SearchedFrame(frame.row, frame.number, frame.seconds, patch, objects, embedded)

    shots: list[list[SearchedFrame]] = []
    steps = skip_still_frames(compare_frames(frames, _COMPARED_AT_ONCE), longest_step_seconds and _MAX_SKIP_SECONDS)
    settings = (settings or {}) | {"patches": patches, "longest_step_seconds": longest_step_seconds}
    saved = None
    if checkpoint and info.fingerprint:
        saved = Checkpoint(checkpoint, reading.video, settings, device, [SearchedFrame, Sightings])

    def search_stretch(stretch: list[Frame], starts_shot: bool) -> list[SearchedFrame]:
        first = next(search(stretch[:1])) if starts_shot else shots[-1][-1]
        rest = _search_often_enough(stretch, first, search, longest_step_seconds)
        return [first, *rest] if starts_shot else rest

    done = 0
    for stretch, starts_shot in _stretches(steps):
        if starts_shot:
            shots.append([])
        work = partial(search_stretch, stretch, starts_shot)
        shots[-1] += saved.step([starts_shot, *(frame.number for frame in stretch)], work) if saved else work()
        progress(stretch[-1].row + 1 - done)
        done = stretch[-1].row + 1
    return shots


def _stretches(steps: Iterable[Step]) -> Iterator[tuple[list[Frame], bool]]:
    """Within a shot, each begins with the last frame of the one before. Also says whether it starts its shot."""
    held: list[Frame] = []
    first = True
    for step in steps:
        if held and (step.starts_shot or len(held) > _STRETCH):
            yield held, first
            held, first = ([], True) if step.starts_shot else (held[-1:], False)
        held.append(step.frame)
    if held:
        yield held, first


def _search_often_enough(
    stretch: list[Frame],
    first: SearchedFrame,
    search: Callable[[list[Frame]], Iterable[SearchedFrame]],
    longest_step_seconds: float,
) -> list[SearchedFrame]:
    """Halves the stride until boxes overlap from one searched frame to the next. Returns the frames after ``first``."""
    interval = abs(stretch[-1].seconds - stretch[0].seconds) / max(1, len(stretch) - 1)
    stride = _STRETCH
    while stride > 1 and stride * interval > longest_step_seconds:
        stride //= 2
    searched = {first.row: first}
    while True:
        wanted = {frame.row: frame for frame in [*stretch[::stride], stretch[-1]]}
        new = search([frame for row, frame in wanted.items() if row not in searched])
        searched |= {frame.row: frame for frame in new}
        ordered = [searched[row] for row in wanted]
        if stride == 1 or mean_overlap(ordered) >= _MIN_OVERLAP:
            return ordered[1:]
        stride //= 2


def mean_overlap(searched: list[SearchedFrame]) -> float:
    """How well the clear boxes of each frame are matched in the next. Those that stay put say nothing of the rest."""
    pairs = pairwise(frame.objects for frame in searched)
    overlaps = [iou(now.boxes[now.scores > _CLEAR_SCORE, None], then.boxes) for now, then in pairs]
    matches = torch.cat([torch.zeros(0), *(F.pad(overlap, (0, 1)).amax(1) for overlap in overlaps)])
    moving = matches[matches < _STAYS_PUT]
    return float(moving.mean()) if len(moving) >= len(searched) / 2 else 1.0
