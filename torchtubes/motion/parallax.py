"""Telling near scenery from moving objects.

When a camera travels, what is left of the flow after a homography points along lines through one epipole, for all
of the rigid scene. Near things also cross the picture faster than far ones, where a followed object is slower.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.images import length, pixel_grid
from torchtubes.runtime.hot import hot

_EPIPOLES = 400
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_CELL = 4
_FLOW_NOISE = 0.15  # pixels
_ANGLE_NOISE = 0.25  # radians
_CHANCE = 0.25  # the share of random residuals that the best epipole explains
_SOME_PARALLAX, _CLEAR_PARALLAX = 0.06, 0.12  # shares of the scene explained beyond chance


@hot
def scenery(residual: Tensor, flow: Tensor, weights: Tensor) -> Tensor:
    """How surely each pixel's ``residual`` (Tensor[B, 2, h, w]) is the parallax of something near, in 0..1.

    Args:
        flow (Tensor[B, 2, h, w]): the flow before the homography was taken out.
        weights (Tensor[B, 1, h, w]): each pixel's say in the epipole. Likely objects get none, or one that moves
            straight would explain itself.
    """
    half = max(flow.shape[2:]) / 2
    places = pixel_grid(flow) / half - 1
    epipoles = _half_sphere(flow.device)
    say = F.avg_pool2d(weights, _CELL).flatten(1)  # [B, cells]
    cells = F.avg_pool2d(residual * weights, _CELL).flatten(2) / say[:, None].clamp(min=1e-4)
    size = cells.norm(dim=1)
    votes = say * size.square() / (size.square() + _FLOW_NOISE**2) / say.sum(1, keepdim=True).clamp(min=1e-4)
    lines = _directions(epipoles, F.avg_pool2d(places, _CELL)).flatten(2)  # [epipoles, 2, cells]
    sines = (cells[:, None, 0] * lines[:, 1] - cells[:, None, 1] * lines[:, 0]) / size[:, None].clamp(min=1e-6)
    explained, best = (votes[:, None] / (1 + (sines / _ANGLE_NOISE).square()).square()).sum(2).max(1)
    parallax = (explained - _CHANCE * votes.sum(1) - _SOME_PARALLAX) / (_CLEAR_PARALLAX - _SOME_PARALLAX)

    lines = _directions(epipoles[best], places)
    lines = lines * (flow * lines * weights).sum((1, 2, 3), keepdim=True).sign()  # the way that the scene streams
    along = (residual * lines).sum(1, keepdim=True)
    across = length(residual - along * lines)
    aligned = (along > 0) / (1 + (across / (_FLOW_NOISE + _ANGLE_NOISE * along.abs())) ** 4)
    return aligned * parallax.clamp(0, 1)[:, None, None, None]


def _half_sphere(device: torch.device) -> Tensor:
    """Evenly spread homogeneous points, from the picture out to infinity in every direction."""
    steps = torch.arange(_EPIPOLES, device=device) + 0.5
    depth, angle = steps / _EPIPOLES, steps * _GOLDEN_ANGLE
    radius = (1 - depth.square()).sqrt()
    return torch.stack([radius * angle.cos(), radius * angle.sin(), depth], 1)


def _directions(epipoles: Tensor, places: Tensor) -> Tensor:
    """Unit vectors from ``epipoles`` (Tensor[N, 3]) through ``places`` (Tensor[2, h, w]): Tensor[N, 2, h, w]."""
    rays = places * epipoles[:, 2, None, None, None] - epipoles[:, :2, None, None]
    return rays / length(rays).clamp(min=1e-6)
