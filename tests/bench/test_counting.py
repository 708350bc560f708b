"""The counter behind the launches and synchronisations in the docs."""

import runpy
from pathlib import Path

import pytest
import torch
from small_dino import small_dino

from torchtubes.learning.model.loss import Labels
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training import views
from torchtubes.learning.training.fitting import fit_head
from torchtubes.learning.training.views import Picture, write_view
from torchtubes.runtime.stages import stage

count_stages = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "counting.py"))["count_stages"]


def test_operations_flops_and_bytes_are_counted_by_stage(device):
    left, right = torch.ones(2, 3, device=device), torch.ones(5, 3, device=device)

    def work():
        with stage("product"):
            product = left @ right.T
        return product + left.new_tensor([1.0]).expand(2, 5)

    counts = count_stages(work, device, [left, right])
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
        (lambda x: x.to("cpu").tolist(), 1),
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
    assert count_stages(lambda: work(values), device, [values])["total"]["syncs"] == syncs


def test_work_on_the_host_is_not_counted(device):
    values = torch.arange(4.0, device=device)

    def work():
        here = values.cpu()
        chosen = here[here > 1] + torch.ones(2, device=here.device)
        return chosen.tolist(), chosen.to(values.device).sum().item()

    total = count_stages(work, device, [values])["total"]
    assert (total["launches"], total["syncs"], total["uploads"]) == (2, 2, 1)


def test_a_module_that_moves_is_followed_through_its_backward_pass(device):
    inputs = torch.ones(2, 3, device=device)

    def work():
        layer = torch.nn.Linear(3, 5, bias=False).to(inputs.device)
        layer(inputs).sum().backward()
        return layer.weight.grad.tolist()

    total = count_stages(work, device, [inputs])["total"]
    assert (total["flops"], total["syncs"], total["uploads"]) == (2 * 2 * 2 * 3 * 5, 1, 1)


def test_a_training_step_reads_nothing_back(device, tmp_path):
    backbone, box, view = small_dino().to(device), torch.tensor([[8.0, 8, 40, 48]]), tmp_path / "view.safetensors"
    picture = Picture(torch.zeros(3, 56, 56, dtype=torch.uint8), Labels(box, torch.ones(1), box[:0], box[:0]), False)
    write_view(view, picture, torch.randn(backbone.channels, 4, 4))
    probe, settings = torch.zeros(backbone.channels + 1, device=device), LearnSettings(heads=1, batch_views=2)

    def work():
        fit_head([view], backbone, probe, 1, settings, tmp_path / "checkpoint.pt", lambda _: None)

    counts = count_stages(work, device, [probe, backbone.mean])
    assert counts["backward"]["flops"] > counts["forward"]["flops"] > 0
    assert counts["total"]["syncs"] == 0


def test_views_that_stay_on_the_device_are_those_on_disk(device, tmp_path, monkeypatch):
    files, rows = [tmp_path / f"{number}.safetensors" for number in range(3)], torch.tensor([2, 0, 2])
    for number, file in enumerate(files):
        box = torch.tensor([[8.0, 8, 20 + 10 * number, 48]])
        labels = Labels(box, torch.ones(1), box[:0], box[:0])
        write_view(file, Picture(torch.full((3, 56, 56), number).byte(), labels, number == 2), torch.randn(8, 4, 4))
    expected = views.read_views([files[row] for row in rows], device)
    monkeypatch.setattr(views, "_spare_bytes", lambda _: 10**9)
    monkeypatch.setattr(views, "_READ_AT_ONCE", 2)
    read = views.view_reader(files, device)
    for file in files:
        file.unlink()
    torch.testing.assert_close(read(rows), expected, atol=0, rtol=0, check_stride=True)
