"""Which of a frame's found boxes are right, and which do not count."""

from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from torchtubes.evaluation.frames import FrameBoxes
from torchtubes.ops.boxes import area, intersection, iou

_IGNORED_SHARE = 0.5  # of a box's area, inside a region to ignore
_MEMBER_SHARE = 0.7  # of a box's area, inside a true box that may hold several objects
_MEMBER_IOU = 0.2  # a box that is smaller still is a fragment, not one of those objects


@dataclass(frozen=True, eq=False)
class Verdict:
    right: Tensor  # [K]: matches a true box, alone or with others
    wrong: Tensor  # [K]; a box that is neither does not count
    matched: Tensor  # [N]


def best_assignment(gains: Tensor) -> tuple[Tensor, Tensor]:
    """The one-to-one pairs of rows and columns with the largest total. Only positive entries pair."""
    rows, columns = map(torch.from_numpy, linear_sum_assignment(gains.numpy(), maximize=True))
    paired = gains[rows, columns] > 0
    return rows[paired], columns[paired]


def judge(frame: FrameBoxes, threshold: float, shared: Tensor, taken: Tensor | None = None) -> Verdict:
    """Matches as many boxes as possible, then applies the rules for shared boxes and ignored regions.

    Args:
        shared (Tensor[N]): the true boxes that may each hold several objects.
        taken (Tensor[N]): the true boxes that other boxes have matched already.
    """
    matched = torch.zeros_like(shared) if taken is None else taken.clone()
    right = torch.zeros_like(frame.tubes, dtype=torch.bool)
    allowed = (frame.iou >= threshold) & ~matched[:, None]
    # One more match outweighs any sum of IoUs, which only settles ties.
    rows, columns = best_assignment(allowed * (len(matched) + frame.iou))
    matched[rows], right[columns] = True, True

    members = shared[:, None] & (_share_inside(frame.true, frame.found) >= _MEMBER_SHARE)
    for row in (members.any(1) & ~matched).nonzero()[:, 0]:
        parts = members[row] & ~right
        if parts.any() and iou(_enclosing(frame.found[parts]), frame.true[row]) >= threshold:
            matched[row], right[parts] = True, True

    further_member = (members & matched[:, None] & (frame.iou >= _MEMBER_IOU)).any(0)
    ignored = (_share_inside(frame.ignored, frame.found) >= _IGNORED_SHARE).any(0)
    return Verdict(right, ~(right | further_member | ignored), matched)


def _share_inside(regions: Tensor, boxes: Tensor) -> Tensor:
    return intersection(regions[:, None], boxes) / area(boxes)


def _enclosing(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2].amin(0), boxes[:, 2:].amax(0)])
