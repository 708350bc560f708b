import torch
from hypothesis import given
from hypothesis import strategies as st

from torchtubes.ops.matching import greedy_match, pair_chances


@given(st.integers(0, 7), st.integers(0, 7), st.integers(0, 1000))
def test_pairs_are_those_of_taking_the_best_one_at_a_time(rows, columns, seed):
    affinity = torch.randint(-2, 5, (rows, columns), generator=torch.Generator().manual_seed(seed)).float()
    remaining, expected = affinity.clone(), []
    while (remaining > 0).any():
        row, column = divmod(int(remaining.argmax()), columns)
        expected.append([row, column])
        remaining[row], remaining[:, column] = 0, 0
    assert torch.stack(greedy_match(affinity), 1).tolist() == sorted(expected)


def test_pair_chances_are_close_to_those_of_counting_every_matching():
    first, second = torch.tensor([[0, 0, 1, 2, 2, 3], [0, 1, 1, 1, 2, 3]])
    log_odds = torch.tensor([2.0, 3, 1, -1, 0.5, -torch.inf])
    subsets = torch.cartesian_prod(*[torch.tensor([False, True])] * len(first))
    valid = [all(len(side[taken].unique()) == taken.sum() for side in (first, second)) for taken in subsets]
    chances = torch.where(subsets[valid], log_odds, 0).sum(1).softmax(0)
    assert torch.allclose(pair_chances(first, second, log_odds, 4).float(), chances @ subsets[valid].float(), atol=1e-3)
