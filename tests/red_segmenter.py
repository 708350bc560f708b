"""A segmenter that outlines what is red, and a clip of red rings for it."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from made_results import HEIGHT, WIDTH, make_tubes, tube, walker
from PIL import Image

from torchtubes.io.video import open_video
from torchtubes.masks.masker import Masker
from torchtubes.segmentation.sam import Masks

LENGTH = 3


class RedSegmenter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.images = 0

    def forward(self, images, prompts):
        self.images += len(images)
        logits = F.avg_pool2d(images[:, :1].float() - 128, 4) / 20
        logits = logits[:, None].expand(-1, prompts.shape[1], 3, -1, -1)
        return Masks(logits, logits.new_ones(logits.shape[:3]))


def use_red_segmenter(monkeypatch):
    monkeypatch.setattr(Masker, "_network", segmenter := RedSegmenter())
    return segmenter


def ring(frame, lane):
    """It fills the box of ``walker``, and has a hole."""
    x1, y1, x2, y2 = walker(frame, lane)
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    radius = np.hypot((2 * x - x1 - x2) / (x2 - x1), (2 * y - y1 - y2) / (y2 - y1))
    return (radius < 1) & (radius > 0.4)


def write_rings(root, *others, name="a", blue=0):
    """A result with a tube on each of two rings, and any ``others``. Returns the results folder."""
    (folder := root / "videos" / name).mkdir(parents=True, exist_ok=True)
    for frame in range(LENGTH):
        pixels = np.full((HEIGHT, WIDTH, 3), (0, 20 * frame, blue), np.uint8)
        pixels[ring(frame, 0) | ring(frame, 1), 0] = 255
        Image.fromarray(pixels).save(folder / f"{frame}.png")
    frames, video = range(LENGTH), replace(open_video(folder).info, frames=LENGTH)
    tubes = make_tubes(tube(frames), tube(frames, lane=1), *others, frames=frames, video=video)
    tubes.save(root / "results" / f"{name}.tubes.json")
    return root / "results"


def overlap(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return (first & second).sum() / (first | second).sum()
