"""What has been seen of each object, and the tubes that it adds up to."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from torchtubes.ops.boxes import area, clip
from torchtubes.streaming.feed import Reading
from torchtubes.tubes import Tubes


@dataclass(eq=False)
class Trail:
    """One object's boxes, in the order in which they were found. Arrays hold them in 28 bytes each."""

    frames: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("f"))  # for each frame, the corners and a score
    endings: dict[int, str] = field(default_factory=dict)  # why it stops, forwards (1) and backwards (-1)
    pruned_at: int | None = None  # a frame
    unlike: bool = False  # it looks too little like the marked object to be kept

    def __len__(self) -> int:
        return len(self.frames)

    def add(self, frame: int, box: Sequence[float], score: float) -> None:
        self.frames.append(frame)
        self.values.extend([*box, score])

    def truncate(self, length: int) -> None:
        del self.frames[length:], self.values[5 * length :]

    def absorb(self, later: Self, direction: int) -> None:
        """Takes over the boxes of another trail of the same object, and leaves that one empty."""
        self.frames += later.frames
        self.values += later.values
        self.endings = {way: why for way, why in self.endings.items() if way != direction} | later.endings
        if later.pruned_at is not None:
            self.prune(later.pruned_at)
        later.truncate(0)

    def prune(self, frame: int) -> None:
        if self.pruned_at is None:
            self.pruned_at = frame

    def note(self) -> str:
        notes = [why for _, why in sorted(self.endings.items())]
        if self.pruned_at is not None:
            notes.append(f"pruned at frame {self.pruned_at}: it does not move with the marked object")
        if self.unlike:
            notes.append("not kept: it looks too little like the marked object")
        return "; ".join(notes)

    def table(self) -> tuple[Tensor, Tensor, Tensor]:
        """Its frames (Tensor[n]), boxes (Tensor[n, 4]) and their scores (Tensor[n]), on the CPU."""
        values = torch.tensor(self.values, dtype=torch.float32, device="cpu").view(-1, 5)
        return torch.tensor(self.frames, dtype=torch.int64, device="cpu"), values[:, :4], values[:, 4].clamp(0, 1)


def record(trails: Sequence[Trail], numbers: list[int], boxes: Tensor, scores: Tensor, visible: Tensor) -> None:
    """Adds to each of K ``trails`` its ``visible`` (Tensor[K, n]) boxes in the frames ``numbers``."""
    rows = torch.cat([boxes, scores[..., None], visible[..., None]], 2).tolist()
    for trail, sightings in zip(trails, rows, strict=True):
        for number, (*box, score, seen) in zip(numbers, sightings, strict=True):
            if seen:
                trail.add(number, box, score)


def open_trails(number: int, boxes: Tensor, scores: Tensor) -> list[Trail]:
    """A trail for each of ``boxes`` (Tensor[K, 4]) in the frame ``number``."""
    trails = [Trail() for _ in boxes]
    record(trails, [number], boxes[:, None], scores[:, None], torch.ones_like(scores[:, None]))
    return trails


def to_tubes(trails: Sequence[Trail], min_score: float, reading: Reading, span: range) -> Tubes:
    """The first trail's tube, then the kept ones, then the rest, over the frames of ``reading`` in ``span``.

    A look-alike needs ``min_score`` to be kept.
    """
    info, trails = reading.video.info, [trail for trail in trails if len(trail)]
    numbers, boxes, box_scores = map(torch.cat, zip(*(trail.table() for trail in trails), strict=True))
    owners = torch.repeat_interleave(numbers.new_tensor([len(trail) for trail in trails]))
    boxes = clip(boxes, info.height, info.width)
    owners, numbers, boxes, box_scores = (part[area(boxes) >= 1] for part in (owners, numbers, boxes, box_scores))
    present, rows, lengths = owners.unique(return_inverse=True, return_counts=True)
    trails = [trails[row] for row in present.tolist()]
    scores = (torch.zeros_like(lengths, dtype=torch.float64).index_add(0, rows, box_scores.double()) / lengths).float()

    for trail, weak in zip(trails[1:], (scores[1:] < min_score).tolist(), strict=True):
        trail.unlike |= weak
    keep = torch.tensor([trail.pruned_at is None and not trail.unlike for trail in trails], device="cpu")
    order = (scores + 2 * keep).index_fill(0, rows[:1], torch.inf).argsort(descending=True, stable=True)

    frames = numbers.new_tensor(reading.indices)
    processed = (frames >= span.start) & (frames < span.stop)
    return Tubes.from_boxes(
        order.argsort()[rows],
        torch.searchsorted(frames[processed], numbers),
        boxes,
        box_scores,
        scores=scores[order],
        keep=keep[order],
        ids=torch.arange(1, len(order) + 1, device="cpu"),
        frames=frames[processed],
        timestamps=boxes.new_tensor(reading.timestamps, dtype=torch.float64)[processed] if reading.timestamps else None,
        notes={rank: note for rank, row in enumerate(order.tolist(), 1) if (note := trails[row].note())},
        video=info,
    )
