"""Box features that need no weights."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchtubes.appearance.pooling import CONTEXT, pool_boxes
from torchtubes.ops.boxes import enlarge
from torchtubes.ops.hog import hog_cells
from torchtubes.ops.images import box_blur, length
from torchtubes.runtime.hot import hot

_CELL = 8


class HogColourFeatures(nn.Module):
    """A 4×4 grid of gradient and colour histograms over each box and its context: 576 values."""

    def forward(self, frames: Tensor, boxes: Tensor) -> Tensor:
        """Maps uint8 Tensor[B, 3, H, W] and boxes (Tensor[B, N, 4]) to Tensor[B, N, 576]."""
        return pool_boxes(self._maps(frames), enlarge(boxes, CONTEXT), 1 / _CELL, 4)

    @hot
    def _maps(self, frames: Tensor) -> Tensor:
        images = F.avg_pool2d(frames / 255, 2)
        cells = hog_cells(images, _CELL // 2)
        gradients = cells / (box_blur(length(cells), 1) + 0.01)
        levels = torch.linspace(0, 1, 3, device=frames.device)[:, None, None]
        red, green, blue = (1 - 2 * (F.avg_pool2d(images, 2)[:, :, None] - levels).abs()).clamp(min=0).unbind(1)
        colours = (red[:, :, None, None] * green[:, None, :, None] * blue[:, None, None]).flatten(1, 3)
        return torch.cat([gradients, F.avg_pool2d(colours, _CELL // 4).sqrt()], 1)
