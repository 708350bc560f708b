"""Graph-based segmentation after Felzenszwalb and Huttenlocher, in parallel rounds that each halve the regions."""

import torch
from torch import Tensor

from torchtubes.proposals.graph import Graph, compact, contract, gap
from torchtubes.proposals.pixels import MOTION_UNIT
from torchtubes.runtime.hot import hot

_NOISE = 2  # grey levels; in a flat area it leaves size to decide
_SLIVER = 0.05  # the soft minimum size, as a share of the mean region's


def segment(graph: Graph, labels: Tensor, segments: int) -> tuple[Graph, Tensor]:
    """Merges regions until at most ``segments`` are left.

    Args:
        graph: A pixel graph, or an earlier result of this function.
        labels: Tensor[G, H * W], each pixel's region in ``graph``.

    Returns:
        The graph of the segments, and each pixel's segment.
    """
    pixels, regions = labels.shape[1], graph.sums.shape[2]
    while regions > segments:
        count = min(regions // 2, regions - segments)
        graph = _merge_pixels(graph, count) if regions == pixels else _merge_regions(graph, count, pixels // regions)
        # After one round most edges are still distinct, so packing would cost more than it saves.
        pack = regions < pixels or regions - count == segments
        regions -= count
        if pack:
            graph, _, renamed = compact(graph, regions)
            labels = renamed.gather(1, labels)
    return graph, labels


def segment_cost(graph: Graph, mean_size: int) -> Tensor:
    """The cost (Tensor[G, E]) of each merge: the evidence for a boundary, weighed by the smaller region's size."""
    sizes = graph.sums[:, :1]
    means = (graph.sums[:, 1:] / sizes).round_()
    length = graph.border[:, 0].clamp(min=1)
    evidence = gap(means[:, :3], graph).add_(graph.border[:, 1] / length).add_(_NOISE)
    if means.shape[1] > 3:
        evidence += gap(means[:, 3:], graph).clamp_(max=MOTION_UNIT)
    smaller = torch.minimum(sizes[:, 0].gather(1, graph.first), sizes[:, 0].gather(1, graph.second))
    # Size over border length is a thickness: the thin bands along a blurred edge go first.
    return evidence.mul_((smaller / length).sqrt_()).mul_(smaller / (smaller + _SLIVER * mean_size))


@hot
def _merge_pixels(graph: Graph, count: int) -> Graph:
    return contract(graph, graph.border[:, 1], count)[0]


@hot
def _merge_regions(graph: Graph, count: int, mean_size: int) -> Graph:
    return contract(graph, segment_cost(graph, mean_size), count)[0]
