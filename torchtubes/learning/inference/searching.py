"""Running the detector on a stretch of frames, and on as few of them as its motion allows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchtubes.appearance.dino import PATCH
from torchtubes.learning.inference.reusing import FAINT_SCORE, KeyFrames, search_between, search_key_frame
from torchtubes.learning.model.network import DetectorNetwork, Found
from torchtubes.ops.boxes import iou
from torchtubes.runtime.precision import is_finite, run_finite
from torchtubes.runtime.stages import stage
from torchtubes.streaming.feed import Frame
from torchtubes.tracking.appearance import box_colours
from torchtubes.tubes import VideoInfo

MIN_SCORE = 0.05
_CHUNK = {"cpu": 4, "cuda": 16}  # frames through the network at once
_BRIEF_SECONDS = 1.0  # in which few objects both come and go
_CLEAR_SCORE = 0.25
_SAME_PLACE, _STAYS_PUT = 0.2, 0.8  # IoU
_GUESSES = 3  # at where a fast object has gone
_MIN_OVERLAP = 0.5  # the mean IoU from one searched frame to the next, below which links and filled gaps are poor

Item = TypeVar("Item")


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


class _Between(NamedTuple):
    """A frame to search, and the nearest searched ones on both sides."""

    frame: Frame
    before: SearchedFrame
    after: SearchedFrame


class Searcher:
    """Searches the ends of each stretch whole. The frames between take most of their tokens from those two."""

    def __init__(
        self, network: DetectorNetwork, info: VideoInfo, given: Callable[[int], Tensor], longest_step_seconds: float
    ) -> None:
        self.network, self.info, self.given, self.longest_step_seconds = network, info, given, longest_step_seconds
        self._last: tuple[KeyFrames, SearchedFrame] | None = None  # the next stretch begins with it

    def __call__(self, stretch: list[Frame], starts_shot: bool) -> list[SearchedFrame]:
        """Its searched frames. The first is left to the stretch before, unless this one ``starts_shot``."""
        if not self.longest_step_seconds or len(stretch) <= 2:
            return [frame for part in self._chunks(stretch[not starts_shot :]) for frame in self._whole(part)]
        (start, first), (end, last) = self._key(stretch[0]), self._key(stretch[-1])
        search = partial(self._between, keys=KeyFrames.join(start, end), middle=(first.row + last.row) / 2)
        return _search_often_enough(stretch, first, last, search, self.longest_step_seconds)[not starts_shot :]

    def _whole(self, frames: list[Frame]) -> list[SearchedFrame]:
        pixels = torch.stack([frame.pixels for frame in frames])
        with stage("detector"):
            found = run_finite(self.network, "detector", pixels)
        return self._listed(frames, pixels, found)

    def _key(self, frame: Frame) -> tuple[KeyFrames, SearchedFrame]:
        if self._last is None or self._last[1].row != frame.row:
            with stage("detector"):
                key, found = search_key_frame(self.network, frame.pixels[None])
            listed = self._listed([frame], frame.pixels[None], found) if is_finite(found) else self._whole([frame])
            self._last = key, listed[0]
        return self._last

    def _between(self, places: list[_Between], keys: KeyFrames, middle: float) -> Iterator[SearchedFrame]:
        for part in self._chunks(places):
            frames = [at.frame for at in part]
            pixels = torch.stack([frame.pixels for frame in frames])
            expected = self._padded([torch.cat([_on_the_way(at), self.given(at.frame.number)]) for at in part], pixels)
            late = [frame.row > middle for frame in frames]
            brief = [abs(at.after.seconds - at.before.seconds) <= _BRIEF_SECONDS for at in part]
            is_late, is_brief = torch.tensor([late, brief]).to(pixels.device, non_blocking=True)
            with stage("detector"):
                found = search_between(self.network, pixels, keys, is_late.long(), expected, is_brief)
            yield from self._listed(frames, pixels, found) if is_finite(found) else self._whole(frames)

    def _chunks(self, items: list[Item]) -> Iterator[list[Item]]:
        size = _CHUNK[self.network.object_test.device.type]
        return (items[start : start + size] for start in range(0, len(items), size))

    def _growth(self, pixels: Tensor) -> Tensor:
        return torch.tensor([pixels.shape[3] / self.info.width, pixels.shape[2] / self.info.height] * 2)

    def _padded(self, boxes: list[Tensor], pixels: Tensor) -> Tensor:
        """Each frame's ``boxes`` in its ``pixels``, filled up with empty ones, as Tensor[B, M, 4]."""
        return (pad_sequence(boxes, batch_first=True) * self._growth(pixels)).to(pixels.device, non_blocking=True)

    def _listed(self, frames: list[Frame], pixels: Tensor, found: Found) -> list[SearchedFrame]:
        count = int((found.scores > MIN_SCORE).sum(1).max())
        boxes, given = found.boxes[:, :count], [self.given(frame.number) for frame in frames]
        embeddings = self.network.embed(found.tokens, torch.cat([boxes, self._padded(given, pixels)], 1)).cpu()
        scores, colours = found.scores[:, :count].cpu(), box_colours(pixels, boxes).cpu()
        batch = Sightings(boxes.cpu() / self._growth(pixels), scores, embeddings[:, :count], colours)
        patch = PATCH * self.info.width / pixels.shape[3]
        listed = []
        for row, frame in enumerate(frames):
            objects = Sightings(*(values[row, scores[row] > MIN_SCORE] for values in batch))
            asked = embeddings[row, count : count + len(given[row])].clone()
            listed.append(SearchedFrame(frame.row, frame.number, frame.seconds, patch, objects, asked))
        return listed


def _on_the_way(at: _Between) -> Tensor:
    """Where the neighbours' objects may be in the frame, if each goes straight to a box on the other side."""
    before, after = (seen.boxes[seen.scores > FAINT_SCORE] for seen in (at.before.objects, at.after.objects))
    if not len(before) or not len(after):
        return torch.cat([before, after])
    share = (at.frame.row - at.before.row) / (at.after.row - at.before.row)
    return torch.cat([_towards(before, after, share), _towards(after, before, 1 - share)])


def _towards(boxes: Tensor, others: Tensor, share: float) -> Tensor:
    """Each box a ``share`` of the way to the nearest of ``others``, or to each of a few if even that is far."""
    nearest = others[torch.cdist(boxes, others, p=1).argsort(dim=1, stable=True)[:, :_GUESSES]]  # [N, K, 4]
    is_far = iou(boxes, nearest[:, 0]) < _SAME_PLACE
    return boxes[:, None].lerp(nearest, share)[is_far[:, None] | (torch.arange(nearest.shape[1]) == 0)]


def _search_often_enough(
    stretch: list[Frame],
    first: SearchedFrame,
    last: SearchedFrame,
    search: Callable[[list[_Between]], Iterable[SearchedFrame]],
    longest_step_seconds: float,
) -> list[SearchedFrame]:
    """Halves the stride until it is short, and boxes overlap from one searched frame to the next."""
    end = len(stretch) - 1
    interval = abs(last.seconds - first.seconds) / end
    searched, stride = {0: first, end: last}, 1 << (end - 1).bit_length()
    while True:
        ordered = [searched[place] for place in sorted(searched)]
        if stride == 1 or (stride * interval <= longest_step_seconds and mean_overlap(ordered) >= _MIN_OVERLAP):
            return ordered
        stride //= 2
        new = range(stride, end, 2 * stride)
        places = [_Between(stretch[at], searched[at - stride], searched[min(at + stride, end)]) for at in new]
        searched.update(zip(new, search(places), strict=True))


def mean_overlap(searched: list[SearchedFrame]) -> float:
    """How well the clear boxes of each frame are matched in the next. Those that stay put say nothing of the rest."""
    pairs = pairwise(frame.objects for frame in searched)
    overlaps = [iou(now.boxes[now.scores > _CLEAR_SCORE, None], then.boxes) for now, then in pairs]
    matches = torch.cat([torch.zeros(0), *(F.pad(overlap, (0, 1)).amax(1) for overlap in overlaps)])
    moving = matches[matches < _STAYS_PUT]
    return float(moving.mean()) if len(moving) >= len(searched) / 2 else 1.0
