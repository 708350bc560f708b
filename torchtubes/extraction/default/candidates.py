"""Candidate boxes, each scored by how well it agrees with the foreground at several thresholds."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.foreground import Foreground
from torchtubes.extraction.default.recipe import Recipe
from torchtubes.extraction.default.splitting import split_in_two
from torchtubes.motion import FLOW_STRIDE
from torchtubes.ops.boxes import box_sums, iou, take
from torchtubes.ops.components import component_boxes
from torchtubes.ops.images import max_blur
from torchtubes.runtime.hot import hot, map_chunks

CANDIDATES = 64
_BLOBS = 24  # at each threshold
_THRESHOLDS = (0.3, 0.45, 0.6, 0.75, 0.88)
_MIN_PIXELS = 12  # of the half-size map


class Candidates(NamedTuple):
    boxes: Tensor  # [T, N, 4]
    quality: Tensor  # [T, N], in 0..1: about the overlap to expect with the object's true box. Zero for padding
    ahead: Tensor  # [T, N, 2]: the shift to the next frame
    behind: Tensor  # [T, N, 2]: the shift to the frame before


def find_candidates(foreground: Foreground, flows: Tensor, proposals: Tensor, chunk: int, recipe: Recipe) -> Candidates:
    """Pools the foreground's blobs, the ``proposals`` (Tensor[T, M, 4]) and the halves of boxes that hold two things.

    Args:
        flows (Tensor[T, 4, H/2, W/2]): each frame's flow to the next frame, and to the one before.
    """

    def find(probability: Tensor, solid: Tensor, flows: Tensor, proposals: Tensor) -> Candidates:
        blobs, pixels = component_boxes(_masks(probability).flatten(0, 1), _BLOBS)
        blobs = (blobs * FLOW_STRIDE * (pixels >= _MIN_PIXELS)[..., None]).unflatten(0, (len(probability), -1))
        boxes, quality = _consensus(blobs, proposals, recipe.selective_search)
        if recipe.splitting:
            boxes, quality = _with_halves(boxes, quality, probability, solid)
        return Candidates(boxes, quality, *_shifts(boxes, probability, flows))

    return map_chunks(find, chunk, *foreground, flows, proposals)


@hot
def _masks(probability: Tensor) -> Tensor:
    closed = -max_blur(-max_blur(probability, 3), 3)  # rejoins an object that a thin post divides
    return torch.cat([*(probability > threshold for threshold in _THRESHOLDS), closed > 0.55], 1)


@hot
def _consensus(blobs: Tensor, proposals: Tensor, use_proposals: bool) -> tuple[Tensor, Tensor]:
    """Treats each threshold's blobs (Tensor[B, L, M, 4]) as one guess at the true boxes, and scores the mean IoU."""
    boxes = torch.cat([blobs.flatten(1, 2), proposals * use_proposals], 1)
    quality = iou(boxes[:, :, None, None], blobs[:, None]).amax(3).mean(2)
    if use_proposals:  # a box that selective search also finds lies on edges of colour and motion
        quality = quality * (0.85 + 0.15 * iou(boxes[:, :, None], proposals[:, None]).amax(2))
    return _best_distinct(boxes, quality)


@hot
def _with_halves(boxes: Tensor, quality: Tensor, probability: Tensor, solid: Tensor) -> tuple[Tensor, Tensor]:
    """Offers both readings of a box that may hold two objects, and leaves the choice to linking over time."""
    found = []
    for count in (CANDIDATES // 2, CANDIDATES // 4):  # twice, for three or four abreast
        quality, order = quality.sort(dim=1, descending=True, stable=True)
        boxes = take(boxes, order)
        halves, odds = split_in_two(boxes[:, :count], probability, solid)
        found.append((boxes, quality * F.pad(1 - 0.7 * odds, (0, boxes.shape[1] - count), value=1.0)))
        shares = quality[:, :count] * (0.3 + 0.7 * odds) * (odds > 0)
        boxes, quality = halves.flatten(1, 2), shares[..., None].expand(-1, -1, 2).flatten(1)
    return _best_distinct(*(torch.cat(parts, 1) for parts in zip(*found, (boxes, quality), strict=True)))


def _best_distinct(boxes: Tensor, quality: Tensor) -> tuple[Tensor, Tensor]:
    quality, order = quality.sort(dim=1, descending=True, stable=True)
    boxes, quality = take(boxes, order[:, : 2 * CANDIDATES]), quality[:, : 2 * CANDIDATES]
    repeats = (iou(boxes[:, :, None], boxes[:, None]) > 0.85).triu(1).any(1)
    quality, order = quality.masked_fill(repeats, 0).sort(dim=1, descending=True, stable=True)
    quality = quality[:, :CANDIDATES]
    return take(boxes, order[:, :CANDIDATES]) * (quality > 0)[..., None], quality


@hot
def _shifts(boxes: Tensor, probability: Tensor, flows: Tensor) -> tuple[Tensor, Tensor]:
    weights = probability.square()
    sums = box_sums(F.avg_pool2d(torch.cat([weights, weights * flows], 1), 2), boxes / (2 * FLOW_STRIDE))
    means = sums[..., 1:] / sums[..., :1].clamp(min=1e-3)
    return means[..., :2], means[..., 2:]
