"""Finding the one blob that an object makes in a square mask of its surroundings."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.boxes import coverage, sides
from torchtubes.ops.components import mask_components

_NECK = 9  # pixels of a mask
_CORE = 0.9  # of the greatest thickness


class Blobs(NamedTuple):
    boxes: Tensor  # [N, 4]
    closed: Tensor  # [N, 4]: whether the blob ends within its window on that side
    pixels: Tensor  # [N], of the mask


def parted_blobs(masks: Tensor) -> Tensor:
    """Numbers the blobs of ``masks`` (Tensor[N, S, S]) from 1, and parts two thick ones at the neck that joins them.

    A limb has no thick core of its own, so it stays with its body.
    """
    thickness = F.avg_pool2d(masks.float(), _NECK, 1, _NECK // 2) * masks
    cores = thickness > _CORE * thickness.amax((1, 2), keepdim=True)
    labels = (mask_components(cores) + 1).float()
    for _ in range(masks.shape[1] // 2):
        labels = labels.where(labels > 0, F.max_pool2d(labels, 3, 1, 1) * masks)
    return labels.long()


def central_blobs(labels: Tensor, windows: Tensor, boxes: Tensor) -> Blobs:
    """In each of ``labels`` (Tensor[N, S, S], of ``windows``), the blob that covers most of its box, else the box."""
    (count, side), masks = labels.shape[:2], labels > 0
    origin, pixel = windows[:, :2].repeat(1, 2), sides(windows).repeat(1, 2) / side
    left, top, right, bottom = ((boxes - origin) / pixel).T
    inside = (coverage(top, bottom, side)[..., None] * coverage(left, right, side)[:, None] > 0.5) & masks
    labels = labels.flatten(1)
    votes = labels.new_zeros(labels.numel() + 1).scatter_add(0, labels.flatten(), inside.flatten().long())
    best = labels.gather(1, votes[labels].argmax(1, keepdim=True))
    blobs = (labels == best).view(count, side, side) & masks & inside.any((1, 2), keepdim=True)

    spans = torch.stack([blobs.any(1), blobs.any(2)], 1).int()
    edges = torch.cat([spans.argmax(2), side - spans.flip(2).argmax(2)], 1)
    pixels = blobs.sum((1, 2))
    return Blobs((origin + edges * pixel).where(pixels[:, None] > 0, boxes), edges % side > 0, pixels)
