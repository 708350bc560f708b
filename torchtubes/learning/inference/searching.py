"""Running the detector on a stretch of frames, and on as few of them as its motion allows."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.appearance.dino import PATCH
from torchtubes.learning.model.network import DetectorNetwork, Found
from torchtubes.ops.boxes import iou
from torchtubes.runtime.hot import pad_for_compiler
from torchtubes.runtime.precision import run_finite
from torchtubes.runtime.stages import stage
from torchtubes.streaming.feed import Frame
from torchtubes.tracking.appearance import box_colours
from torchtubes.tubes import VideoInfo

MIN_SCORE = 0.05
_CHUNK = {"cpu": 1, "cuda": 16}  # frames through the network at once
_LONGEST_STRIDE = 32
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


def search_stretch(
    stretch: list[Frame],
    starts_shot: bool,
    network: DetectorNetwork,
    info: VideoInfo,
    given: Callable[[int], Tensor],
    longest_step_seconds: float,
) -> list[SearchedFrame]:
    """Its searched frames, the last among them. The first is left to the stretch before, unless it ``starts_shot``."""
    device, (rows, columns) = network.backbone.mean.device, stretch[0].pixels.shape[1:]
    growth = torch.tensor([columns / info.width, rows / info.height] * 2, device=device)
    patch = PATCH * info.width / columns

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

    first = next(search(stretch[:1]))
    return [first] * starts_shot + _search_often_enough(stretch, first, search, longest_step_seconds)


def _search_often_enough(
    stretch: list[Frame],
    first: SearchedFrame,
    search: Callable[[list[Frame]], Iterable[SearchedFrame]],
    longest_step_seconds: float,
) -> list[SearchedFrame]:
    """Halves the stride until boxes overlap from one searched frame to the next. Returns the frames after ``first``."""
    interval = abs(stretch[-1].seconds - stretch[0].seconds) / max(1, len(stretch) - 1)
    stride = _LONGEST_STRIDE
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
