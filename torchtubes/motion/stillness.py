"""A cheap test of whether a frame shows anything new. It is more easily tripped than background subtraction is."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.motion.background import least_difference
from torchtubes.ops.images import colour_axes
from torchtubes.runtime.hot import hot_on_gpu

_NOISE_FACTOR = 2.0  # times the picture's mean difference, which is then its noise
_FLAT = 0.008  # two grey levels: a row or column that varies less is part of a bar


class Reference(NamedTuple):
    cells: Tensor  # [1, 3, h, w]: RGB in 0..1
    tolerance: Tensor  # [1, 1, h, w]


@hot_on_gpu
def reference_view(frame: Tensor, min_contrast: float) -> Reference:
    """What later frames are compared with, from uint8 Tensor[1, 3, H, W]."""
    cells = _cells(frame)
    brightness = cells.mean(1, keepdim=True)
    # Black bars would pass for contrast, and hide the faint objects of a grey scene.
    rows, columns = (brightness.amax(dim, keepdim=True) - brightness.amin(dim, keepdim=True) > _FLAT for dim in (3, 2))
    picture = brightness.masked_fill(~(rows & columns), torch.nan)
    contrast = (picture - picture.nanmean()).square().nanmean().nan_to_num().sqrt()
    return Reference(cells, least_difference(brightness, min_contrast * contrast))


@hot_on_gpu
def differs(frames: Tensor, reference: Reference) -> Tensor:
    """Whether any spot of each of ``frames`` (uint8 Tensor[B, 3, H, W]) is unlike the reference, as Tensor[B]."""
    cells = _cells(frames)
    exposure = cells.mean((2, 3), keepdim=True) / reference.cells.mean((2, 3), keepdim=True).clamp(min=_FLAT)
    change = colour_axes(cells.addcmul(exposure, reference.cells, value=-1)).square_().sum(1, keepdim=True).sqrt_()
    noise = torch.minimum(change, reference.tolerance).mean((2, 3), keepdim=True)
    return (change - reference.tolerance).amax((1, 2, 3)) > _NOISE_FACTOR * noise.flatten()


def _cells(frames: Tensor) -> Tensor:
    """Means of 4×4 pixels, which overlap so that a speck lies whole in one of them."""
    sums = frames.short()  # half the memory traffic of floats
    sums = sums[:, :, :-1:2] + sums[:, :, 1::2]
    sums = sums[:, :, 1:] + sums[:, :, :-1]
    sums = sums[..., 1:] + sums[..., :-1]
    return (sums[..., 2:] + sums[..., :-2])[..., ::2].float().div_(16 * 255)
