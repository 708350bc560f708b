"""Colour spaces. Each maps uint8 RGB (Tensor[B, 3, H, W]) to three planes that lie mostly between 0 and 1.

They are written out per element because kornia's go through a convolution or a matrix product, whose rounding depends
on the size of the batch, and one changed pixel changes the boxes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

# Shading changes lightness within an object, so it counts for less than colour.
_LIGHTNESS = 0.6
# Linear sRGB to XYZ, each row divided by the D65 white point.
_XYZ = ((0.43395, 0.37622, 0.18983), (0.21267, 0.71516, 0.07217), (0.01776, 0.10948, 0.87276))


def lab(images: Tensor) -> list[Tensor]:
    """CIE L*a*b*, over 100."""
    levels = torch.arange(256, dtype=torch.float32, device=images.device) / 255
    linear = torch.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    r, g, b = linear.index_select(0, images.flatten().int()).view(images.shape).unbind(1)
    xyz = (r * red + g * green + b * blue for red, green, blue in _XYZ)
    x, y, z = (torch.where(t > 0.008856, (t.clamp(min=0.008856).log() / 3).exp(), t * 7.787 + 4 / 29) for t in xyz)
    return [(y * 1.16 - 0.16) * _LIGHTNESS, (x - y) * 5 + 0.5, (y - z) * 2 + 0.5]


def hsv(images: Tensor) -> list[Tensor]:
    """Value, and hue and saturation as a point in a hexagon, so that red has no seam and black has no hue."""
    r, g, b = rgb(images)
    value = torch.maximum(torch.maximum(r, g), b)
    scale = 0.6 / (value + 0.1)
    return [value, (r - (g + b) / 2) * scale + 0.5, (g - b) * 0.866 * scale + 0.5]


def rgi(images: Tensor) -> list[Tensor]:
    """Intensity, and the shares of red and green in it. Grey, and nearly black, map to the middle."""
    r, g, b = rgb(images)
    total = r + g + b
    return [total * (_LIGHTNESS / 3), *((part + 0.02) / (total + 0.06) * 2 - 1 / 6 for part in (r, g))]


def rgb(images: Tensor) -> list[Tensor]:
    return list((images.float() / 255).unbind(1))


SPACES: dict[str, Callable[[Tensor], list[Tensor]]] = {"lab": lab, "hsv": hsv, "rgi": rgi, "rgb": rgb}
