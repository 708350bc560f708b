"""Padding and bilinear sampling that keep PyTorch's own CPU kernels when compiled.

Inductor rewrites both as index arithmetic, which on a CPU stops the whole fused loop from being vectorised.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def _pad_edges(images: Tensor, margin: int) -> Tensor:
    return F.pad(images, (margin,) * 4, mode="replicate")


def _grid_sample(images: Tensor, grid: Tensor, outside: str) -> Tensor:
    return F.grid_sample(images, grid, padding_mode=outside, align_corners=False)


@torch.library.custom_op("torchtubes::pad_edges", mutates_args=())
def _opaque_pad(images: Tensor, margin: int) -> Tensor:
    return _pad_edges(images, margin).contiguous()


@torch.library.custom_op("torchtubes::grid_sample", mutates_args=())
def _opaque_sample(images: Tensor, grid: Tensor, outside: str) -> Tensor:
    return _grid_sample(images, grid, outside).contiguous()


_opaque_pad.register_fake(lambda *inputs: _pad_edges(*inputs).contiguous())
_opaque_sample.register_fake(lambda images, grid, outside: images.new_empty(*images.shape[:2], *grid.shape[1:3]))


def pad_edges(images: Tensor, margin: int) -> Tensor:
    """Repeats the edge pixels ``margin`` times on every side."""
    return (_opaque_pad if torch.compiler.is_compiling() and images.is_cpu else _pad_edges)(images, margin)


def grid_sample(images: Tensor, grid: Tensor, outside: str) -> Tensor:
    return (_opaque_sample if torch.compiler.is_compiling() and images.is_cpu else _grid_sample)(images, grid, outside)
