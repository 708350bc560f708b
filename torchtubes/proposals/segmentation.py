"""Graph-based segmentation."""

import torch
from torch import Tensor

from torchtubes.ops.hot import hot
from torchtubes.proposals.graph import Graph, cheapest_merges, compact, merge, schedule, slots, take

P = dict(edge=1.0, mean=1.0, eps=2.0, power=0.5, rounds=2, fine=4096)


def segment_cost(graph: Graph) -> Tensor:
    size = graph.sums[..., 0].contiguous()
    mean = graph.sums[..., 1:] / size[..., None]
    distance = torch.linalg.vector_norm(take(mean, graph.first) - take(mean, graph.second), dim=2)
    weight = P["edge"] * graph.contrast / graph.length.clamp(min=1) + P["mean"] * distance + P["eps"]
    return weight * torch.minimum(take(size, graph.first), take(size, graph.second)) ** P["power"]


@hot
def segment_round(graph: Graph, owner: Tensor, count: int) -> tuple[Graph, Tensor]:
    gone, _, parent = cheapest_merges(graph, segment_cost(graph), count)
    return merge(graph, gone, parent), take(parent, owner)


def segment(graph: Graph, labels: Tensor, segments: int) -> tuple[Graph, Tensor]:
    while (regions := graph.sums.shape[1]) > segments:
        target = max(segments, (regions + 1) // 2)
        owner = slots(graph.sums)
        for count in schedule(regions, target, 1 if regions > P["fine"] else P["rounds"]):
            graph, owner = segment_round(graph, owner, count)
        graph, _, renamed = compact(graph, owner, target)
        labels = take(renamed, labels)
    return graph, labels
