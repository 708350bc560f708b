"""Joining the tubes of a video's windows into one result."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.ops.boxes import area, clip, iou
from torchtubes.ops.matching import greedy_match
from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.feed import Reading, working_size
from torchtubes.streaming.window import KEEP_SCORE, WindowTubes
from torchtubes.tracking.arena import close_arena
from torchtubes.tracking.tracks import Tracks
from torchtubes.tubes import Tubes

STITCHING = "stitching"  # the one stage that runs on the CPU, whatever the device
_SAME_OBJECT = 0.3  # mean IoU


class _Part(NamedTuple):
    start: int
    tubes: WindowTubes
    identities: Tensor  # [K]

    def rows(self) -> tuple[Tensor, ...]:
        """For each box: its identity, place in the video, corners, score and tube's score."""
        tube, frame = self.tubes.visible.nonzero().T
        boxes, _, box_scores, scores = self.tubes
        return self.identities[tube], self.start + frame, boxes[tube, frame], box_scores[tube, frame], scores[tube]


class Stitcher:
    """Gathers one video's boxes on the CPU, so that a long video takes no more of the device than a short one."""

    def __init__(self) -> None:
        self.last = _Part(0, WindowTubes.none(0, torch.device("cpu")), torch.arange(0, device="cpu"))
        self.settled: list[tuple[Tensor, ...]] = []
        self.count = 0

    @property
    def _end(self) -> int:
        return self.last.start + self.last.tubes.visible.shape[1]

    def add(self, rows: list[int], tubes: WindowTubes) -> None:
        """Adds a window that may begin with frames of the one before. Each gives half of those frames.

        Args:
            rows: the place of each of the window's frames in the video. Boxes between them are interpolated.
            tubes: on the CPU.
        """
        if rows[-1] < self._end:  # a shot that ends in the frames that two parts share
            return
        start = max(rows[0], self.last.start)
        tubes = _fill_skipped(tubes, torch.tensor(rows, device="cpu") - rows[0]).span(start - rows[0], None)
        shared = max(0, self._end - start)
        identities = torch.arange(self.count, self.count + len(tubes.scores), device="cpu")
        self.count += len(identities)
        before = self.last
        if shared:
            old, new = _match(before.tubes.span(-shared, None), tubes.span(0, shared))
            identities[new] = before.identities[old]
            before = before._replace(tubes=before.tubes.span(0, shared // 2 - shared))
        self.settled.append(before.rows())
        self.last = _Part(start + shared // 2, tubes.span(shared // 2, None), identities)

    def hold_until(self, row: int, tubes: WindowTubes) -> None:
        """Nothing has changed since the last window. So what the next one, at ``row``, begins with was there."""
        boxes, visible, box_scores, scores = tubes.select(tubes.visible[:, 0] & (tubes.scores >= KEEP_SCORE))
        self.add([self._end, row], WindowTubes(boxes[:, [0, 0]], visible[:, [0, 0]], box_scores[:, [0, 0]], scores))

    def result(self, reading: Reading, objects: int | None = None) -> Tubes:
        """The ranked tubes, in source pixels. A tube's score is the mean of its windows' over its boxes.

        Args:
            objects: how many are there in every frame, if that is known.
        """
        info = reading.video.info
        height, width = working_size(info.height, info.width)
        identities, columns, boxes, box_scores, scores = map(
            torch.cat, zip(*self.settled, self.last.rows(), strict=True)
        )
        boxes = clip(boxes * boxes.new_tensor([info.width / width, info.height / height] * 2), info.height, info.width)
        inside = area(boxes) > 0
        _, rows, lengths = identities[inside].unique(return_inverse=True, return_counts=True)
        totals = torch.zeros_like(lengths, dtype=torch.float64).index_add(0, rows, scores[inside].double())
        found = SparseBoxes(rows, columns[inside], boxes[inside], box_scores[inside])
        scores = (totals / lengths).float()
        if objects:
            tracks = Tracks(found, scores, scores.new_empty(len(scores), 0))
            found, scores, _ = close_arena(tracks, objects, len(reading.indices), KEEP_SCORE)
        scores, order = scores.sort(descending=True, stable=True)
        return Tubes.from_boxes(
            order.argsort()[found.rows],
            found.columns,
            found.boxes,
            found.box_scores,
            scores=scores,
            keep=scores >= KEEP_SCORE,
            ids=torch.arange(1, len(scores) + 1, device="cpu"),
            frames=torch.tensor(reading.indices, dtype=torch.int64, device="cpu"),
            timestamps=scores.new_tensor(reading.timestamps, dtype=torch.float64) if reading.timestamps else None,
            video=info,
        )


def _fill_skipped(tubes: WindowTubes, rows: Tensor) -> WindowTubes:
    every = torch.arange(int(rows[-1]) + 1, device="cpu")
    before, after = torch.searchsorted(rows, every, right=True) - 1, torch.searchsorted(rows, every)
    share = ((every - rows[before]) / (rows[after] - rows[before]).clamp(min=1)).float()
    return WindowTubes(
        tubes.boxes[:, before].lerp(tubes.boxes[:, after], share[:, None]),
        tubes.visible[:, before] & tubes.visible[:, after],
        tubes.box_scores[:, before].lerp(tubes.box_scores[:, after], share),
        tubes.scores,
    )


def _match(old: WindowTubes, new: WindowTubes) -> tuple[Tensor, Tensor]:
    """Pairs tubes one to one, the best overlap on their shared frames first."""
    old_rows, new_rows = (tubes.visible.any(1).nonzero()[:, 0] for tubes in (old, new))
    both = old.visible[old_rows, None] & new.visible[new_rows]
    overlap = (iou(old.boxes[old_rows, None], new.boxes[new_rows]) * both).sum(2)
    first, second = greedy_match(overlap * (overlap > _SAME_OBJECT * both.sum(2)))
    return old_rows[first], new_rows[second]
