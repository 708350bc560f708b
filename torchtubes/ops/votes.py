"""Votes of point tracks for pairs of boxes, and the density threshold that turns them into links."""

import torch
import torch.nn.functional as F
from einops import rearrange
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

    Each source box's votes are scatter-added into a histogram over the target boxes' edges, whose running sums
    give the counts. One histogram over both axes would need M² bins for each source box. So, as in a Fenwick
    tree, what lies left of an edge is cut into strips of 1, 2, 4, ... columns, and each width takes 4M bins.

    Args:
        first (Tensor[B, N, 4]), second (Tensor[B, M, 4]): the two frames' boxes.
        sources (Tensor[B, P, 2]), targets (Tensor[B, P, 2]): the votes' ends.
        cast (Tensor[B, P]): False for padding.
    """
    weights = (contains(first, sources) & cast[:, None]).float()  # [B, N, P]
    low = torch.nextafter(second[..., :2], second.new_full((), torch.inf))  # a vote on an edge is outside
    high = torch.maximum(second[..., 2:], low)
    edges = rearrange([low, high], "side b m xy -> xy b (side m)")
    # A place's column or row is the number of edges up to it.
    ordered = edges.sort().values.contiguous()
    columns, rows = torch.searchsorted(ordered, rearrange(targets, "b p xy -> xy b p").contiguous(), right=True)
    edge_columns, edge_rows = torch.searchsorted(ordered, edges.contiguous(), right=True)
    edge_columns = rearrange(edge_columns, "b (side m) -> b side 1 m", side=2)
    edge_rows = rearrange(edge_rows, "b (end m) -> b 1 end m", end=2)

    height = edges.shape[2] + 1
    counts = weights.new_zeros(*first.shape[:2], second.shape[1])
    for level in range(edges.shape[2].bit_length()):
        # Strips are laid end to end. An edge takes the one before its own where its column has this bit set.
        strips = edge_columns >> level
        corners = (strips - 1) * height + edge_rows * (strips & 1)  # [B, side, end, M]
        sums = _sums_before(corners.flatten(1), (columns >> level) * height + rows, weights)
        top_left, bottom_left, top_right, bottom_right = sums.unflatten(2, (4, -1)).unbind(2)
        counts += (bottom_right - top_right) - (bottom_left - top_left)
    return counts


def _sums_before(edges: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """Sums ``weights`` (Tensor[B, N, P]) whose ``places`` (Tensor[B, P]) are below ``edges`` (Tensor[B, E])."""
    ordered = edges.sort().values
    bins = torch.searchsorted(ordered, places, right=True)[:, None].expand_as(weights)
    histogram = weights.new_zeros(*weights.shape[:2], edges.shape[1] + 1).scatter_add_(2, bins, weights)
    last_bins = torch.searchsorted(ordered, edges)[:, None].expand(-1, weights.shape[1], -1)
    return histogram.cumsum_(2).gather(2, last_bins)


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
