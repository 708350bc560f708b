"""The empty scene, from aligned frames, and how far a frame differs from it. Images are RGB in 0..1."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange, reduce
from torch import Tensor

from torchtubes.ops.components import mask_components
from torchtubes.ops.images import box_blur, closing, colour_axes, gradients, halve, length, max_blur, middle
from torchtubes.runtime.hot import map_chunks

_BLACK_LEVEL = 0.05  # added before ratios are taken, so that noise in the dark is no change of light
_LIGHT_TOLERANCES = (0.15, 0.08, 0.05)  # of log gain; narrowing slowly keeps objects out of the fit
_LIGHT_ROUGHNESS = 0.02  # light is smooth, so a log gain that differs this much from its neighbours' is not light
_STEADY_LIGHT = 0.04  # the spread of the light's level, below which nothing is learnt from it
_MAX_RESPONSE = 1.5  # times a pixel's brightness; more would explain away an object that arrives as the light changes
_RESPONSE_TOLERANCES = (0.4, 0.2, 0.1)
_SPARSE = 4  # pixels between the samples of a median
_MIN_DIFFERENCE = 0.012  # three grey levels
_MISALIGNMENT = 0.15  # pixels
_NOISE = 0.004  # one grey level
_DISTINCT = 0.05  # colours this far apart show different things
_AGREEING_SAMPLES = 5
_GHOST_MARGIN = 0.3  # how much more of an outline the background must hold than the frames, as a share of it
_REVEALED_SHARE = 1 / 6  # of the samples, at least, are taken to show the background
_SPREAD_CLIP = 3.0  # samples further off than this many spreads show an object


class Background(NamedTuple):
    image: Tensor  # [1, 3, H, W]
    spread: Tensor  # [1, 3, H, W]: how much each of `colour_axes` varies while nothing passes
    response: Tensor  # [1, 3, H, W]: how the relit scene changes with the light's level, as when the sun comes out


def estimate_background(samples: Tensor, earlier: Tensor | None = None, chunk: int | None = None) -> Background:
    """Finds the scene behind the objects in ``samples`` (Tensor[S, 3, H, W]), which are in order of time.

    Args:
        earlier (Tensor[1, 3, H, W]): the scene before the samples. It may show what a resting object hides in all.
        chunk: how many samples to work on at once, by default all. It changes no result.
    """
    chunk = chunk or len(samples)
    median = _median(samples[:: max(1, len(samples) // 8)])
    samples, levels = map_chunks(partial(relight, reference=median), chunk, samples)
    response = _light_response(samples, levels, median, chunk)
    samples = map_chunks(lambda part, level: part - level * response, chunk, samples, levels)
    image = _stillest(samples, chunk)
    # The middle of three samples keeps what rests, and drops what passes.
    moments = middle(samples[:-2:3], samples[1:-1:3], samples[2::3]) if len(samples) > 8 else samples
    for moment in moments.split(1):
        image = _without_ghosts(image, moment)
    image, spread = _average_inliers(samples, image, chunk)
    if earlier is not None:
        image = _without_ghosts(image, relight(earlier, image)[0])
    return Background(image, spread, response)


def relight(images: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Brings ``images`` to the light of ``reference``, by a gain that varies smoothly and ignores objects.

    Returns:
        The images, and the logarithm of how much brighter they were (Tensor[B, 1, 1, 1]).
    """
    small, small_reference = (_cells(part) + _BLACK_LEVEL for part in (images, reference))
    ratios = (small.clamp(min=_NOISE) / small_reference.clamp(min=_NOISE)).log()
    sparse = ratios[..., ::2, ::2].flatten(2).sort().values
    overall = sparse[:, :, sparse.shape[2] // 2, None, None]
    ratios = ratios - overall
    smoothness = _agreement(ratios - box_blur(ratios, 1), _LIGHT_ROUGHNESS)
    local = torch.zeros_like(ratios)
    for tolerance in _LIGHT_TOLERANCES:
        weights = smoothness * _agreement(ratios - local, tolerance)
        sums = box_blur(box_blur(F.avg_pool2d(torch.cat([weights * ratios, weights], 1), 4, ceil_mode=True), 2), 1)
        local = F.interpolate(sums[:, :3] / (sums[:, 3:] + 0.01), ratios.shape[2:], mode="bilinear")
    dimming = F.interpolate((-overall - local).exp(), images.shape[2:], mode="bilinear")
    return (images + _BLACK_LEVEL) * dimming - _BLACK_LEVEL, overall.mean(1, keepdim=True)


def _light_response(samples: Tensor, levels: Tensor, median: Tensor, chunk: int) -> Tensor:
    """The slope of a robust line through each pixel's colours, against the samples' ``levels`` of light."""
    slope = torch.zeros_like(median)
    if levels.std() < _STEADY_LIGHT:
        return slope
    fitted, limit = median, _MAX_RESPONSE * (median + _BLACK_LEVEL)
    # An object may cover a spot in most samples of one light, and would then pass for that light's effect.
    still = F.interpolate(_agreement(_activity(samples, chunk), _DISTINCT / 2), samples.shape[2:])
    for tolerance in _RESPONSE_TOLERANCES:
        weights = still * _agreement(samples - fitted, tolerance)
        weights /= weights.sum(0)
        offsets = levels - (weights * levels).sum(0)
        slope = (weights * offsets * samples).sum(0) / ((weights * offsets.square()).sum(0) + _STEADY_LIGHT**2)
        slope = slope.clamp(-limit, limit)
        fitted = (weights * samples).sum(0) + offsets * slope
    return slope


def _cells(images: Tensor) -> Tensor:
    """Means of 4×4 pixels, which share their light and choose their samples together."""
    return halve(halve(images))


def _agreement(errors: Tensor, tolerance: float) -> Tensor:
    return 1 / (1 + (length(errors) / tolerance).square()).square()


def _median(samples: Tensor) -> Tensor:
    return rearrange(samples, "s c h w -> 1 c h w s").contiguous().sort().values[..., (len(samples) - 1) // 2]


def _activity(samples: Tensor, chunk: int) -> Tensor:
    """How much each cell differs from the sample before or after, whichever is less, as Tensor[S, 1, h, w]."""
    steps = map_chunks(_change, chunk, samples[:-1], samples[1:])
    return torch.minimum(torch.cat([steps, steps[-1:]]), torch.cat([steps[:1], steps]))


def _change(now: Tensor, then: Tensor) -> Tensor:
    return box_blur(_cells(length(colour_axes(then - now))), 1)


def _stillest(samples: Tensor, chunk: int) -> Tensor:
    """In each cell, the look that most of the still samples share. A plain median keeps objects that linger."""
    activity = _activity(samples, chunk)[:, 0]
    cells = colour_axes(map_chunks(_cells, chunk, samples))
    others = cells.transpose(0, 1).contiguous()
    distances = map_chunks(lambda own: box_blur(length(others - own[:, :, None])[:, 0], 1), chunk, cells)
    typical = (distances.clamp(max=_DISTINCT) / (activity + _NOISE).square()).sum(1).argmin(0)  # of [S, S, h, w]
    from_typical = distances.gather(0, typical.expand(1, len(samples), -1, -1))
    nearest = from_typical.argsort(dim=1, stable=True)[:, :_AGREEING_SAMPLES]
    chosen = F.interpolate(nearest.transpose(0, 1).float(), samples.shape[2:]).long()
    return _median(samples.gather(0, chosen.expand(-1, 3, -1, -1)))


def edge_energy(images: Tensor) -> Tensor:
    dx, dy = gradients(images)
    return (dx.square() + dy.square()).sum(1, keepdim=True)


def least_difference(brightness: Tensor, contrast: Tensor) -> Tensor:
    """By how much each pixel of a scene free of noise must change to show an object of that ``contrast``."""
    return contrast.clamp(min=_MIN_DIFFERENCE) + _MISALIGNMENT * edge_energy(brightness).sqrt()


def _without_ghosts(image: Tensor, other: Tensor) -> Tensor:
    """Takes from ``other`` each region whose outline is in ``image`` alone: there ``image`` holds an object."""
    differs = closing((box_blur(length(colour_axes(other - image)), 1) > _DISTINCT).float(), 2)
    regions = max_blur(differs, 1)
    outline = regions + max_blur(-differs, 2)
    edges = edge_energy(other - image)
    votes = torch.cat([edge_energy(image) - edge_energy(other), edges], 1) * outline / (edges.sqrt() + _DISTINCT / 2)
    labels = mask_components(regions[0, 0] > 0).flatten() + 1
    whole_votes = (votes[0].flatten(1) / _NOISE**2).long()  # whole numbers add up alike on any device
    sums = torch.zeros_like(whole_votes).scatter_add(1, labels.expand(2, -1), whole_votes) * _NOISE**2
    ghost = (sums[0] > _GHOST_MARGIN * (sums[1] + 1))[labels].view_as(regions)
    return image.lerp(other, box_blur(max_blur(ghost.float(), 1), 1))


def _average_inliers(samples: Tensor, image: Tensor, chunk: int) -> tuple[Tensor, Tensor]:
    """Grows the spread from the closest samples outwards. Leaves and ripples widen it; objects lie too far off."""
    errors = map_chunks(lambda part: length(box_blur(halve(colour_axes(part - image).abs()), 1)), chunk, samples)
    level = errors.sort(0).values[max(0, int(_REVEALED_SHARE * len(samples)) - 1)]
    for _ in range(2):
        inliers = errors <= _SPREAD_CLIP * level + _NOISE
        weights = inliers / inliers.sum(0)
        level = (weights * errors).sum(0)
    weights = F.interpolate(weights, samples.shape[2:])
    image = reduce(weights * samples, "s c h w -> 1 c h w", "sum")
    squares = map_chunks(lambda part, weight: weight * colour_axes(part - image).square(), chunk, samples, weights)
    spread = box_blur(reduce(squares, "s c h w -> 1 c h w", "sum"), 1).sqrt()
    usual = spread[..., ::_SPARSE, ::_SPARSE].flatten(2).sort().values
    return image, torch.maximum(spread, usual[:, :, usual.shape[2] // 2, None, None])
