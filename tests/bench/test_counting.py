"""The counter behind the launches and synchronisations in the docs."""

import runpy
from pathlib import Path

import pytest
import torch

from torchtubes.runtime.stages import stage

count_stages = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "counting.py"))["count_stages"]


def test_operations_flops_and_bytes_are_counted_by_stage(device):
    left, right = torch.ones(2, 3, device=device), torch.ones(5, 3, device=device)

    def work():
        with stage("product"):
            product = left @ right.T
        return product + left.new_tensor([1.0]).expand(2, 5)

    counts = count_stages(work, device)
    assert counts["product"] == {
        **{"launches": 1, "views": 1, "operations": 2, "syncs": 0, "uploads": 0},
        **{"flops": 2 * 2 * 3 * 5, "reduced_flops": 0, "bytes": 4 * (6 + 15 + 10)},
    }
    assert (counts["total"]["launches"], counts["total"]["uploads"]) == (2, 1)
    assert counts["other"]["bytes"] == 4 * (10 + 1 + 10)


@pytest.mark.parametrize(
    ("work", "syncs"),
    [
        (lambda x: int(x.sum()), 1),
        (lambda x: x.tolist(), 1),
        (lambda x: x.cpu(), 1),
        (lambda x: x[x > 1], 1),
        (lambda x: x.nonzero(), 1),
        (lambda x: x.unique(), 1),
        (lambda x: x.repeat_interleave(x), 1),
        (lambda x: x.repeat_interleave(x, output_size=6), 0),
        (lambda x: x[x].where(x > 1, 0).repeat_interleave(2), 0),
    ],
)
def test_synchronisations_are_counted(device, work, syncs):
    values = torch.arange(4, device=device)
    assert count_stages(lambda: work(values), device)["total"]["syncs"] == syncs
