"""Histograms of oriented gradients (Dalal and Triggs, CVPR 2005)."""

import math

import torch
from torch import Tensor

from torchtubes.ops.kernels import pad_edges


def strongest_gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences (dx, dy), each Tensor[B, H, W], of the channel in which each pixel changes most."""
    padded = pad_edges(images, 1)
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    best_dx, best_dy = dx[:, 0], dy[:, 0]
    # On the CPU, argmax over so short an axis is several times slower than this.
    for channel in range(1, images.shape[1]):
        x, y = dx[:, channel], dy[:, channel]
        stronger = (x * x + y * y > best_dx * best_dx + best_dy * best_dy).to(images.dtype)
        best_dx, best_dy = best_dx.lerp(x, stronger), best_dy.lerp(y, stronger)
    return best_dx, best_dy


def hog_cells(images: Tensor, cell: int = 8, bins: int = 9) -> Tensor:
    """Each cell's mean gradient magnitude by unsigned orientation, as Tensor[B, bins, H // cell, W // cell].

    Bin ``i`` is centred on ``i * 180 / bins`` degrees, and a pixel is shared between its two nearest bins.

    Args:
        images (Tensor[B, C, H, W]): floating point, in any range.
    """
    count, rows, columns = images.shape[0], images.shape[2] // cell, images.shape[3] // cell
    dx, dy = (part[:, : rows * cell, : columns * cell] for part in strongest_gradients(images.float()))
    magnitude = (dx * dx + dy * dy).sqrt()
    position = torch.atan2(dy, dx) * (bins / math.pi) + bins  # 0..2·bins: folded to unsigned once summed
    lower = position.floor().clamp(0, 2 * bins - 1)
    upper_share = (position - lower) * magnitude

    # One histogram per row of cells. Double sums make the order of a GPU's atomic additions immaterial.
    starts = torch.arange(columns * cell, device=images.device) // cell * (2 * bins)
    slots = (lower.long() + starts).reshape(count, rows, cell * columns * cell)
    empty = magnitude.new_zeros(count, rows, columns * 2 * bins, dtype=torch.float64)
    below, above = (
        empty.scatter_add(2, slots, share.reshape(slots.shape).double()).float().view(count, rows, columns, 2, bins)
        for share in (magnitude - upper_share, upper_share)
    )
    signed = below + above.roll(1, -1)
    return ((signed[..., 0, :] + signed[..., 1, :]) / cell**2).permute(0, 3, 1, 2).contiguous()


def hog_blocks(cells: Tensor, *, epsilon: float = 1e-3) -> Tensor:
    """Normalises each 2×2 block of ``cells`` (Tensor[B, bins, h, w]) by L2, clipping at 0.2, and L2 again.

    Blocks much weaker than ``epsilon`` stay near zero, so that noise on flat areas is not taken for texture.
    The default suits images in 0..1.

    Returns:
        Tensor[B, 4 * bins, h - 1, w - 1]: the top left, top right, bottom left and bottom right cells.
    """
    blocks = torch.cat([cells[..., :-1, :-1], cells[..., :-1, 1:], cells[..., 1:, :-1], cells[..., 1:, 1:]], 1)
    energy = blocks.square().sum(1, keepdim=True)
    clipped = (blocks * (energy + epsilon**2).rsqrt()).clamp(max=0.2)
    # The second pass restores only the length that clipping took.
    length = energy / (energy + epsilon**2)
    return clipped * (length / clipped.square().sum(1, keepdim=True).clamp(min=1e-12)).sqrt()
