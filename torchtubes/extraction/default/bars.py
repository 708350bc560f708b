"""Margins that frame the picture: black bars, or a blurred copy of it.

They hide the true border, which the camera model relies on, and a blurred copy moves as the objects do.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.images import box_blur

_SAMPLES = 24
_BLURRED = 0.2  # of the picture's fine detail, at most, in a margin
_SEAM_STEP = 8  # grey levels
_SEAM_SHARE = 0.5  # of a seam's length must show that step
_SEAM_PEAK = 3.0  # times the share of the columns before it
_INSET = 3  # pixels beside a seam that it disturbs
_MAX_MARGIN = 0.4


def without_bars(frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Stretches the picture between equal margins to the frames' size.

    Returns:
        The frames, and the scale and offset (Tensor[4] each) that take their boxes back to the original.
    """
    height, width = frames.shape[2:]
    samples = frames[:: math.ceil(len(frames) / _SAMPLES)]
    left, top = torch.stack([_margin(samples), _margin(samples.mT.contiguous())]).tolist()
    scale = frames.new_tensor([1 - 2 * left / width, 1 - 2 * top / height] * 2, dtype=torch.float32)
    if left or top:
        parts = frames[..., top : height - top, left : width - left].split(16)
        frames = torch.cat(
            [F.interpolate(part.float(), (height, width), mode="bilinear").round().byte() for part in parts]
        )
    return frames, scale, scale.new_tensor([left, top] * 2)


def _margin(samples: Tensor) -> Tensor:
    """The width of the margins left and right, which lack detail and end in a straight seam; or zero."""
    red, green, blue = samples.split(1, 1)
    grey = red.short() + green + blue  # whole numbers take a fraction of the memory traffic
    # Measured along the columns, the seam itself is no detail.
    detail = box_blur(grey.diff(n=2, dim=2).abs().float(), 1).amax((0, 1, 2))
    plain = torch.maximum(detail, detail.flip(0)).cummax(0).values
    left, right = samples[..., :-2], samples[..., 2:]
    steps = (torch.maximum(left, right) - torch.minimum(left, right)).amax(1)
    seams = F.max_pool1d(F.pad((steps > _SEAM_STEP).float().mean((0, 1)), (1, 1))[None], 3, 1, 1)[0]
    seams = torch.minimum(seams, seams.flip(0))

    columns = torch.arange(_INSET, int(_MAX_MARGIN * len(detail)), device=samples.device)
    picture = detail[len(columns) + _INSET : -len(columns) - _INSET].mean()
    before = seams[(columns - 2 * _INSET).clamp(min=0)]
    is_seam = (seams[columns] > _SEAM_SHARE) & (seams[columns] > _SEAM_PEAK * before)
    return ((columns + 1) * (is_seam & (plain[columns - _INSET] < _BLURRED * picture))).amax()
