"""Cell features: edge orientations, colours and foreground."""

import math
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.patches import boxes_at, crop
from torchtubes.ops.hog import hog_cells
from torchtubes.ops.images import box_blur, opponent_colours

CELL = 4
MARGIN = 1  # cells of context that a model sees around its object
_OBJECT_CELLS = 64


class Layout(NamedTuple):
    """How many cells an object covers, whatever its size in the frame."""

    rows: int
    columns: int

    @classmethod
    def for_size(cls, width: float, height: float) -> Self:
        cell = max(2.0, math.sqrt(width * height / _OBJECT_CELLS))
        rows, columns = (min(24, max(3, round(side / cell))) for side in (height, width))
        return cls(rows, columns)

    def cut(self, image: Tensor, centres: Tensor, sizes: Tensor, margin: int) -> Tensor:
        """Patches of ``image`` that hold the given objects and ``margin`` more cells on every side."""
        rows, columns = self.rows + 2 * margin, self.columns + 2 * margin
        return crop(image, self.regions(centres, sizes, margin), (rows * CELL, columns * CELL))

    def regions(self, centres: Tensor, sizes: Tensor, margin: int) -> Tensor:
        """The boxes that ``cut`` takes."""
        return boxes_at(centres, sizes + 2 * margin * self.cell_sizes(sizes))

    def cell_sizes(self, sizes: Tensor) -> Tensor:
        """The width and height in pixels of one cell of objects of ``sizes`` (Tensor[N, 2])."""
        return torch.stack([sizes[:, 0] / self.columns, sizes[:, 1] / self.rows], 1)


class Cells(NamedTuple):
    appearance: Tensor  # [N, 17, h, w]: 9 orientations, 4 shades and 4 hues
    foreground: Tensor  # [N, 1, h, w]


def describe(patches: Tensor) -> Cells:
    """The cells of ``patches`` (Tensor[N, 4, H, W]: red, green, blue and foreground)."""
    edges = hog_cells(patches[:, :3].mean(1, keepdim=True), CELL)
    edges = (edges * (box_blur(edges.square().sum(1, keepdim=True), 1) + 0.02**2).rsqrt()).clamp(max=0.6)
    cells = F.avg_pool2d(patches.unflatten(2, (-1, CELL)).mean(3), (1, CELL))  # twice as fast as one pooling
    brightness, chroma = opponent_colours(cells[:, :3] * 255).split([1, 2], 1)
    levels = torch.linspace(0, 1, 4, device=patches.device)[:, None, None]
    shades = (1 - 3 * (brightness - levels).abs()).clamp(min=0)
    hues = (2 * chroma / (brightness + 0.3)).tanh()
    colours = 0.5 * torch.cat([shades, hues.relu(), (-hues).relu()], 1)
    return Cells(torch.cat([edges, colours], 1), cells[:, 3:])
