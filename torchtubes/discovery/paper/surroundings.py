"""The tracker's features: HOG of every window near a box, as Dalal and Triggs (CVPR 2005) compute it."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.discovery.paper.windows import CELL, STEPS, STRIDE
from torchtubes.discovery.patches import constant, crop
from torchtubes.ops.boxes import centres, sides
from torchtubes.ops.hog import hog_blocks, hog_cells

REACH = 12  # strides from the box, each way
_CELLS = 64  # in a window, whatever its size in the frame
_MIN_CELLS, _MAX_CELLS = 3, 24  # along a side
_TENT = tuple(weight / 32 for weight in (1, 3, 5, 7, 7, 5, 3, 1))  # shares each stride between its two nearest cells


def cells_for(width: float, height: float) -> tuple[int, int]:
    """The rows and columns of square cells in a window of this shape."""
    cell = math.sqrt(width * height / _CELLS)
    rows, columns = (min(_MAX_CELLS, max(_MIN_CELLS, round(side / cell))) for side in (height, width))
    return rows, columns


class Surroundings:
    """The n × n windows up to ``reach`` strides from each of K ``boxes`` of ``grey`` (Tensor[1, H, W]).

    Attributes:
        xs, ys (Tensor[K, n]): the windows' centres.
    """

    def __init__(self, grey: Tensor, boxes: Tensor, cells: tuple[int, int], reach: int = REACH) -> None:
        rows, columns = self.cells = cells
        pixel = sides(boxes) / constant((columns * CELL, rows * CELL), boxes.device)
        shifts = STRIDE * torch.arange(-reach, reach + 1, device=boxes.device)
        self.xs, self.ys = (centres(boxes)[..., None] + pixel[..., None] * shifts).unbind(1)

        margin = STRIDE * reach + CELL // 2
        regions = boxes + margin * torch.cat([-pixel, pixel], 1)
        patches = crop(grey, regions, (rows * CELL + 2 * margin, columns * CELL + 2 * margin))
        self.blocks = _blocks_at_every_stride(patches.sqrt())  # gamma compression
        # The rim of a box is mostly background, and a model that learns it stays behind with it.
        down, across = ((-torch.linspace(-1, 1, side - 1, device=boxes.device).square()).exp() for side in cells)
        self.emphasis = down[:, None] * across

    def scores(self, weights: Tensor) -> Tensor:
        """w·φ of each window under its box's ``weights`` (Tensor[K, D]), as Tensor[K, n, n]."""
        kernels = weights.view(len(weights), -1, *self.emphasis.shape) * self.emphasis
        return F.conv2d(self.blocks.flatten(0, 1), kernels, dilation=STEPS, groups=len(weights))

    def features(self, places: Tensor) -> Tensor:
        """φ (Tensor[K, D]) of one window for each box. ``places`` (Tensor[K]) index the flattened scores."""
        height, width = ((side - 2) * STEPS + 1 for side in self.cells)
        windows = self.blocks.unfold(2, height, 1).unfold(3, width, 1)[..., ::STEPS, ::STEPS]
        rows, count = torch.arange(len(places), device=places.device), self.xs.shape[1]
        return (windows[rows, :, places // count, places % count] * self.emphasis).flatten(1)

    def points(self) -> Tensor:
        """The (x, y) of every window's centre, as Tensor[K, n · n, 2]."""
        return torch.stack(torch.broadcast_tensors(self.xs[:, None], self.ys[..., None]), 3).flatten(1, 2)


def describe(grey: Tensor, boxes: Tensor, cells: tuple[int, int]) -> Tensor:
    """φ of each box, as Tensor[K, D]."""
    return Surroundings(grey, boxes, cells, reach=0).features(boxes.new_zeros(len(boxes), dtype=torch.int64))


def _blocks_at_every_stride(patches: Tensor) -> Tensor:
    fine = hog_cells(patches, STRIDE)
    tent, bins = constant(_TENT, patches.device), fine.shape[1]
    cells = F.conv2d(fine, (tent[:, None] * tent).expand(bins, 1, -1, -1), groups=bins)
    # Each phase of these cells is an ordinary HOG map.
    height, width = cells.shape[2:]
    padded = F.pad(cells, (0, -width % STEPS, 0, -height % STEPS))
    blocks = hog_blocks(rearrange(padded, "k c (h y) (w x) -> (k y x) c h w", y=STEPS, x=STEPS))
    blocks = rearrange(blocks, "(k y x) c h w -> k c (h y) (w x)", y=STEPS, x=STEPS)
    return blocks[..., : height - STEPS, : width - STEPS]
