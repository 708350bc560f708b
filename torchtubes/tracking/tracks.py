"""Scored tracks, and which of them show the same object."""

from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchtubes.ops.boxes import iom
from torchtubes.sparse import SparseBoxes, best_of_each, overlapping_pairs

REPEAT_IOU = 0.5  # from which two boxes show the same object
COVERED = 0.5  # of the smaller of two boxes


class Tracks(NamedTuple):
    """K objects, some of which may have no box left. Columns are places among the frames that were read."""

    boxes: SparseBoxes
    scores: Tensor  # [K]
    embeddings: Tensor  # [K, C]: zero for an object that the detector never saw

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        boxes, count = [], 0
        for part in parts:
            boxes.append(replace(part.boxes, rows=part.boxes.rows + count))
            count += len(part.scores)
        scores, embeddings = torch.cat([part.scores for part in parts]), torch.cat([part.embeddings for part in parts])
        return cls(SparseBoxes.concatenate(boxes), scores, embeddings)

    @property
    def lengths(self) -> Tensor:
        return self.boxes.rows.bincount(minlength=len(self.scores))

    def boxes_of(self, chosen: Tensor) -> SparseBoxes:
        """Those of the ``chosen`` tracks (bool Tensor[K])."""
        return self.boxes[chosen[self.boxes.rows]]

    def only(self, chosen: Tensor) -> Self:
        """The others keep their places, and lose their boxes."""
        return self._replace(boxes=self.boxes_of(chosen))


def row_means(values: Tensor, rows: Tensor, count: int) -> Tensor:
    """The mean of ``values`` (Tensor[N, ...]) for each of ``count`` rows, and zero for a row that has none."""
    sums = values.new_zeros(count, *values.shape[1:]).index_add(0, rows, values)
    return sums / rows.bincount(minlength=count).clamp(min=1).view(-1, *[1] * (values.ndim - 1))


def best_overlaps(boxes: SparseBoxes, others: SparseBoxes) -> tuple[Tensor, Tensor]:
    """The places of the ``boxes`` that show the object of one of ``others``, and of the one that fits each best."""
    own, theirs, overlap = overlapping_pairs(boxes, others, REPEAT_IOU)
    best = best_of_each(own, overlap)
    return own[best], theirs[best]


def is_covered(boxes: SparseBoxes, others: SparseBoxes) -> Tensor:
    """Tensor[N]: whether each box lies mostly in one of ``others``, or holds most of one."""
    own, theirs, _ = overlapping_pairs(boxes, others, 1e-6)
    covered = own[iom(boxes.boxes[own], others.boxes[theirs]) >= COVERED]
    return torch.zeros_like(boxes.rows, dtype=torch.bool).index_fill(0, covered, True)


def partners(boxes: SparseBoxes, others: SparseBoxes, count: int) -> tuple[Tensor, Tensor]:
    """For each of ``count`` rows, the row of ``others`` that most often shows its object, and how often."""
    own, theirs = best_overlaps(boxes, others)
    (rows, their_rows), times = torch.stack([boxes.rows[own], others.rows[theirs]]).unique(dim=1, return_counts=True)
    best, zeros = best_of_each(rows, times), rows.new_zeros(count)
    return zeros.index_put((rows[best],), their_rows[best]), zeros.index_put((rows[best],), times[best])
