"""How finely a video is searched, and what is left over."""

import pytest
import torch

from torchtubes.io.video import open_video
from torchtubes.learning.inference import scale
from torchtubes.learning.inference.unboxed import find_unboxed
from torchtubes.learning.model.network import Found


def test_unboxed_regions_are_patches_that_pass_the_test_and_have_no_clear_box(device):
    tokens = torch.zeros(1, 1, 10, 10, device=device)
    tokens[..., :2, :2] = tokens[..., 6:8, :4] = tokens[..., 9, 9] = 1
    boxes = 14 * torch.tensor([[[0.0, 0, 2, 2], [0, 6, 4, 8]]], device=device)
    found = Found(boxes, boxes.new_tensor([[0.9, 0.1]]), tokens)
    assert find_unboxed(found, boxes.new_tensor([1, 0])).tolist() == boxes[:, 1:].tolist()
    assert not find_unboxed(found, boxes.new_tensor([0, 1])).any()  # as after fine-tuning


@pytest.mark.parametrize(
    ("patches", "finer_finds", "length", "chosen"),
    [(1000, 5, 30, 2000), (1000, 3.5, 30, 1000), (1800, 5, 30, 1800), (1000, 5, 2, 1000)],
)
def test_a_finer_search_must_find_clearly_more(monkeypatch, patches, finer_finds, length, chosen):
    monkeypatch.setattr(scale, "_findings", lambda frame, network, count: 3 if count == patches else finer_finds)
    video = open_video(torch.zeros(length, 3, 16, 16, dtype=torch.uint8))
    assert scale.choose_patches(video, None, patches) == chosen
