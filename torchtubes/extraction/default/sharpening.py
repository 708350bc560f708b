"""From coarse motion saliency to a sharp foreground map, by what this window's own pixels say of its objects."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import camera_flow
from torchtubes.ops.images import box_blur, length, max_blur, warp
from torchtubes.ops.kernels import pad_edges
from torchtubes.runtime.hot import hot, hot_on_gpu, map_chunks

_STRETCH = 64  # frames that share their classifiers
_COLOUR_BINS = (16, 24, 24)
_CHANGE_BINS = 12  # the last is for pixels whose background no other frame shows
_OTHER_FRAMES = (-40, -16, -6, 6, 16, 40)
_TOO_NEAR = 2  # frames, in which an object has not left its place
_STILL = 0.2  # saliency
_WEIGHT_UNIT = 1024
_FAR_WEIGHT = 0.05  # of a pixel with no object near it, against 1 inside one
_CHROMA_GAIN = 2.5
_CHANGE_GAIN = 16  # bins for each unit of the change's square root
_BIN_BLUR = 0.2  # of a colour bin's count, lent to each neighbour
_MAX_LOG_RATIO = 4.0
_CUE_WEIGHT, _MAX_CUES = 0.7, 3.0  # in log-odds
_LEAST_PRIOR, _MOST_PRIOR, _PRIOR_BESIDE_MOTION = 0.02, 0.9, 0.2
_LIKE_COLOUR = 0.06
_OWN_WEIGHT = 0.3  # of a pixel, against 1 for each neighbour of its colour
_SMOOTHING_ROUNDS = 3


def sharpen(colours: Tensor, saliency: Tensor, poses: Tensor, chunk: int) -> tuple[Tensor, Tensor]:
    """Uses the saliency as noisy labels for two histogram classifiers, and returns the probability and its solid part.

    One looks at colour, the other at the change from the same spot of the scene in other frames. A cue that says
    nothing in this stretch of the video thereby gets no say.
    """
    saliency = F.interpolate(saliency, scale_factor=2.0, mode="bilinear")
    changes, contrast = _background_change(colours, saliency, poses, chunk)
    parts = []
    stretches = (part.tensor_split(max(1, round(len(colours) / _STRETCH))) for part in (colours, saliency, changes))
    for colour, salient, change in zip(*stretches, strict=True):
        labels = map_chunks(_label_weights, chunk, salient)
        evidence = _log_ratio(map_chunks(_colour_bins, chunk, colour), labels, _COLOUR_BINS)
        evidence += _log_ratio(change, labels, (1, 1, _CHANGE_BINS)) * (change < _CHANGE_BINS - 1)
        parts.append(map_chunks(_combine, chunk, salient, evidence, colour))
    probability = torch.cat(parts)
    return probability, probability * contrast


@hot_on_gpu
def _label_weights(saliency: Tensor) -> Tensor:
    """Each pixel's weight as object and as background, in whole numbers so that sums are exact on any device."""
    label = (2 * saliency - 0.5).clamp(0, 1)
    nearby = box_blur(box_blur(F.avg_pool2d(label, 4), 4), 4)  # the background that matters is beside the objects
    weight = _WEIGHT_UNIT * (F.interpolate(nearby, scale_factor=4.0) + _FAR_WEIGHT)
    return (weight * torch.cat([label, 1 - label], 1)).round().int()


@hot_on_gpu
def _colour_bins(colours: Tensor) -> Tensor:
    shares = torch.cat([colours[:, :1].sqrt(), (_CHROMA_GAIN * colours[:, 1:]).tanh() / 2 + 0.5], 1).clamp(max=0.999)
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
            counts = counts + _BIN_BLUR * (
                padded.narrow(dim, 0, shape[dim - 1]) + padded.narrow(dim, 2, shape[dim - 1])
            )
    shares = counts.flatten(1) / counts.sum((1, 2, 3))[:, None].clamp(min=1) + 1e-5
    return (shares[0] / shares[1]).log().clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)[bins]


def _background_change(colours: Tensor, saliency: Tensor, poses: Tensor, chunk: int) -> tuple[Tensor, Tensor]:
    """Each pixel's least colour distance from the same spot in other frames, among those where nothing moves there.

    Returns:
        The distance's bin, and its share of the largest distance nearby.
    """
    frames = torch.arange(len(colours), device=colours.device)
    views = torch.cat([colours - colours.mean((2, 3), keepdim=True), saliency < _STILL], 1)
    inverses = torch.linalg.inv_ex(poses).inverse

    def change(rows: Tensor) -> tuple[Tensor, Tensor]:
        here, least = views[rows], torch.full_like(saliency[rows], torch.inf)
        for offset in _OTHER_FRAMES:
            others = (rows + offset).clamp(0, len(frames) - 1)
            homographies = (poses[others] @ inverses[rows]).float().nan_to_num(0, 0, 0)
            least = _closer(least, here, views[others], homographies, (others - rows).abs() > _TOO_NEAR)
        return _describe_change(least)

    return map_chunks(change, chunk, frames)


@hot_on_gpu
def _describe_change(distance: Tensor) -> tuple[Tensor, Tensor]:
    unknown = distance.isinf()
    distance = distance.masked_fill(unknown, 0)
    bins = (_CHANGE_GAIN * distance.sqrt()).clamp(max=_CHANGE_BINS - 2).masked_fill(unknown, _CHANGE_BINS - 1).int()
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
    prior = torch.maximum(_LEAST_PRIOR + (_MOST_PRIOR - _LEAST_PRIOR) * saliency, _PRIOR_BESIDE_MOTION * nearby)
    probability = (prior.logit() + (_CUE_WEIGHT * evidence).clamp(max=_MAX_CUES)).sigmoid()
    height, width = colours.shape[-2:]

    def neighbours(images: Tensor) -> list[Tensor]:
        padded = pad_edges(images, 3)
        corners = [(3 + dy, 3 + dx) for step in (-3, -1, 1, 3) for dy, dx in ((step, 0), (0, step))]
        return [padded[..., top : top + height, left : left + width] for top, left in corners]

    likeness = [
        (-((length(other - colours) / _LIKE_COLOUR) ** 2)).clamp(min=-20).exp() for other in neighbours(colours)
    ]
    total = _OWN_WEIGHT + torch.stack(likeness).sum(0)
    for _ in range(_SMOOTHING_ROUNDS):
        mixed = _OWN_WEIGHT * probability
        for weight, other in zip(likeness, neighbours(probability), strict=True):
            mixed.addcmul_(weight, other)
        probability = mixed / total
    return probability
