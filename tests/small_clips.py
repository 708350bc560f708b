"""The smallest clip with tubes in it, and a comparison of two results."""

import torch

from torchtubes.demo.scene import make_scene


def clip(length=10, seed=0, width=128, pan=1.2):
    return make_scene(length=3 * length, width=width, height=72, seed=seed, pan=(pan, 0)).frames[:length]


def assert_same_tubes(first, second, pixels=0.0):
    assert first.keep.any()
    assert torch.equal(first.visible.cpu(), second.visible.cpu())
    torch.testing.assert_close(first.boxes.cpu(), second.boxes.cpu(), atol=pixels, rtol=0)
    torch.testing.assert_close(first.scores.cpu(), second.scores.cpu(), atol=pixels / 20, rtol=0)
