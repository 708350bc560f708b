"""mBAO and CorLoc, precision and recall of boxes, and the two tracking measures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torchtubes.io.truth import Truth
from torchtubes.ops.matching import greedy_match
from torchtubes.tubes import Tubes

IOU_THRESHOLD = 0.5


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Counts for one clip or, through :meth:`pool`, for many. A measure with nothing to count is NaN."""

    best_overlaps: list[list[float]]  # for each object, its BAO among the first 1, 2, ... tubes
    true_boxes: int
    found_boxes: int  # true boxes that a kept box matches
    kept_boxes: int  # on annotated frames
    correct_boxes: int  # kept boxes that match a true box
    tracked_boxes: int  # true boxes that the object's own tube overlaps by more than the threshold
    paired_boxes: int  # true boxes in frames where the object's own tube has a box
    centre_distance: float  # summed over those

    @classmethod
    def pool(cls, clips: Iterable[Self]) -> Self:
        """Every object counts once in mBAO and CorLoc, and every box once in the other measures."""
        clips = list(clips)
        counts = [item.name for item in fields(cls) if item.name != "best_overlaps"]
        sums: dict[str, Any] = {name: sum(getattr(clip, name) for clip in clips) for name in counts}
        return cls(best_overlaps=[curve for clip in clips for curve in clip.best_overlaps], **sums)

    def without_precision(self) -> Self:
        """For a clip in which not every moving object is annotated."""
        return replace(self, kept_boxes=0, correct_boxes=0)

    def baos(self, tubes: int | None = None) -> list[float]:
        """Each object's best average overlap among the first ``tubes`` tubes, or among all."""
        return [max(curve[:tubes], default=0.0) for curve in self.best_overlaps]

    def mbao(self, tubes: int | None = None) -> float:
        return fmean(self.baos(tubes))

    def corloc(self, tubes: int | None = None) -> float:
        return fmean(bao >= IOU_THRESHOLD for bao in self.baos(tubes))

    @property
    def precision(self) -> float:
        return _ratio(self.correct_boxes, self.kept_boxes)

    @property
    def recall(self) -> float:
        return _ratio(self.found_boxes, self.true_boxes)

    @property
    def tracked(self) -> float:
        """The share of true boxes that their object's tube overlaps by more than 0.5."""
        return _ratio(self.tracked_boxes, self.true_boxes)

    @property
    def centre_error(self) -> float:
        """In pixels, over the frames in which both the object and its tube have a box."""
        return _ratio(self.centre_distance, self.paired_boxes)


def score_tubes(tubes: Tubes, truth: Truth) -> Scores:
    """Scores one clip. A tube has overlap 0 on an annotated frame that it lacks, processed or not."""
    tubes = tubes.to("cpu")
    boxes, visible = _on_frames(tubes, truth.frames)
    iou = box_iou(truth.boxes.transpose(0, 1), boxes.transpose(0, 1)).permute(1, 2, 0)  # [N, K, T]
    both = truth.visible[:, None] & visible
    iou = iou.where(both, 0)
    overlaps = iou.sum(2) / truth.visible.sum(1, keepdim=True).clamp(min=1)  # [N, K]

    matches = sum(_count_matches(frame) for frame in (iou[:, tubes.keep] >= IOU_THRESHOLD).unbind(2))
    objects, own = greedy_match(overlaps * tubes.keep)
    offsets = (truth.boxes[objects] - boxes[own]).unflatten(2, (2, 2)).mean(2)
    return Scores(
        best_overlaps=overlaps[truth.visible.any(1)].cummax(1).values.tolist(),
        true_boxes=int(truth.visible.sum()),
        found_boxes=matches,
        kept_boxes=int(visible[tubes.keep].sum()),
        correct_boxes=matches,
        tracked_boxes=int((iou[objects, own] > IOU_THRESHOLD).sum()),
        paired_boxes=int(both[objects, own].sum()),
        centre_distance=float(offsets.norm(dim=2)[both[objects, own]].sum()),
    )


def _on_frames(tubes: Tubes, frames: Tensor) -> tuple[Tensor, Tensor]:
    columns = torch.searchsorted(tubes.frames, frames).clamp(max=len(tubes.frames) - 1)
    return tubes.boxes[:, columns], tubes.visible[:, columns] & (tubes.frames[columns] == frames)


def _count_matches(allowed: Tensor) -> int:
    """The size of the largest one-to-one matching in a boolean ``Tensor[N, K]``, by augmenting paths."""
    options: dict[int, list[int]] = {}
    for row, column in allowed.nonzero().tolist():
        options.setdefault(row, []).append(column)
    owner: dict[int, int] = {}

    def place(row: int, tried: set[int]) -> bool:
        for column in options[row]:
            if column not in tried:
                tried.add(column)
                if column not in owner or place(owner[column], tried):
                    owner[column] = row
                    return True
        return False

    return sum(place(row, set()) for row in options)


def _ratio(part: float, whole: int) -> float:
    return part / whole if whole else math.nan
