"""Boxes as a list, so that memory follows their number and not tubes times frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from torchtubes.ops.boxes import iou

_BOXES_AT_ONCE = 4096  # each is compared with every box of its frame


@dataclass(frozen=True, eq=False)
class SparseBoxes:
    """``N`` boxes, each with its place in a table of tubes by frames. Indexing selects boxes.

    Attributes:
        rows (Tensor[N]): each box's tube, as a place in ``tubes.ids``.
        columns (Tensor[N]): each box's frame, as a place in ``tubes.frames``.
        boxes (Tensor[N, 4]): xyxy in source pixels.
        box_scores (Tensor[N]): confidence in each box, in 0..1.
    """

    rows: Tensor
    columns: Tensor
    boxes: Tensor
    box_scores: Tensor

    @classmethod
    def from_dense(cls, boxes: Tensor, visible: Tensor, box_scores: Tensor) -> Self:
        rows, columns = visible.nonzero(as_tuple=True)
        return cls(rows, columns, boxes[rows, columns], box_scores[rows, columns])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, name) for part in parts]) for name in vars(parts[0])))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Tensor) -> Self:
        return type(self)(self.rows[index], self.columns[index], self.boxes[index], self.box_scores[index])

    def to(self, device: torch.device | str) -> Self:
        return type(self)(*(values.to(device) for values in vars(self).values()))

    def spread(self, values: Tensor, shape: tuple[int, int]) -> Tensor:
        """``values`` (Tensor[N, ...]) at their places in a table of zeros, Tensor[*shape, ...]."""
        return values.new_zeros(*shape, *values.shape[1:]).index_put_((self.rows, self.columns), values)


def expand_ranges(starts: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """Every number of each half-open range, in order: which range it is from, and the number (Tensor[M] each)."""
    lengths = ends - starts
    owners = torch.repeat_interleave(lengths)
    shifts = starts - (lengths.cumsum(0) - lengths)
    return owners, torch.arange(len(owners), device=starts.device) + shifts[owners]


def best_of_each(owners: Tensor, merits: Tensor) -> Tensor:
    """For each distinct value of ``owners`` (Tensor[N]), the place with the highest of its ``merits``."""
    order = merits.argsort(descending=True, stable=True)
    order = order[owners[order].argsort(stable=True)]
    return order[owners[order].diff(prepend=owners.new_tensor([-1])) > 0]


def fill_gaps(boxes: SparseBoxes, frames: Tensor, allowed: Tensor | bool = True) -> SparseBoxes:
    """Evenly moving boxes in the ``frames`` that a tube misses. ``boxes`` are ordered by tube and then by frame.

    ``allowed`` (Tensor[N - 1]) says after which boxes a gap may be filled.
    """
    starts = boxes.columns[:-1] + 1
    before, columns = expand_ranges(starts, boxes.columns[1:].where((boxes.rows.diff() == 0) & allowed, starts))
    first, last = frames[boxes.columns[before]], frames[boxes.columns[before + 1]]
    progress = ((frames[columns] - first) / (last - first)).to(boxes.boxes.dtype)
    between = boxes.boxes[before].lerp(boxes.boxes[before + 1], progress[:, None])
    return replace(boxes[before], columns=columns, boxes=between)


def overlapping_pairs(first: SparseBoxes, second: SparseBoxes, min_iou: float) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes that overlap in one frame: places in ``first``, ascending, places in ``second``, and their IoU."""
    columns, order = second.columns.sort(stable=True)
    found = []
    for places in torch.arange(len(first), device=columns.device).split(_BOXES_AT_ONCE):
        own = first.columns[places]
        owners, others = expand_ranges(torch.searchsorted(columns, own), torch.searchsorted(columns, own, right=True))
        owners, others = places[owners], order[others]
        overlap = iou(first.boxes[owners], second.boxes[others])
        enough = overlap >= min_iou
        found.append((owners[enough], others[enough], overlap[enough]))
    owners, others, overlap = map(torch.cat, zip(*found, strict=True))
    return owners, others, overlap


def overlaps_any(first: SparseBoxes, second: SparseBoxes, min_iou: float) -> Tensor:
    """Tensor[N]: whether each box of ``first`` overlaps one of ``second`` in its frame."""
    places, _, _ = overlapping_pairs(first, second, min_iou)
    return torch.zeros_like(first.rows, dtype=torch.bool).index_fill_(0, places, True)
