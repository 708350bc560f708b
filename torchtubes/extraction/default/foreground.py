"""From coarse motion saliency to a sharp foreground map, by what this window's own pixels say of its objects."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.recipe import Recipe
from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import camera_flow
from torchtubes.ops.images import box_blur, length, max_blur, warp
from torchtubes.ops.kernels import pad_edges
from torchtubes.runtime.hot import hot, map_chunks

_COLOUR_BINS = (16, 24, 24)
_CHANGE_BINS = 12  # the last is for pixels whose background no other frame shows
_OTHER_FRAMES = (-40, -16, -6, 6, 16, 40)


class Foreground(NamedTuple):
    probability: Tensor  # [T, 1, H/2, W/2]: that a pixel belongs to a moving object
    solid: Tensor  # the same less shadows and blur, which leaves holes in objects but opens the gaps between them


def find_foreground(colours: Tensor, saliency: Tensor, poses: Tensor, chunk: int, recipe: Recipe) -> Foreground:
    """Sharpens the saliency, by using it as noisy labels for two histogram classifiers.

    One looks at colour, the other at the change from the same spot of the scene in other frames. A cue that says
    nothing in this window thereby gets no say.
    """
    saliency = F.interpolate(saliency, scale_factor=2.0, mode="bilinear")
    labels = map_chunks(_label_weights, chunk, saliency)
    evidence, contrast = torch.zeros_like(saliency), saliency.new_ones(())
    if recipe.colour_model:
        evidence += _log_ratio(map_chunks(_colour_bins, chunk, colours), labels, _COLOUR_BINS)
    if recipe.background_model:
        bins, contrast = _background_change(colours, saliency, poses, chunk)
        evidence += _log_ratio(bins, labels, (1, 1, _CHANGE_BINS)) * (bins < _CHANGE_BINS - 1)
    probability = map_chunks(_combine, chunk, saliency, evidence, colours)
    return Foreground(probability, probability * contrast)


@hot
def _label_weights(saliency: Tensor) -> Tensor:
    """Each pixel's weight as object and as background, in whole numbers so that sums are exact on any device."""
    label = (2 * saliency - 0.5).clamp(0, 1)
    nearby = box_blur(box_blur(F.avg_pool2d(label, 4), 4), 4)  # the background that matters is beside the objects
    weight = 1024 * (F.interpolate(nearby, scale_factor=4.0) + 0.05)
    return (weight * torch.cat([label, 1 - label], 1)).round().int()


@hot
def _colour_bins(colours: Tensor) -> Tensor:
    shares = torch.cat([colours[:, :1].sqrt(), (2.5 * colours[:, 1:]).tanh() / 2 + 0.5], 1).clamp(max=0.999)
    light, red, blue = ((share * count).int() for share, count in zip(shares.split(1, 1), _COLOUR_BINS, strict=True))
    return (light * _COLOUR_BINS[1] + red) * _COLOUR_BINS[2] + blue


def _log_ratio(bins: Tensor, labels: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """How much likelier each pixel's bin is among objects than in the background."""
    index = bins[..., ::2, ::2].flatten().long().expand(2, -1)
    weights = labels[..., ::2, ::2].transpose(0, 1).flatten(1).long()
    counts = weights.new_zeros(2, shape[0] * shape[1] * shape[2]).scatter_add(1, index, weights).float()
    counts = counts.view(2, *shape)
    if shape[0] > 1:
        for dim in (1, 2, 3):
            padded = F.pad(counts, (0, 0) * (3 - dim) + (1, 1))
            counts = counts + 0.2 * (padded.narrow(dim, 0, shape[dim - 1]) + padded.narrow(dim, 2, shape[dim - 1]))
    shares = counts.flatten(1) / counts.sum((1, 2, 3))[:, None].clamp(min=1) + 1e-5
    return (shares[0] / shares[1]).log().clamp(-4, 4)[bins]


def _background_change(colours: Tensor, saliency: Tensor, poses: Tensor, chunk: int) -> tuple[Tensor, Tensor]:
    """Each pixel's least colour distance from the same spot in other frames, among those where nothing moves there.

    Returns:
        The distance's bin, and its share of the largest distance nearby.
    """
    frames = torch.arange(len(colours), device=colours.device)
    views = torch.cat([colours - colours.mean((2, 3), keepdim=True), saliency < 0.2], 1)
    inverses = torch.linalg.inv_ex(poses).inverse

    def change(rows: Tensor) -> tuple[Tensor, Tensor]:
        here, least = views[rows], torch.full_like(saliency[rows], torch.inf)
        for offset in _OTHER_FRAMES:
            others = (rows + offset).clamp(0, len(frames) - 1)
            homographies = (poses[others] @ inverses[rows]).float().nan_to_num(0, 0, 0)
            least = _closer(least, here, views[others], homographies, (others - rows).abs() > 2)
        return _describe_change(least)

    return map_chunks(change, chunk, frames)


@hot
def _describe_change(distance: Tensor) -> tuple[Tensor, Tensor]:
    unknown = distance.isinf()
    distance = distance.masked_fill(unknown, 0)
    bins = (16 * distance.sqrt()).clamp(max=_CHANGE_BINS - 2).masked_fill(unknown, _CHANGE_BINS - 1).int()
    contrast = distance / max_blur(box_blur(distance, 1), 2).clamp(min=1e-3)
    return bins, contrast.clamp(max=1).masked_fill(unknown, 1)


@hot
def _closer(least: Tensor, here: Tensor, there: Tensor, homographies: Tensor, usable: Tensor) -> Tensor:
    seen = warp(there, camera_flow(homographies, here, FLOW_STRIDE) / FLOW_STRIDE, outside="zeros")
    distance = length(seen[:, :3] - here[:, :3])
    return torch.where((seen[:, 3:] > 0.99) & usable[:, None, None, None], torch.minimum(least, distance), least)


@hot
def _combine(saliency: Tensor, evidence: Tensor, colours: Tensor) -> Tensor:
    """Adds the cues' log-odds to the motion's, then averages among neighbours of like colour."""
    # The cues are not independent, so they count for less than in full, and alone they never make an object.
    # The plain inside of an object shows no motion, so beside motion the cues may make up for it.
    nearby = F.interpolate(box_blur(max_blur(F.avg_pool2d(saliency, 4), 3), 1), scale_factor=4.0, mode="bilinear")
    probability = (
        torch.maximum(0.02 + 0.88 * saliency, 0.2 * nearby).logit() + (0.7 * evidence).clamp(max=3)
    ).sigmoid()
    height, width = colours.shape[-2:]

    def neighbours(images: Tensor) -> list[Tensor]:
        padded = pad_edges(images, 3)
        corners = [(3 + dy, 3 + dx) for step in (-3, -1, 1, 3) for dy, dx in ((step, 0), (0, step))]
        return [padded[..., top : top + height, left : left + width] for top, left in corners]

    likeness = [(-((length(other - colours) / 0.06) ** 2)).clamp(min=-20).exp() for other in neighbours(colours)]
    total = 0.3 + torch.stack(likeness).sum(0)
    for _ in range(3):
        mixed = 0.3 * probability
        for weight, other in zip(likeness, neighbours(probability), strict=True):
            mixed.addcmul_(weight, other)
        probability = mixed / total
    return probability
