"""Boxes from centres and sizes, and the patches under them."""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as transforms

from torchtubes.ops.boxes import iom
from torchtubes.ops.kernels import grid_sample
from torchtubes.tracking.duplicates import PART_OVERLAP


def boxes_at(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def lie_on(boxes: Tensor, others: Tensor) -> Tensor:
    """Whether each of ``boxes`` (Tensor[N, 4]) is another reading of one of ``others`` (Tensor[M, 4])."""
    return (iom(boxes[:, None], others) > PART_OVERLAP).any(1)


@lru_cache(maxsize=64)
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """``values`` as a float32 tensor that must not be changed. It is cached, as a copy to a GPU waits for it."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def extent_of(image: Tensor) -> Tensor:
    """The (width, height) of ``image`` (Tensor[..., H, W]), as float32 on its device."""
    return constant((image.shape[-1], image.shape[-2]), image.device)


def crop(image: Tensor, boxes: Tensor, size: tuple[int, int], oversample: int = 1) -> Tensor:
    """Resamples ``boxes`` (Tensor[N, 4]) of ``image`` (Tensor[C, H, W]) to Tensor[N, C, *size].

    The border is repeated beyond the image, where ``roi_align`` would draw a black edge for HOG to find.
    """

    def positions(axis: int, count: int) -> Tensor:
        shares = (torch.arange(count, device=boxes.device) + 0.5) / count
        return torch.lerp(boxes[:, axis, None], boxes[:, axis + 2, None], shares) * (2 / image.shape[-1 - axis]) - 1

    xs, ys = positions(0, size[1] * oversample), positions(1, size[0] * oversample)
    grid = torch.stack(torch.broadcast_tensors(xs[:, None], ys[:, :, None]), -1)
    patches = grid_sample(image.expand(len(boxes), -1, -1, -1), grid, "border")
    return F.avg_pool2d(patches, oversample) if oversample > 1 else patches


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """``images`` (Tensor[..., H, W], uint8 or float) at ``size``, antialiased."""
    return transforms.resize(images, list(size))
