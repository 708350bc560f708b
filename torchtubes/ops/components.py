"""Connected components of graphs and masks."""

import torch
import torch.nn.functional as F
from torch import Tensor


def graph_components(count: int, first: Tensor, second: Tensor) -> Tensor:
    """Labels each of ``count`` nodes with the smallest node that edges ``first[i]``–``second[i]`` connect it to.

    Each round hooks roots to their smallest neighbour and shortens the trees, so rounds grow with log(count).
    """
    labels, a, b = torch.arange(count, device=first.device), first, second
    while True:
        for _ in range(2):  # two rounds settle most masks, and each look at the result waits for the device
            labels = labels.scatter_reduce(0, torch.maximum(a, b), torch.minimum(a, b), "amin")
            for _ in range(4):
                labels = labels[labels]
            a, b = labels[first], labels[second]
        if torch.equal(a, b):
            return labels


def mask_components(masks: Tensor) -> Tensor:
    """Labels the 8-connected components of ``masks`` (Tensor[..., H, W], bool).

    Returns:
        Tensor[..., H, W]: -1 outside the masks; inside, a label that is unique over the whole batch and smaller
        than the number of horizontal runs.
    """
    first, _, labels = _label_runs(masks)
    return torch.where(masks, F.pad(labels, (1, 0))[_run_numbers(masks, first)], -1)


def component_boxes(masks: Tensor, cores: Tensor, min_pixels: int) -> Tensor:
    """For each 8-connected component of ``masks`` (Tensor[B, H, W], bool), the box round its pixels in ``cores``.

    Returns:
        Tensor[B, N, 4]: the components with ``min_pixels`` or more of those, padded with zeros to at least one.
    """
    count, height, width = masks.shape
    starts, _, labels = _label_runs(masks)
    row, begin, end = _runs(masks & cores)
    owners = labels[torch.searchsorted(starts, row * width + begin, right=True) - 1]
    edges = torch.stack([-begin, -(row % height), end, row % height + 1], 1)
    edges = edges.new_zeros(len(starts), 4).scatter_reduce(
        0, owners[:, None].expand(-1, 4), edges, "amax", include_self=False
    )
    pixels = torch.zeros_like(starts).scatter_add(0, owners, end - begin)
    roots = (pixels >= max(1, min_pixels)).nonzero()[:, 0]
    return pad_groups(edges[roots].abs().float(), starts[roots] // (height * width), count)


def group_ranks(groups: Tensor) -> Tensor:
    """The place of each entry of the ascending ``groups`` among those of its own group."""
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)


def pad_groups(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Lays ``values`` (Tensor[D, ...]) out by their ascending ``groups``, as zero-padded Tensor[count, N, ...]."""
    ranks = group_ranks(groups)
    table = values.new_zeros(count, int(F.pad(ranks, (0, 1)).max()) + 1, *values.shape[1:])
    table[groups, ranks] = values
    return table


def vertical_runs(masks: Tensor) -> tuple[Tensor, Tensor]:
    """For each pixel of ``masks`` (Tensor[..., H, W]), the length of its run up and down, and its component's longest.

    Both are zero outside the masks.
    """
    columns = masks.mT.contiguous()
    first, last, labels = _label_runs(columns)
    lengths = last - first + 1
    both = torch.stack([lengths, lengths.scatter_reduce(0, labels, lengths, "amax")[labels]])
    runs, longest = (F.pad(both, (1, 0))[:, _run_numbers(columns, first)] * columns).mT
    return runs, longest


def _run_numbers(masks: Tensor, first: Tensor) -> Tensor:
    """How many runs have begun up to each pixel."""
    starts = torch.zeros(masks.numel(), dtype=torch.int64, device=masks.device).index_fill(0, first, 1)
    return starts.cumsum(0).view(masks.shape)


def _runs(masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each horizontal run's row, counted over the whole batch, its first column, and the column after its last."""
    padded, span = F.pad(masks, (1, 1)), masks.shape[-1] + 1
    changes = (padded[..., 1:] != padded[..., :-1]).flatten().nonzero().view(-1, 2)
    return changes[:, 0] // span, changes[:, 0] % span, changes[:, 1] % span


def _label_runs(masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The flat index of each horizontal run's first and last pixel, and the first run of its component."""
    height, width = masks.shape[-2:]
    row, begin, end = _runs(masks)
    first, last = row * width + begin, row * width + end - 1
    # Of two runs that touch, one is the leftmost neighbour of the other on that side.
    runs, neighbours = torch.arange(len(first), device=masks.device), []
    for step in (-1, 1):
        beside = (row + step) * width
        other = torch.searchsorted(last, beside + (begin - 1).clamp(min=0)).clamp(max=len(first) - 1)
        touches = (row[other] == row + step) & (begin[other] <= end) & (end[other] >= begin)
        neighbours.append(torch.where(touches & ((row + step) // height == row // height), other, runs))
    return first, last, graph_components(len(first), runs.repeat(2), torch.cat(neighbours))
