"""One-to-one matching."""

import torch
from torch import Tensor


def greedy_match(affinity: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs the rows and columns of ``affinity`` (Tensor[N, M]), the highest first. Only positive entries pair.

    Each round takes every entry that is the best of both its row and its column. That gives the same pairs as
    taking one at a time, in a few rounds.

    Returns:
        The paired rows, ascending, and their columns (Tensor[P] each).
    """
    rows = torch.arange(len(affinity), device=affinity.device)
    partners = torch.full_like(rows, -1)
    while (affinity > 0).any():
        best, columns = affinity.max(1)
        mutual = (best > 0) & (affinity.argmax(0)[columns] == rows)
        partners = torch.where(mutual, columns, partners)
        taken = rows.new_zeros(affinity.shape[1]).scatter_add(0, columns, mutual.long()) > 0
        affinity = affinity.masked_fill(mutual[:, None] | taken, 0)
    paired = (partners >= 0).nonzero()[:, 0]
    return paired, partners[paired]
