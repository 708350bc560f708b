"""Changes of light that are not objects: soft patches, and the shadows that objects cast along the ground."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.components import vertical_runs
from torchtubes.ops.images import box_blur, closing, colour_axes, geodesic_distance, halve, length, max_blur
from torchtubes.runtime.hot import hot, map_chunks

_BLACK_LEVEL = 0.04
_SOFT_SLOPE = 0.15  # of the change, for each pixel: an outline that rises more slowly is a change of light
_SLOPE_NOISE = 0.005
_DARKNESS_STEP, _DARKNESS_BINS = 0.2, 12
_TINT_STEP, _TINT_BINS = 0.05, 9
_NO_SHADE = _DARKNESS_BINS * _TINT_BINS**2  # the bin of the changes that no shadow makes
_USUALLY_LOW = 0.15  # limbs and edges make this share of any colour low
_PRIOR_PIXELS = 20


@hot
def light_ratios(images: Tensor, backgrounds: Tensor) -> Tensor:
    """The logarithm of how much brighter and more tinted each pixel is than its background, at half size."""
    seen, expected = (halve(part).clamp(min=0) + _BLACK_LEVEL for part in (images, backgrounds))
    return colour_axes((seen / expected).log())


@hot
def sharply_outlined(ratios: Tensor) -> Tensor:
    """1 where every way in from the unchanged scene crosses a sharp edge, and 0 where one rises gently."""
    change = length(ratios)
    across = (length(ratios.diff(dim=3)) - _SOFT_SLOPE * change[..., 1:] - _SLOPE_NOISE).clamp(min=0)
    down = (length(ratios.diff(dim=2)) - _SOFT_SLOPE * change[:, :, 1:] - _SLOPE_NOISE).clamp(min=0)
    return (2 * geodesic_distance(change, across, down) / change.clamp(min=1e-4)).clamp(max=1)


@hot
def shade_bins(ratios: Tensor) -> Tensor:
    """Numbers each pixel's way of darkening. One light casts all its shadows in the same few bins."""
    darkness, tint = -ratios[:, :1], ratios[:, 1:]
    level = (darkness / _DARKNESS_STEP).clamp(0, _DARKNESS_BINS - 1).short()
    red, blue = (tint / _TINT_STEP + _TINT_BINS / 2).clamp(0, _TINT_BINS - 1).short().split(1, 1)
    could_be_shade = (darkness > 0) & (length(tint) < _TINT_STEP + 0.2 * darkness)
    return torch.where(could_be_shade, (level * _TINT_BINS + red) * _TINT_BINS + blue, _NO_SHADE)


def without_cast_shadows(probability: Tensor, bins: Tensor, low_share: float, chunk: int) -> Tensor:
    """Removes the low, dark parts of blobs, if that way of darkening is mostly found in low parts.

    A shadow lies along the ground beside what casts it. A dark animal's tail is low too, but shares its colour with
    the body, and so stays. A part is low if it has under ``low_share`` of its blob's height.
    """
    heights = map_chunks(_relative_heights, chunk, probability)
    shown = (heights.isfinite() & (bins < _NO_SHADE)).flatten().nonzero()[:, 0]
    low = (heights.flatten()[shown] < low_share).long()
    counts = low.new_zeros(2, _NO_SHADE + 1)
    counts.scatter_add_(1, bins.flatten()[shown].long().expand(2, -1), torch.stack([low, torch.ones_like(low)]))
    limits = counts[0] / (counts[1] + _PRIOR_PIXELS) - _USUALLY_LOW
    return map_chunks(partial(_remove, limits=limits, low_share=low_share), chunk, probability, heights, bins)


def _relative_heights(probability: Tensor) -> Tensor:
    runs, longest = vertical_runs(closing(halve(probability), 1, 0) > 0.5)
    return torch.where(runs > 0, runs / longest, torch.inf)


@hot
def _remove(probability: Tensor, heights: Tensor, bins: Tensor, limits: Tensor, low_share: float) -> Tensor:
    shade = (bins < _NO_SHADE) & heights.isfinite()
    sums = box_blur(torch.cat([shade * limits[bins.int()], shade], 1), 2)
    shadow = (shade & (heights * sums[:, 1:] < sums[:, :1])).float()
    # Its fringe goes with it, but nothing of a tall part.
    shadow = torch.maximum(shadow, max_blur(shadow, 1) * ~(heights.isfinite() & (heights > low_share)))
    return probability * (1 - F.interpolate(shadow, scale_factor=2.0))
