"""Hierarchical grouping of segments by colour, texture, size and fill, and by motion when there is flow."""

import torch
from torch import Tensor

from torchtubes.proposals.graph import Graph, compact, contract, fold, gap, slots, take
from torchtubes.proposals.pixels import BINS, MOTION_UNIT
from torchtubes.proposals.ranking import objectness
from torchtubes.runtime.hot import hot

_HISTOGRAMS, _FLOW = slice(1, 1 + 6 * BINS), slice(1 + 6 * BINS, None)  # rows of Graph.sums, after the pixel count
_WHOLE = 1024  # what each histogram is normalised to
_TEXTURE, _BORDER, _SPAN, _MOTION = 0.3, 0.5, 3.0, 1.0  # weights, against colour's 1
_CLEAR_BORDER = 30  # grey levels
_FEW = 16  # regions; below this, packing them costs more than it saves
_PAIR = 0.6  # the score of two neighbours, against that of the same pixels as one region


def group(graph: Graph, labels: Tensor, bins: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Merges segments until one is left, two rounds per halving, and lists the candidates met on the way.

    Args:
        graph, labels: A result of :func:`segment`.
        bins: A result of :func:`histogram_bins`.
        width: The image's, in pixels.

    Returns:
        Each candidate's extent (Tensor[G, 4, N]) and score (Tensor[G, N]). An unused place scores 0.
    """
    pixels, regions = labels.shape[1], graph.sums.shape[2]
    graph, extent = describe(graph, labels, bins, width)
    if regions == 1:
        return extent, graph.sums[:, 0]
    extents, scores = [], []
    while regions > 1:
        merges = regions // 2
        for count in filter(None, (merges // 2, merges - merges // 2)):
            graph, extent, found, score = _group_round(graph, extent, count, pixels)
            extents.append(found)
            scores.append(score / regions**0.5)  # as in the paper, what comes late in a hierarchy ranks high
            regions -= count
        if regions >= _FEW:
            graph, kept, _ = compact(graph, regions)
            extent = take(extent, kept)
    return torch.cat(extents, 2), torch.cat(scores, 1)


@hot
def describe(graph: Graph, labels: Tensor, bins: Tensor, width: int) -> tuple[Graph, Tensor]:
    """Swaps the segments' colour sums for histograms, and finds their extents (Tensor[G, 4, n]).

    An extent is (-x1, -y1, x2, y2), so that the extent of a union is a maximum.
    """
    sums = graph.sums
    graphs, _, regions = sums.shape
    cell = bins.long().mul_(regions).add_(labels[:, None])
    counts = sums.new_zeros(graphs, 6, BINS * regions).scatter_add_(2, cell, sums.new_ones(()).expand_as(cell))
    pixel = slots(labels)[0]
    x, y = pixel % width, pixel // width
    sides = torch.stack([-x, -y, x + 1, y + 1]).float().expand(graphs, 4, -1)
    extent = fold(sums.new_full((graphs, 4, regions), -torch.inf), labels, sides, "amax")
    sums = torch.cat([sums[:, :1], counts.view(graphs, -1, regions), sums[:, 4:]], 1)
    return Graph(sums, *graph[1:]), extent  # compiled, torch 2.11 gets ``_replace`` wrong


def group_cost(graph: Graph, joint: Tensor, pixels: int) -> Tensor:
    """The dissimilarity (Tensor[G, E]) across each edge, whose two regions have the extent ``joint`` together."""
    means = graph.sums / graph.sums[:, :1]
    shares = (means[:, _HISTOGRAMS] * _WHOLE).floor_()
    shared = torch.minimum(take(shares, graph.first), take(shares, graph.second))
    colour, texture = (1 - shared.unflatten(1, (2, -1)).sum(2) / (3 * _WHOLE)).unbind(1)
    left, top, right, bottom = joint.unbind(1)
    # The paper's size and fill terms add up to the joint box's share of the image.
    area = (left + right) * (top + bottom) / pixels
    length, contrast = graph.border.unbind(1)
    border = contrast / (contrast + _CLEAR_BORDER * length).clamp_(min=1)
    cost = colour + _TEXTURE * texture + area + _SPAN * area.sqrt() + _BORDER * border
    if means.shape[1] > _FLOW.start:
        cost += gap(means[:, _FLOW].round(), graph).clamp_(max=MOTION_UNIT) * (_MOTION / MOTION_UNIT)
    return cost


def candidates(graph: Graph, extent: Tensor, joint: Tensor) -> tuple[Tensor, Tensor]:
    """The extents (Tensor[G, 4, n + E]) and scores of every region, then of every pair of neighbours."""
    used = graph.first != graph.second
    border = graph.border * used[:, None]
    outline = fold(fold(torch.zeros_like(extent[:, :2]), graph.first, border, "sum"), graph.second, border, "sum")
    single = torch.cat([graph.sums[:, :1], outline, graph.sums[:, _FLOW]], 1)
    pair = take(single, graph.first) + take(single, graph.second)
    pair[:, 1:3].sub_(border, alpha=2)  # the border between two regions is not part of their outline
    found = torch.cat([extent, joint], 2)
    weight = torch.cat([graph.owner == slots(graph.owner), used * _PAIR], 1)
    return found, objectness(found, torch.cat([single, pair], 2)) * weight


@hot
def _group_round(graph: Graph, extent: Tensor, count: int, pixels: int) -> tuple[Graph, Tensor, Tensor, Tensor]:
    joint = torch.maximum(take(extent, graph.first), take(extent, graph.second))
    found, score = candidates(graph, extent, joint)
    graph, gone = contract(graph, group_cost(graph, joint, pixels), count)
    return graph, fold(extent, graph.owner.gather(1, gone), take(extent, gone), "amax"), found, score
