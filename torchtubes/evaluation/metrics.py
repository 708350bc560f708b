"""A clip's scores: mBAO and CorLoc, precision, recall and F1 of boxes, and the tracking measures."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.evaluation.calibration import CalibrationPoint, TubeCounts, calibration_curve
from torchtubes.evaluation.frames import FrameBoxes, annotated_frames
from torchtubes.evaluation.identities import IdentityCounts, count_identities
from torchtubes.evaluation.matching import judge
from torchtubes.io.truth import NO_IDENTITY, Truth
from torchtubes.ops.boxes import centres
from torchtubes.ops.matching import greedy_match
from torchtubes.tubes import Tubes

IOU_THRESHOLD = 0.5


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Counts for one clip or, through :meth:`pool`, for many. A measure with nothing to count is NaN."""

    true_boxes: int = 0
    found_boxes: int = 0  # true boxes that kept boxes match
    kept_boxes: int = 0  # that count; several that match one true box together count as one
    correct_boxes: int = 0  # those of them that match
    wanted_boxes: int = 0  # true boxes, in the clips that count in precision
    tubes: list[TubeCounts] = field(default_factory=list)  # kept or not, in the result's order
    identities: IdentityCounts = field(default_factory=IdentityCounts)
    best_overlaps: list[list[float]] = field(default_factory=list)  # each object's BAO among the first 1, 2, ... tubes
    object_boxes: int = 0  # true boxes of those objects
    tracked_boxes: int = 0  # those that the object's own tube overlaps by more than 0.5
    paired_boxes: int = 0  # those in frames where the object's own tube has a box
    centre_distance: float = 0.0  # summed over the paired boxes

    @classmethod
    def pool(cls, clips: Iterable[Self]) -> Self:
        """Every object counts once in mBAO and CorLoc, and every box once in the other measures."""
        clips = [cls(), *clips]
        names = [item.name for item in fields(cls)]
        return cls(**{name: reduce(operator.add, (getattr(clip, name) for clip in clips)) for name in names})

    def without_precision(self) -> Self:
        """For a clip in which not every moving object is annotated: drops each measure that counts false boxes."""
        return replace(self, kept_boxes=0, correct_boxes=0, wanted_boxes=0, tubes=[], identities=IdentityCounts())

    def baos(self, tubes: int | None = None) -> list[float]:
        """Each object's best average overlap among the first ``tubes`` tubes, or among all."""
        return [max(curve[:tubes], default=0.0) for curve in self.best_overlaps]

    def mbao(self, tubes: int | None = None) -> float:
        return _ratio(math.fsum(self.baos(tubes)), len(self.best_overlaps))

    def corloc(self, tubes: int | None = None) -> float:
        return _ratio(sum(bao >= IOU_THRESHOLD for bao in self.baos(tubes)), len(self.best_overlaps))

    @property
    def precision(self) -> float:
        return _ratio(self.correct_boxes, self.kept_boxes)

    @property
    def recall(self) -> float:
        return _ratio(self.found_boxes, self.true_boxes)

    @property
    def f1(self) -> float:
        return _ratio(2 * self.correct_boxes, self.kept_boxes + self.wanted_boxes)

    @property
    def idf1(self) -> float:
        return self.identities.idf1

    @property
    def hota(self) -> float:
        return self.identities.hota

    @property
    def tracked(self) -> float:
        """The share of true boxes that their object's tube overlaps by more than 0.5."""
        return _ratio(self.tracked_boxes, self.object_boxes)

    @property
    def centre_error(self) -> float:
        """In pixels, over the frames in which both the object and its tube have a box."""
        return _ratio(self.centre_distance, self.paired_boxes)

    def calibration(self, bins: int = 10) -> list[CalibrationPoint]:
        """For each range of tube scores, the share of those tubes' boxes that are right."""
        return calibration_curve(self.tubes, bins)


def mean_over_clips(values: Iterable[float]) -> float:
    """The mean of a measure over the clips that have it."""
    return fmean([value for value in values if not math.isnan(value)] or [math.nan])


def score_tubes(tubes: Tubes, truth: Truth, *, iou: float = IOU_THRESHOLD, every_frame: bool = False) -> Scores:
    """Scores one clip. A tube has overlap 0 on an annotated frame that it lacks, processed or not.

    Args:
        iou: the least IoU at which boxes match, for precision, recall, F1, IDF1 and calibration.
        every_frame: a frame that ``truth`` lacks has no object, rather than no annotation. Truth with no frames
            at all always means that.
    """
    if not 0 < iou <= 1:
        raise InputError(f"The IoU at which boxes match must be above 0 and at most 1, got {iou}.")
    tubes = tubes.to("cpu")
    frames = annotated_frames(tubes, truth, every_frame or not len(truth.frames))
    return Scores(**_count_boxes(frames, tubes, truth, iou), **_follow_objects(frames, tubes.keep, truth))


def _count_boxes(frames: Sequence[FrameBoxes], tubes: Tubes, truth: Truth, threshold: float) -> dict[str, Any]:
    shared, keep = truth.ids == NO_IDENTITY, tubes.keep
    right, wrong = torch.zeros_like(tubes.ids), torch.zeros_like(tubes.ids)
    matches, counted_frames = 0, []
    for frame in frames:
        kept, others = frame.with_found(keep[frame.tubes]), frame.with_found(~keep[frame.tubes])
        verdict = judge(kept, threshold, shared[frame.objects])
        # Tubes that are not kept get what the kept ones leave, so that they change no other figure.
        leftovers = judge(others, threshold, shared[frame.objects], taken=verdict.matched)
        for part, outcome in ((kept, verdict), (others, leftovers)):
            right[part.tubes] += outcome.right
            wrong[part.tubes] += outcome.wrong
        matches += int(verdict.matched.sum())
        counted_frames.append(kept.with_found(verdict.right | verdict.wrong))

    columns = (column.tolist() for column in (tubes.ids, tubes.scores, keep, right, right + wrong))
    return {
        "true_boxes": int(truth.visible.sum()),
        "wanted_boxes": int(truth.visible.sum()),
        "found_boxes": matches,
        "correct_boxes": matches,
        "kept_boxes": matches + int(wrong[keep].sum()),
        "tubes": [
            TubeCounts(id=tube_id, score=round(score, 4), keep=is_kept, right=hits, counted=counted)
            for tube_id, score, is_kept, hits, counted in zip(*columns, strict=True)
        ],
        "identities": (
            IdentityCounts() if shared.any() else count_identities(counted_frames, len(shared), len(keep), threshold)
        ),
    }


def _follow_objects(frames: Sequence[FrameBoxes], keep: Tensor, truth: Truth) -> dict[str, Any]:
    """The measures that compare whole tubes with whole objects."""
    overlap, tracked, paired, distance = truth.boxes.new_zeros(4, len(truth.ids), len(keep), dtype=torch.float64)
    for frame in frames:
        overlap[frame.pairs] += frame.iou
        tracked[frame.pairs] += frame.iou > IOU_THRESHOLD
        paired[frame.pairs] += 1
        distance[frame.pairs] += (centres(frame.true)[:, None] - centres(frame.found)).norm(dim=2)

    # Boxes without an identity can be taken for one object only if no frame has two.
    anonymous = truth.ids == NO_IDENTITY
    is_object = truth.visible.any(1) & ~(anonymous & (anonymous.sum() > 1))
    lengths = truth.visible.sum(1) * is_object
    mean_overlap = overlap * is_object[:, None] / lengths[:, None].clamp(min=1)
    own = greedy_match(mean_overlap * keep)
    return {
        "best_overlaps": mean_overlap[is_object].cummax(1).values.tolist(),
        "object_boxes": int(lengths.sum()),
        "tracked_boxes": int(tracked[own].sum()),
        "paired_boxes": int(paired[own].sum()),
        "centre_distance": float(distance[own].sum()),
    }


def _ratio(part: float, whole: int) -> float:
    return part / whole if whole else math.nan
