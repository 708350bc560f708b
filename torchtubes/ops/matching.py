"""One-to-one matching."""

import torch
from torch import Tensor

_PASSES = 4
_MAX_LOG_ODDS = 25  # so that one pair's odds can be taken out of a sum again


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


def pair_chances(first: Tensor, second: Tensor, log_odds: Tensor, count: int) -> Tensor:
    """How likely each pair is in a one-to-one matching, by belief propagation (Williams and Lau, 2014).

    Args:
        first, second (Tensor[P]): the members, which on each side are numbered below ``count``.
        log_odds (Tensor[P]): of each pair, against both its members staying alone.
    """
    odds = log_odds.double().clamp(max=_MAX_LOG_ODDS).exp()

    def share_left(members: Tensor, claims: Tensor) -> Tensor:
        """What the other pairs leave of each pair's member."""
        return 1 / (1 + odds.new_zeros(count).index_add(0, members, claims)[members] - claims)

    of_second = torch.ones_like(odds)
    for _ in range(_PASSES):
        of_first = share_left(first, odds * of_second)
        of_second = share_left(second, odds * of_first)
    odds = odds * of_first * of_second
    return odds / (1 + odds)
