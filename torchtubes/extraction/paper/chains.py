"""The paper's optical-flow tubes: proposals linked by vote density into chains, and chains merged by overlap."""

import torch
from torch import Tensor

from torchtubes.motion.tracks import Votes
from torchtubes.ops.boxes import area, iom, iou
from torchtubes.ops.components import graph_components
from torchtubes.ops.votes import adaptive_threshold, count_votes, density
from torchtubes.runtime.hot import hot, map_chunks

MIN_CHAIN_BOXES = 3
_MIN_TUBE_CHAINS = 2


def link_proposals(boxes: Tensor, valid: Tensor, votes: Votes, frame_area: int, chunk: int) -> tuple[Tensor, Tensor]:
    """Returns each box's partner in the next frame (Tensor[T - 1, N], -1 for none) and each pair's threshold."""
    share = area(boxes) / frame_area
    boxes = boxes * (valid & (share >= 0.005) & (share <= 0.95))[..., None]
    return map_chunks(_link, chunk, boxes[:-1], boxes[1:], *votes)


@hot
def _link(first: Tensor, second: Tensor, sources: Tensor, targets: Tensor, cast: Tensor) -> tuple[Tensor, Tensor]:
    densities = density(count_votes(first, second, sources, targets, cast), first, second)
    densities = densities * (iou(first[:, :, None], second[:, None]) >= 0.5)
    threshold = adaptive_threshold(densities.flatten(1))
    best, partner = densities.max(2)
    return torch.where(best >= threshold[:, None], partner, -1), threshold


def merge_chains(boxes: Tensor, partners: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Returns the mean boxes (Tensor[K, T, 4]) and spans (Tensor[K, T]) of the ``limit`` largest tubes."""
    length, count = boxes.shape[:2]
    nodes = torch.arange(length * count, device=boxes.device).view(length, count)
    first = nodes[:-1].flatten()
    second = torch.where(partners >= 0, nodes[1:, :1] + partners, nodes[:-1]).flatten()
    chain = graph_components(nodes.numel(), first, second)
    chained = (_totals(chain, torch.ones_like(chain))[chain] >= MIN_CHAIN_BOXES).view(length, count)

    live = boxes * chained[..., None]
    frame, a, b = (iom(live[:, :, None], live[:, None]) >= 0.5).nonzero().T
    tube = graph_components(nodes.numel(), torch.cat([first, nodes[frame, a]]), torch.cat([second, nodes[frame, b]]))
    chains = _totals(tube, (chained.flatten() & (chain == nodes.flatten())).long())
    sizes = _totals(tube, chained.flatten().long()) * (chains >= _MIN_TUBE_CHAINS)
    largest = sizes.argsort(descending=True, stable=True)[: min(limit, int(sizes.count_nonzero()))]

    members = (tube == largest[:, None]).view(-1, length, count)
    means = (members[..., None] * boxes).sum(2) / members.sum(2, keepdim=True).clamp(min=1)
    return means, members.any(2)


def _totals(labels: Tensor, values: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter_add(0, labels, values)
