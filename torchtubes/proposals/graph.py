"""Batches of region graphs that shrink on a fixed schedule, so that no shape depends on a picture's content.

In a connected graph of n regions, the regions' cheapest edges form a forest of at least n / 2 edges, so a round can
always make exactly the number of merges asked of it, up to n / 2. And the graphs are planar, so 3n slots always hold
their edges.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.ops.hot import hot

_NEVER = torch.iinfo(torch.int64).max


class Graph(NamedTuple):
    """G graphs of n region slots and E edge slots. Region i of graph g has the index g * n + i.

    Sums hold whole numbers, which float32 adds exactly in whatever order a GPU's threads arrive.
    """

    sums: Tensor  # [G, n, F]: a region's pixel count, then whatever else adds up in a merge
    first: Tensor  # [G, E]: an edge's regions; it is unused when they are the same
    second: Tensor  # [G, E]
    length: Tensor  # [G, E]: pixel pairs along the border
    contrast: Tensor  # [G, E]: the sum of their colour distances


def take(table: Tensor, index: Tensor) -> Tensor:
    """Looks up the flat ``index`` (Tensor[G, k]) in ``table`` (Tensor[G, n, ...])."""
    return table.flatten(0, 1).index_select(0, index.flatten()).view(*index.shape, *table.shape[2:])


def slots(table: Tensor) -> Tensor:
    """The flat index (Tensor[G, n]) of each row of ``table`` (Tensor[G, n, ...])."""
    return torch.arange(table.shape[0] * table.shape[1], device=table.device).view(table.shape[:2])


def fold(table: Tensor, index: Tensor, rows: Tensor, reduce: str) -> Tensor:
    """Reduces ``rows`` (Tensor[G, k, F]) into a copy of ``table`` (Tensor[G, n, F]) at the flat ``index``."""
    rows = rows.flatten(0, 1)
    return table.flatten(0, 1).scatter_reduce(0, index.view(-1, 1).expand_as(rows), rows, reduce).view_as(table)


def cheapest_merges(graph: Graph, cost: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """One Borůvka round: each region names its cheapest edge, and the ``count`` cheapest of these are contracted.

    Args:
        cost: Tensor[G, E], float32, not negative. Ties go to the earlier edge.
        count: At most half of the regions that are left.

    Returns:
        The regions that disappear (Tensor[G, count], cheapest edge in no particular place), the edge that each went
        through, and the region that holds each slot afterwards (Tensor[G, n]).
    """
    own = slots(graph.sums)
    # Floats of one sign sort like their bits; with the edge's index below them, no two keys are equal.
    key = slots(cost).add(cost.view(torch.int32), alpha=1 << 32).masked_fill_(graph.first == graph.second, _NEVER)
    best = key.new_full((own.numel(),), _NEVER)
    for end in (graph.first, graph.second):
        best.scatter_reduce_(0, end.flatten(), key.flatten(), "amin")
    best = best.view_as(own)
    edge = (best & 0xFFFFFFFF).clamp_(max=cost.numel() - 1)
    partner = take(graph.first + graph.second, edge) - own
    # Of two regions that name each other, the earlier one stays.
    stays = (take(best, partner.clamp(0, own.numel() - 1)) == best) & (own < partner)
    chosen = best.masked_fill(stays, _NEVER).topk(count, dim=1, largest=False, sorted=False).indices
    parent = own.scatter(1, chosen, partner.gather(1, chosen)).flatten()
    for _ in range((count - 1).bit_length()):
        parent = parent.index_select(0, parent)
    return own.gather(1, chosen), edge.gather(1, chosen), parent.view_as(own)


def merge(graph: Graph, gone: Tensor, parent: Tensor) -> Graph:
    """Moves the sums and edges of the regions ``gone`` to their ``parent``, as given by :func:`cheapest_merges`."""
    sums = fold(graph.sums, take(parent, gone), take(graph.sums, gone), "sum")
    return Graph(sums, take(parent, graph.first), take(parent, graph.second), graph.length, graph.contrast)


@hot
def compact(graph: Graph, owner: Tensor, count: int) -> tuple[Graph, Tensor, Tensor]:
    """Packs the ``count`` regions left into as many slots, and joins the edges between the same two regions.

    Args:
        owner: Tensor[G, n], the region that holds each slot.

    Returns:
        The smaller graph, the old slot of each new region (Tensor[G, count]) and the new region of each old slot.
    """
    graphs, edges = graph.first.shape
    own = slots(owner)
    renamed = take((owner == own).flatten().cumsum(0).sub_(1).view_as(own), owner)
    kept = owner.new_zeros(graphs * count).scatter_reduce_(0, renamed.flatten(), owner.flatten(), "amax")
    kept = kept.view(graphs, count)

    first, second = take(renamed, graph.first), take(renamed, graph.second)
    base = slots(kept)[:, :1]
    bits = count.bit_length()
    pair = (torch.maximum(first, second) - base).add_(torch.minimum(first, second), alpha=1 << bits)
    unused = base << bits  # a loop on the graph's first region
    # One flat sort is much faster than a sort per row, and each graph's keys stay in its row.
    pair, order = torch.where(first == second, unused, pair).flatten().sort()
    pair, order = pair.view(graphs, edges), order.view(graphs, edges)
    slot = (pair.diff(prepend=pair[:, :1]) != 0).cumsum(1)
    capacity = min(edges, 3 * count)
    pair = unused.repeat(1, capacity).scatter_reduce_(1, slot, pair, "amax")
    length, contrast = (
        values.new_zeros(graphs, capacity).scatter_add_(1, slot, take(values, order))
        for values in (graph.length, graph.contrast)
    )
    return Graph(take(graph.sums, kept), pair >> bits, (pair & (1 << bits) - 1) + base, length, contrast), kept, renamed


def schedule(regions: int, target: int, rounds: int) -> list[int]:
    """Splits the merges from ``regions`` to ``target`` (at least half as many) evenly over up to ``rounds`` rounds."""
    merges = regions - target
    rounds = min(rounds, merges)
    return [(merges + late) // rounds for late in range(rounds)]
