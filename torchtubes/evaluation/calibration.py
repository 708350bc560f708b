"""Whether scores mean what they say: of the boxes in tubes scored about s, about s should be right."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TubeCounts:
    id: int
    score: float
    keep: bool
    right: int
    counted: int  # its boxes on annotated frames, less those that the truth says to ignore


@dataclass(frozen=True, kw_only=True)
class CalibrationPoint:
    score: float  # the mean over the boxes
    share_right: float
    boxes: int


def calibration_curve(tubes: Iterable[TubeCounts], bins: int = 10) -> list[CalibrationPoint]:
    """One point for each of ``bins`` equal ranges of score that holds a box, ascending."""
    groups = defaultdict(list)
    for tube in tubes:
        if tube.counted:
            groups[min(int(tube.score * bins), bins - 1)].append(tube)
    return [_point(groups[index]) for index in sorted(groups)]


def _point(tubes: list[TubeCounts]) -> CalibrationPoint:
    boxes = sum(tube.counted for tube in tubes)
    return CalibrationPoint(
        score=sum(tube.score * tube.counted for tube in tubes) / boxes,
        share_right=sum(tube.right for tube in tubes) / boxes,
        boxes=boxes,
    )
