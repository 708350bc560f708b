"""Telling whether a box holds two objects: by a gap between them, or by two distinct motions."""

import torch
from torch import Tensor

from torchtubes.extraction.tune import K
from torchtubes.extraction.window import FLOW_STRIDE
from torchtubes.ops.images import sample_boxes

_SIDE = 24  # boxes are resampled to squares of this many cells
_BLUR_WIDTH = 48  # in a box narrower than this, the foreground's blur half fills a real gap


def split_in_two(boxes: Tensor, maps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the likeliest two parts of each box (Tensor[B, N, 2, 4]) and how likely the split is (Tensor[B, N]).

    Args:
        boxes (Tensor[B, N, 4]): in frame pixels.
        maps (Tensor[B, 6, H/2, W/2]): foreground probability, solid foreground, and flow ahead and behind.
    """
    corner, size = boxes[..., :2], boxes[..., 2:] - boxes[..., :2]
    patches = sample_boxes(maps, boxes / FLOW_STRIDE, _SIDE)  # [B, 6, N, side, side]
    probability = patches[:, 0]

    left, gap_odds = _by_gap(patches[:, 1], size[..., 0])
    faster, motion_odds = _by_motion(probability, (patches[:, 2:4] - patches[:, 4:]) / 2)
    beside, moving = _extents(probability, left), _extents(probability, faster)
    # Neighbours stand about equally tall. A head or a tail beside a body does not.
    heights = (beside[..., 3] - beside[..., 1]).amin(2)
    gap_odds = gap_odds * ((heights - 0.45) / 0.25).clamp(0, 1)
    # Two motions that each fill the box are one thing turning.
    fill = (moving[..., 2:] - moving[..., :2]).prod(3).amax(2)
    motion_odds = motion_odds * ((0.95 - fill) / 0.1).clamp(0, 1) * K.get("mo", 1)
    parts = torch.where((motion_odds > gap_odds)[..., None, None], moving, beside)
    parts = (corner[:, :, None, None] + size[:, :, None, None] * parts.unflatten(3, (2, 2))).flatten(3)
    return parts, torch.maximum(gap_odds, motion_odds)


def _by_gap(solid: Tensor, widths: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts at the emptiest column that leaves a quarter of the mass on either side."""
    columns = torch.arange(_SIDE, device=solid.device)
    mass = solid.sum(2)
    before = columns[:, None] >= columns  # [cut, column]
    share = ((mass[:, :, None] * before).sum(3) - mass / 2) / mass.sum(2, keepdim=True).clamp(min=1e-3)
    peaks = torch.minimum((mass[:, :, None] * before).amax(3), (mass[:, :, None] * before.T).amax(3))
    depth, cut = torch.where((share - 0.5).abs() < 0.25, mass / peaks.clamp(min=1e-3), 1).min(2)
    shallowest = K.get("v1", 0.9) * (K.get("bw", _BLUR_WIDTH) / widths.clamp(min=1)).clamp(max=1)
    return ((cut[..., None, None] - columns).sign() + 1) / 2, (2.25 * (1 - depth / shallowest)).clamp(0, 1)


def _by_motion(probability: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
    """Two-means on the foreground's velocity (Tensor[B, 2, N, side, side])."""
    weights = (probability > 0.5).float()[:, None]

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum((3, 4), keepdim=True) / weights.sum((3, 4), keepdim=True).clamp(min=1e-3)

    offsets = velocity - mean(velocity, weights)
    u, v = offsets.split(1, 1)
    angle = torch.atan2(2 * mean(u * v, weights), mean(u * u - v * v, weights)) / 2
    along = u * angle.cos() + v * angle.sin()
    middle = torch.zeros_like(angle)
    for _ in range(2):
        faster = (along > middle).float()
        high, low = mean(along, weights * faster), mean(along, weights * (1 - faster))
        middle = (high + low) / 2
    share = mean(faster, weights)
    explained = share * (1 - share) * (high - low) ** 2 / (mean(u * u + v * v, weights) + K.get("mn", 0.1))
    odds = ((explained - K.get("ex", 0.82)) / 0.1).clamp(0, 1) * ((share - 0.5).abs() < 0.35)
    return faster[:, 0], odds[:, 0, :, 0, 0]


def _extents(probability: Tensor, first: Tensor) -> Tensor:
    """The boxes round the foreground in ``first`` and outside it, in shares of the square: Tensor[B, N, 2, 4]."""
    parts = torch.stack([probability * first, probability * (1 - first)], 2)
    profiles = torch.stack([parts.sum(3), parts.sum(4)], 3)  # [B, N, 2, (x, y), side]
    present = profiles > 0.25 * profiles.amax(4, keepdim=True)
    cells = torch.arange(_SIDE, device=probability.device)
    return torch.cat([torch.where(present, cells, _SIDE).amin(4), (present * (cells + 1)).amax(4)], 3) / _SIDE
