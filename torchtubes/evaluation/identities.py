"""IDF1 (Ristani et al., 2016) and HOTA (Luiten et al., 2021): how well tubes keep to one object each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import torch

from torchtubes.evaluation.frames import FrameBoxes
from torchtubes.evaluation.matching import best_assignment

_HOTA_THRESHOLDS = tuple(step / 20 for step in range(1, 20))
_TINY = 1e-12


@dataclass(frozen=True)
class IdentityCounts:
    """Sums over one clip or several. The tuples have an entry for each of HOTA's IoU thresholds."""

    boxes: int = 0  # true and found together
    identity_matches: int = 0  # under the best pairing of whole tubes with whole objects
    matches: tuple[int, ...] = (0,) * len(_HOTA_THRESHOLDS)
    association: tuple[float, ...] = (0.0,) * len(_HOTA_THRESHOLDS)  # each match adds its tube's fit to its object

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.boxes + other.boxes,
            self.identity_matches + other.identity_matches,
            tuple(map(sum, zip(self.matches, other.matches, strict=True))),
            tuple(map(sum, zip(self.association, other.association, strict=True))),
        )

    @property
    def idf1(self) -> float:
        return 2 * self.identity_matches / self.boxes if self.boxes else math.nan

    @property
    def hota(self) -> float:
        if not self.boxes:
            return math.nan
        # DetA is matches / (boxes - matches), and AssA is association / matches.
        return fmean(
            math.sqrt(association / (self.boxes - matches))
            for matches, association in zip(self.matches, self.association, strict=True)
        )


def count_identities(frames: Sequence[FrameBoxes], objects: int, tubes: int, threshold: float) -> IdentityCounts:
    """``objects`` and ``tubes`` are the numbers of rows in the truth and the result; ``threshold`` is IDF1's IoU."""
    overlapping, shared, lengths = torch.zeros(3, objects, tubes, dtype=torch.float64, device="cpu")
    for frame in frames:
        overlapping[frame.pairs] += frame.iou >= threshold
        contested = frame.iou.sum(0, keepdim=True) + frame.iou.sum(1, keepdim=True) - frame.iou
        shared[frame.pairs] += frame.iou / contested.clamp(min=_TINY)
        lengths[frame.objects] += 1  # of the object and the tube together
        lengths[:, frame.tubes] += 1
    alignment = shared / (lengths - shared).clamp(min=_TINY)

    thresholds = lengths.new_tensor(_HOTA_THRESHOLDS)
    matches = lengths.new_zeros(len(thresholds), objects, tubes)
    for frame in frames:
        rows, columns = best_assignment(alignment[frame.pairs] * frame.iou)
        matches[:, frame.objects[rows], frame.tubes[columns]] += frame.iou[rows, columns] >= thresholds[:, None] - _TINY
    fit = matches / (lengths - matches).clamp(min=1)
    return IdentityCounts(
        boxes=sum(len(frame.objects) + len(frame.tubes) for frame in frames),
        identity_matches=int(overlapping[best_assignment(overlapping)].sum()),
        matches=tuple(matches.sum((1, 2)).long().tolist()),
        association=tuple((matches * fit).sum((1, 2)).tolist()),
    )
