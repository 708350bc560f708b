"""The features that find look-alikes: HOG of grey windows that are resized to 40×40 pixels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_iou

from torchtubes.discovery.patches import boxes_at, crop, extent_of, resize
from torchtubes.ops.boxes import sides
from torchtubes.ops.hog import hog_blocks, hog_cells
from torchtubes.ops.trees import ScoreGrid

SIDE = 40
CELL = 8
STRIDE = 2  # pixels of a patch, from one window to the next
STEPS = CELL // STRIDE


def patches(grey: Tensor, boxes: Tensor) -> Tensor:
    """The windows ``boxes`` of ``grey`` (Tensor[1, H, W]), as Tensor[N, 1, 40, 40]."""
    return crop(grey, boxes, (SIDE, SIDE), oversample=4)


def describe(grey: Tensor, boxes: Tensor) -> Tensor:
    """φ of each box, as Tensor[N, 576]."""
    return hog_blocks(hog_cells(patches(grey, boxes), CELL)).flatten(1)


def stretch(grey: Tensor, size: tuple[float, float]) -> Tensor:
    """The frame, as Tensor[1, 1, h, w], at the scale where a window of ``size`` (width, height) is 40×40."""
    height, width = grey.shape[-2:]
    return resize(grey[None], (max(SIDE, round(height * SIDE / size[1])), max(SIDE, round(width * SIDE / size[0]))))


def slide(grey: Tensor, size: tuple[float, float], weights: Tensor) -> ScoreGrid:
    """w·φ for every window of ``size`` in the frame, at the windows' centres."""
    image = stretch(grey, size)
    rows, columns = ((side - SIDE) // STRIDE + 1 for side in image.shape[-2:])
    # Cells at every step are sums of finer cells, and each phase of them is an ordinary HOG map.
    fine = hog_cells(image, STRIDE)[0]
    fine = F.pad(fine, (0, -(fine.shape[2] + 1) % STEPS, 0, -(fine.shape[1] + 1) % STEPS))
    phases = F.pixel_unshuffle(F.avg_pool2d(fine, STEPS, 1)[:, None], STEPS).transpose(0, 1)
    scores = F.conv2d(hog_blocks(phases), weights.view(1, -1, 4, 4)).transpose(0, 1)
    scores = F.pixel_shuffle(scores, STEPS)[0, 0, :rows, :columns]
    xs = (torch.arange(columns, device=grey.device) * STRIDE + SIDE / 2) * (grey.shape[-1] / image.shape[-1])
    ys = (torch.arange(rows, device=grey.device) * STRIDE + SIDE / 2) * (grey.shape[-2] / image.shape[-2])
    return ScoreGrid(scores, xs, ys)


def grid_boxes(grid: ScoreGrid, size: Tensor) -> Tensor:
    """The box of ``size`` at each point of ``grid``, as Tensor[H * W, 4]."""
    return boxes_at(grid.point(torch.arange(grid.scores.numel(), device=size.device)), size)


def random_windows(
    grey: Tensor,
    box: Tensor,
    count: int,
    max_iou: float,
    generator: torch.Generator,
    scales: tuple[float, ...] = (1.0,),
) -> Tensor:
    """``count`` windows, ``scales`` times the size of ``box``, that overlap it little. A quarter lie near it."""
    draws = torch.rand(16 * count, 2, generator=generator, device="cpu").to(box.device)
    size, near = sides(box), torch.arange(len(draws), device=box.device)[:, None] % 4 == 0
    places = torch.where(near, box[:2] + size * (3 * draws - 1), draws * extent_of(grey))
    windows = boxes_at(places, size * box.new_tensor(scales).repeat(len(draws))[: len(draws), None])
    overlaps = box_iou(windows, box[None])[:, 0] > max_iou
    return windows[overlaps.int().argsort(stable=True)[:count]]


def shifted_windows(box: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """``count`` copies of ``box``, each moved 1 to 4 pixels."""
    lengths, turns = torch.rand(2, count, generator=generator, device="cpu").to(box.device)
    shifts = torch.view_as_real(torch.polar(1 + 3 * lengths, 2 * math.pi * turns))
    return box + shifts.repeat(1, 2)
