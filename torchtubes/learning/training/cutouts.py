"""Lifting objects out of a view, by a segmenter's masks. Without those, tokens and colours give the outline."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum
from torch import Tensor

from torchtubes.appearance.dino import PATCH
from torchtubes.learning.model.network import apply_probe
from torchtubes.learning.training.views import Picture
from torchtubes.ops.boxes import area
from torchtubes.ops.images import box_blur, max_blur

_MIN_SIZE = 32  # pixels. A smaller object has too few tokens for an outline
_MIN_SEGMENTED_SIZE = 20
_BORDER = 2  # pixels. A box so near the view's edge may hold only a part
_MIN_FILL = 0.3  # of its box. An outline that holds less has failed, or the box is wrong
_NEAR_PATCHES, _FAR_WEIGHT = 2, 0.02  # the background that matters is beside the box
_LEAST_WEIGHT = 0.02  # of a patch that the probe puts on the other side
_EDGE, _SHARPNESS = 0.55, 6.0  # on the way from the background's tokens to the object's, and log-odds for the whole way
_COLOUR_BINS = 12  # of each channel
_MAX_COLOUR_ODDS = 3.0


class Cutout(NamedTuple):
    pixels: Tensor  # uint8 [3, h, w]
    mask: Tensor  # [1, h, w], in 0..1
    trust: float


def cutouts_of(picture: Picture, tokens: Tensor, probe: Tensor) -> Iterator[Cutout]:
    """Takes the picture's ``tokens`` (Tensor[C, h, w]), and the linear ``probe`` for objects."""
    boxes, side = picture.labels.boxes, picture.pixels.shape[1]
    smallest = _MIN_SIZE if picture.masks is None else _MIN_SEGMENTED_SIZE
    usable = (area(boxes) >= smallest**2) & ((boxes >= _BORDER) & (boxes <= side - _BORDER)).all(1)
    for row in usable.nonzero()[:, 0].tolist():
        (left, top, right, bottom), trust = boxes[row].round().long().tolist(), float(picture.labels.trust[row])
        rows, columns = slice(top, bottom), slice(left, right)
        if picture.masks is None:
            inside = torch.zeros(1, 1, side, side)
            inside[..., rows, columns] = 1
            mask = _mask(picture.pixels, tokens[None], probe, inside)[0, :, rows, columns]
        else:
            mask = F.interpolate(picture.masks[row, None, None], side, mode="bilinear")[0, :, rows, columns]
        if mask.mean() > (_MIN_FILL if picture.masks is None else 0):
            yield Cutout(picture.pixels[:, rows, columns].clone(), mask.clone(), trust)


def _mask(pixels: Tensor, tokens: Tensor, probe: Tensor, inside: Tensor) -> Tensor:
    """How surely each pixel shows the object of the box that is 1 in ``inside`` (Tensor[1, 1, S, S])."""
    cover, scores = F.avg_pool2d(inside, PATCH), apply_probe(tokens, probe)
    near = max_blur(cover, _NEAR_PATCHES)
    weights = torch.cat([cover, (1 - cover) * (near + _FAR_WEIGHT)]) * torch.cat([scores, -scores]).clamp(_LEAST_WEIGHT)
    own, background = einsum(weights / weights.sum((2, 3), keepdim=True), tokens, "side n h w, n c h w -> side c")
    direction = (own - background) / (own - background).square().sum().clamp(min=1e-6)
    way = apply_probe(tokens, torch.cat([direction, -(direction @ background)[None]]))
    odds = _SHARPNESS * (F.interpolate(way, inside.shape[2:], mode="bicubic") - _EDGE)

    red, green, blue = pixels.long() * _COLOUR_BINS // 256
    bins, likely = (red * _COLOUR_BINS + green) * _COLOUR_BINS + blue, odds.sigmoid()
    on_object, beside = (
        1 + bins.flatten().bincount(weights.flatten(), _COLOUR_BINS**3)
        for weights in (likely * inside, (1 - likely) * F.interpolate(near, inside.shape[2:]))
    )
    odds = odds + (on_object / beside).log().clamp(-_MAX_COLOUR_ODDS, _MAX_COLOUR_ODDS)[bins]
    return (2 * box_blur(odds, 1)).sigmoid()
