"""Connected components of graphs and masks."""

import torch
import torch.nn.functional as F
from torch import Tensor


def graph_components(count: int, first: Tensor, second: Tensor) -> Tensor:
    """Labels each of ``count`` nodes with the smallest node that edges ``first[i]``–``second[i]`` connect it to.

    Each round hooks roots to their smallest neighbour and shortens the trees, so rounds grow with log(count).
    """
    labels = torch.arange(count, device=first.device)
    while True:
        a, b = labels[first], labels[second]
        updated = labels.scatter_reduce(0, torch.maximum(a, b), torch.minimum(a, b), "amin")
        for _ in range(4):
            updated = updated[updated]
        if torch.equal(updated, labels):
            return labels
        labels = updated


def mask_components(masks: Tensor) -> Tensor:
    """Labels the 8-connected components of ``masks`` (Tensor[..., H, W], bool).

    Returns:
        Tensor[..., H, W]: -1 outside the masks; inside, a label that is unique over the whole batch and smaller
        than the number of horizontal runs.
    """
    first, _, labels = _label_runs(masks)
    starts = torch.zeros(masks.numel(), dtype=torch.int64, device=masks.device).index_fill(0, first, 1)
    return torch.where(masks, F.pad(labels, (1, 0))[starts.cumsum(0)].view(masks.shape), -1)


def component_boxes(masks: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The ``limit`` largest 8-connected components of each of ``masks`` (Tensor[B, H, W], bool), largest first.

    Returns:
        Their boxes (Tensor[B, limit, 4]) and numbers of pixels (Tensor[B, limit]), padded with zeros.
    """
    count, height, width = masks.shape
    first, last, labels = _label_runs(masks)
    row = first // width % height
    edges = torch.stack([-(first % width), -row, last % width + 1, row + 1], 1)
    edges = edges.scatter_reduce(0, labels[:, None].expand(-1, 4), edges, "amax")
    pixels = torch.zeros_like(first).scatter_add(
        0, labels, last - first + 1
    )  # zero on all runs but a component's first

    mask = first // (height * width)
    order = (mask * (height * width + 1) - pixels).argsort(stable=True)
    rank = torch.arange(len(mask), device=masks.device) - torch.searchsorted(mask, mask)
    rows = torch.cat([edges.abs(), pixels[:, None]], 1)[order] * ((pixels[order] > 0) & (rank < limit))[:, None]
    slots = (mask * limit + rank.clamp(max=limit - 1))[:, None].expand(-1, 5)
    table = rows.new_zeros(count * limit, 5).scatter_add(0, slots, rows).view(count, limit, 5).float()
    return table[..., :4], table[..., 4]


def _label_runs(masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The flat index of each horizontal run's first and last pixel, and the first run of its component."""
    height, width = masks.shape[-2:]
    padded = F.pad(masks, (1, 1))
    changes = (padded[..., 1:] != padded[..., :-1]).flatten().nonzero().view(-1, 2)
    row, begin, end = changes[:, 0] // (width + 1), changes[:, 0] % (width + 1), changes[:, 1] % (width + 1)
    first, last = row * width + begin, row * width + end - 1
    # Of two runs that touch, one is the leftmost neighbour of the other on that side.
    runs, neighbours = torch.arange(len(first), device=masks.device), []
    for step in (-1, 1):
        beside = (row + step) * width
        other = torch.searchsorted(last, beside + (begin - 1).clamp(min=0)).clamp(max=len(first) - 1)
        touches = (row[other] == row + step) & (begin[other] <= end) & (end[other] >= begin)
        neighbours.append(torch.where(touches & ((row + step) // height == row // height), other, runs))
    return first, last, graph_components(len(first), runs.repeat(2), torch.cat(neighbours))
