"""Connected components of graphs and masks."""

import torch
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
    starts = masks.clone()
    starts[..., 1:] &= ~masks[..., :-1]
    runs = starts.flatten().cumsum(0).view(masks.shape) - 1
    # Two runs in neighbouring rows touch exactly when one's first pixel touches the other.
    where = starts.flatten().nonzero()[:, 0]
    height, width = masks.shape[-2:]
    row, column = where // width % height, where % width
    steps = where.new_tensor([[-1, -1], [-1, 0], [1, -1], [1, 0]])  # [4, (dy, dx)]
    dy, dx = steps[:, :1], steps[:, 1:]
    inside = (row + dy >= 0) & (row + dy < height) & (column + dx >= 0)
    neighbour = torch.where(inside, where + dy * width + dx, where)
    neighbour = torch.where(masks.flatten()[neighbour], neighbour, where)
    own = torch.arange(len(where), device=masks.device).repeat(4)
    labels = graph_components(len(where) + 1, own, runs.flatten()[neighbour.flatten()])
    return torch.where(masks, labels[runs], -1)
