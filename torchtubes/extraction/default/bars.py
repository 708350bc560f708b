"""Black bars: they hide the picture's true border, which the camera model and the motion boundaries rely on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion import FLOW_STRIDE
from torchtubes.streaming.window import Window

_BLACK = 32  # no brighter than this, allowing for limited range and compression
_INSET = 4  # pixels beside a bar whose flow the bar disturbs


def without_bars(window: Window) -> tuple[Window, Tensor, Tensor]:
    """Stretches the picture between the bars to the window's size.

    Returns:
        The window, and the scale and offset (Tensor[4] each) that take its boxes back to the original.
    """
    height, width = window.frames.shape[-2:]
    lit = window.frames.amax(1) > _BLACK
    ever = lit.any(0)
    counts = torch.cat([ever.any(0), ever.any(1), lit.sum((1, 2)).amax()[None]]).tolist()
    (left, right), (top, bottom) = _between_bars(counts[:width]), _between_bars(counts[width:-1])
    if counts[-1] < (right - left) * (bottom - top) / 2:  # a dark scene, not a framed one
        left, top, right, bottom = 0, 0, width, height
    scale = window.forward.new_tensor([(right - left) / width, (bottom - top) / height] * 2)
    offset = window.forward.new_tensor([left, top] * 2)
    if (right - left, bottom - top) == (width, height):
        return window, scale, offset

    def stretch(images: Tensor, stride: int) -> Tensor:
        picture = images[..., top // stride : bottom // stride, left // stride : right // stride]
        return F.interpolate(picture.float(), images.shape[-2:], mode="bilinear")

    forward, backward = (stretch(flow, FLOW_STRIDE) / scale[:2, None, None] for flow in window[1:])
    frames = torch.cat([stretch(part, 1).round().byte() for part in window.frames.split(16)])
    return Window(frames, forward, backward), scale, offset


def _between_bars(lit: list[int]) -> tuple[int, int]:
    """The span inside two dark margins of about equal size, or all of it."""
    if not any(lit):
        return 0, len(lit)
    before, after = lit.index(1), lit[::-1].index(1)
    margin = (max(before, after) + _INSET) // FLOW_STRIDE * FLOW_STRIDE
    if min(before, after) < 2 or abs(before - after) > _INSET or margin > 0.4 * len(lit):
        return 0, len(lit)
    return margin, len(lit) - margin
