"""How finely a video is searched."""

import pytest
import torch

from torchtubes.io.video import open_video
from torchtubes.learning.inference import scale


@pytest.mark.parametrize(
    ("patches", "finer_finds", "length", "chosen"),
    [(1000, 5, 30, 2000), (1000, 3.5, 30, 1000), (1800, 5, 30, 1800), (1000, 5, 2, 1000)],
)
def test_a_finer_search_must_find_clearly_more(monkeypatch, patches, finer_finds, length, chosen):
    monkeypatch.setattr(scale, "_findings", lambda frame, network, count: 3 if count == patches else finer_finds)
    video = open_video(torch.zeros(length, 3, 16, 16, dtype=torch.uint8))
    assert scale.choose_patches(video, None, patches) == chosen
