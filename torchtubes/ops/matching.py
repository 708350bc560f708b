"""One-to-one matching."""

import torch
from torch import Tensor


def greedy_pairs(first: Tensor, second: Tensor, usable: Tensor, count: int) -> Tensor:
    """Goes through a list of pairs, and takes each ``usable`` one whose two members are still free.

    Each round takes every pair that is the earliest of both its members. That gives the same pairs as taking one
    at a time, in a few rounds.

    Args:
        first, second (Tensor[P]): the members, which on each side are numbered below ``count``.

    Returns:
        Tensor[P]: whether each pair is taken.
    """
    members, last = torch.stack([first, second]), len(first)
    places = torch.arange(last, device=first.device)
    nobody = places.new_full((2, count), last)

    def earliest(pairs: Tensor) -> Tensor:
        """The place of the first of ``pairs`` that shares a member with each pair."""
        ranks = torch.where(pairs, places, last).expand(2, -1)
        return nobody.scatter_reduce(1, members, ranks, "amin").gather(1, members).amin(0)

    taken, free = torch.zeros_like(usable), usable
    while True:
        taken |= earliest(free) == places
        free = usable & (earliest(taken) == last)
        if not free.any():
            return taken


def greedy_match(affinity: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs the rows and columns of ``affinity`` (Tensor[N, M]), the highest first. Only positive entries pair.

    Returns:
        The paired rows, ascending, and their columns (Tensor[P] each).
    """
    rows, columns = (affinity > 0).nonzero().T
    values, order = affinity[rows, columns].sort(descending=True, stable=True)
    taken = greedy_pairs(rows[order], columns[order], values > 0, max(affinity.shape))
    paired = order[taken].sort().values
    return rows[paired], columns[paired]
