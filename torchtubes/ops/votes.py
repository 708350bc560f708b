"""Votes of point tracks for pairs of boxes, and the density threshold that turns them into links."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.boxes import area
from torchtubes.runtime.hot import hot


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    """Whether each of ``boxes`` (Tensor[B, N, 4]) strictly holds each of ``points`` (Tensor[B, P, 2]): [B, N, P]."""
    x, y = points[:, None, :, 0].contiguous(), points[:, None, :, 1].contiguous()
    left, top, right, bottom = boxes[..., None].unbind(2)
    return (x > left) & (x < right) & (y > top) & (y < bottom)


@hot
def count_votes(first: Tensor, second: Tensor, sources: Tensor, targets: Tensor, cast: Tensor) -> Tensor:
    """Counts the votes that start in box i of one frame and end in box j of the next, as Tensor[B, N, M].

    Each vote adds one to every pair of boxes that hold its ends. The matrix product does those additions for
    all votes at once, and is exact, as float32 holds every count below 2²⁴.

    Args:
        first (Tensor[B, N, 4]), second (Tensor[B, M, 4]): the two frames' boxes.
        sources (Tensor[B, P, 2]), targets (Tensor[B, P, 2]): the votes' ends.
        cast (Tensor[B, P]): False for padding.
    """
    return (contains(first, sources) & cast[:, None]).float() @ contains(second, targets).float().mT


def density(votes: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Votes (Tensor[B, N, M]) per unit of the two boxes' summed area."""
    return votes / (area(first)[:, :, None] + area(second)[:, None]).clamp(min=1)


@hot
def adaptive_threshold(densities: Tensor) -> Tensor:
    """The density at the median peak of the sorted densities' smoothed gradient; infinite where none peaks.

    Args:
        densities (Tensor[B, P]): one row for each pair of frames. Zeros are left out.
    """
    ranked = densities.sort(descending=True).values
    drops = (ranked[:, :-1] - ranked[:, 1:]) * (ranked[:, 1:] > 0)
    smooth = F.avg_pool1d(drops[:, None], 5, 1, 2)[:, 0]
    inner = smooth[:, 1:-1]
    peaks = ((inner > smooth[:, :-2]) & (inner >= smooth[:, 2:]) & (ranked[:, 2:-1] > 0)).cumsum(1)
    median = (peaks < (peaks[:, -1:] + 1) // 2).sum(1, keepdim=True)
    return torch.where(peaks[:, -1] > 0, ranked.gather(1, median + 1)[:, 0], torch.inf)
