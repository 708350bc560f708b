"""Batches of region graphs that shrink on a fixed schedule, so that no shape depends on a picture's content.

Two facts make this possible. In a connected graph of n regions, the regions' cheapest edges form a forest of at least
n / 2 edges, so a round can make exactly the number of merges asked of it, up to n / 2. And the graphs are planar, so
3n slots always hold their edges.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.runtime.hot import hot

_NEVER = torch.iinfo(torch.int64).max


class Graph(NamedTuple):
    """G graphs with n slots for regions and E for edges.

    All that is summed, here and in the costs, is a whole number. Float32 adds those exactly, so the result depends
    neither on the order in which a GPU's threads arrive nor on the size of the batch.
    """

    sums: Tensor  # [G, F, n]: a region's pixel count, then whatever else adds up in a merge
    owner: Tensor  # [G, n]: the region that has absorbed each slot; a region that is left owns itself
    first: Tensor  # [G, E]: an edge's two regions, which are the same in an unused edge
    second: Tensor  # [G, E]
    border: Tensor  # [G, 2, E]: the number of pixel pairs along an edge, and the sum of their distances


def take(table: Tensor, index: Tensor) -> Tensor:
    """The columns ``index`` (Tensor[G, k]) of ``table`` (Tensor[G, F, n]), as Tensor[G, F, k]."""
    return table.gather(2, index[:, None].expand(-1, table.shape[1], -1))


def fold(table: Tensor, index: Tensor, columns: Tensor, reduce: str) -> Tensor:
    """A copy of ``table`` (Tensor[G, F, n]) with ``columns`` (Tensor[G, F, k]) reduced into it at ``index``."""
    return table.scatter_reduce(2, index[:, None].expand_as(columns), columns, reduce)


def slots(table: Tensor) -> Tensor:
    """The numbers 0 to n - 1 for each graph of ``table`` (Tensor[G, ..., n]), as Tensor[G, n]."""
    return torch.arange(table.shape[-1], device=table.device).expand(len(table), -1)


def gap(table: Tensor, graph: Graph) -> Tensor:
    """The Euclidean distance (Tensor[G, E]) between the columns of ``table`` at the two ends of each edge."""
    return take(table, graph.first).sub_(take(table, graph.second)).square_().sum(1).sqrt_()


def contract(graph: Graph, cost: Tensor, count: int) -> tuple[Graph, Tensor]:
    """One Borůvka round: every region names its cheapest edge, and the ``count`` cheapest of those are contracted.

    Args:
        cost: Tensor[G, E], float32, not negative. Ties go to the earlier edge.
        count: At most half of the regions that are left.

    Returns:
        The graph, in the same slots, and the regions that were absorbed (Tensor[G, count], in no particular order).
    """
    first, second, own = graph.first, graph.second, slots(graph.owner)
    # Floats of one sign sort like their bits. With the edge's index below them, no two keys are equal.
    key = cost.view(torch.int32).long().mul_(1 << 32).add_(slots(cost)).masked_fill_(first == second, _NEVER)
    best = key.new_full(own.shape, _NEVER)
    for end in (first, second):
        best.scatter_reduce_(1, end, key, "amin")
    edge = (best & 0xFFFFFFFF).clamp_(max=cost.shape[1] - 1)
    a, b = first.gather(1, edge), second.gather(1, edge)
    # When both ends name an edge, its first region stays.
    best = best.masked_fill((a == own) & (best.gather(1, b) == best), _NEVER)
    gone = best.topk(count, dim=1, largest=False, sorted=False).indices
    parent = own.scatter(1, gone, (a + b).gather(1, gone) - gone)
    for _ in range((count - 1).bit_length()):
        parent = parent.gather(1, parent)
    sums = fold(graph.sums, parent.gather(1, gone), take(graph.sums, gone), "sum")
    owner, first, second = (parent.gather(1, old) for old in (graph.owner, first, second))
    return Graph(sums, owner, first, second, graph.border), gone


@hot
def compact(graph: Graph, count: int) -> tuple[Graph, Tensor, Tensor]:
    """Packs the ``count`` regions that are left into as many slots, and joins edges between the same two regions.

    Returns:
        The smaller graph, the old slot of each new region (Tensor[G, count]) and the new region of each old slot.
    """
    graphs, edges = graph.first.shape
    renamed = (graph.owner == slots(graph.owner)).cumsum(1).sub_(1).gather(1, graph.owner)
    kept = renamed.new_zeros(graphs, count).scatter_reduce_(1, renamed, graph.owner, "amax")

    first, second = renamed.gather(1, graph.first), renamed.gather(1, graph.second)
    bits = count.bit_length()
    pair = torch.maximum(first, second).add_(torch.minimum(first, second), alpha=1 << bits)
    pair, order = sort_rows(pair.masked_fill_(first == second, 0), 2 * bits)
    slot = pair.diff(prepend=pair[:, :1]).clamp_(max=1).cumsum(1)
    capacity = min(edges, 3 * count)
    pair = pair.new_zeros(graphs, capacity).scatter_reduce_(1, slot, pair, "amax")
    border = fold(graph.border.new_zeros(graphs, 2, capacity), slot, take(graph.border, order), "sum")
    owner = slots(kept).contiguous()
    return Graph(take(graph.sums, kept), owner, pair >> bits, pair & (1 << bits) - 1, border), kept, renamed


def sort_rows(keys: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """A stable ``keys.sort(1)`` for keys below ``2 ** bits``. On a CPU, only a flat sort is PyTorch's radix sort."""
    row = torch.arange(len(keys), device=keys.device)[:, None]
    order = (keys + (row << bits)).flatten().argsort(stable=True).view_as(keys).sub_(row, alpha=keys.shape[1])
    return keys.gather(1, order), order
