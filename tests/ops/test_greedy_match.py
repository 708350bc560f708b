import torch
from hypothesis import given
from hypothesis import strategies as st

from torchtubes.ops.matching import greedy_match


@given(st.integers(0, 7), st.integers(0, 7), st.integers(0, 1000))
def test_pairs_are_those_of_taking_the_best_one_at_a_time(rows, columns, seed):
    affinity = torch.randint(-2, 5, (rows, columns), generator=torch.Generator().manual_seed(seed)).float()
    remaining, expected = affinity.clone(), []
    while (remaining > 0).any():
        row, column = divmod(int(remaining.argmax()), columns)
        expected.append([row, column])
        remaining[row], remaining[:, column] = 0, 0
    assert torch.stack(greedy_match(affinity), 1).tolist() == sorted(expected)
