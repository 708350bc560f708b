"""Hierarchical grouping."""

import torch
from torch import Tensor

from torchtubes.ops.hot import hot
from torchtubes.proposals.graph import Graph, cheapest_merges, compact, fold, merge, schedule, slots, take

P = dict(c=1.0, t=1.0, s=1.0, f=1.0, b=0.0, rounds=3, pairs=0, rel=0.0, rs=0.0)


@hot
def describe(graph: Graph, labels: Tensor, bins: Tensor, width: int) -> tuple[Graph, Tensor]:
    graphs, regions, _ = graph.sums.shape
    local = (labels - slots(graph.sums)[:, :1])[:, None]
    cell = bins.long().add_(local, alpha=16)
    counts = bins.new_zeros(graphs, 6, regions * 16).scatter_add_(2, cell, bins.new_ones(()).expand_as(bins))
    counts = counts.view(graphs, 6, regions, 16).transpose(1, 2).flatten(2)
    pixel = torch.arange(labels.shape[1], device=labels.device)
    x, y = pixel % width, pixel // width
    sides = torch.stack([-x, -y, x + 1, y + 1]).float().expand(graphs, 4, -1)
    extent = sides.new_full((graphs, 4, regions), -torch.inf).scatter_reduce_(2, local.expand_as(sides), sides, "amax")
    return graph._replace(sums=torch.cat([graph.sums[..., :1], counts], 2)), extent.transpose(1, 2).contiguous()


def group_cost(graph: Graph, joint: Tensor, pixels: int) -> Tensor:
    share = graph.sums / graph.sums[..., :1]
    overlap = torch.minimum(take(share, graph.first), take(share, graph.second))
    colour, texture = (1 - overlap[..., 1:].unflatten(2, (2, -1)).sum(3) / 3).unbind(2)
    sizes = graph.sums[..., 0].contiguous()
    size = take(sizes, graph.first) + take(sizes, graph.second)
    area = (joint[..., 0] + joint[..., 2]) * (joint[..., 1] + joint[..., 3])
    border = graph.contrast / graph.length.clamp(min=1)
    cost = P["c"] * colour + P["t"] * texture + (P["s"] * size + P["f"] * (area - size)) / pixels
    return (
        cost + P["b"] * border / (border + 30) + P["rel"] * (1 - size / area) + P["rs"] * (area / pixels).sqrt()
    ).clamp(min=0)


@hot
def group_round(graph: Graph, extent: Tensor, owner: Tensor, count: int, pixels: int):  # noqa
    joint = torch.maximum(take(extent, graph.first), take(extent, graph.second))
    gone, edge, parent = cheapest_merges(graph, group_cost(graph, joint, pixels), count)
    root = take(parent, gone)
    extent = fold(extent, root, take(extent, gone), "amax")
    found = torch.cat([take(extent, root), take(joint, edge)], 1)
    return merge(graph, gone, parent), extent, take(parent, owner), found


def group(graph: Graph, extent: Tensor, pixels: int) -> list[tuple[Tensor, float]]:
    found = [(extent, extent.shape[1])]
    while (regions := graph.sums.shape[1]) > 1:
        target = (regions + 1) // 2
        owner = slots(graph.sums)
        if P["pairs"]:
            found.append((torch.maximum(take(extent, graph.first), take(extent, graph.second)), regions * P["pairs"]))
        for count in schedule(regions, target, P["rounds"]):
            graph, extent, owner, new = group_round(graph, extent, owner, count, pixels)
            regions -= count
            found.append((new, regions))
        graph, kept, _ = compact(graph, owner, target)
        extent = take(extent, kept)
    return found
