"""The box of the blob that an object makes in a map. Unlike a filter, it follows one that turns or bends."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.discovery.default.appearance import pixel_likelihood
from torchtubes.discovery.patches import boxes_at, crop
from torchtubes.ops.boxes import area, centres, coverage, sides
from torchtubes.ops.components import mask_components

_SIDE = 64  # pixels of a window
_CONTEXT = 2.2  # times the object's longer side
_OWN_COLOUR = 0.7  # likelihood
_CLEAN = 0.8  # of the window's pixels of those colours lie in the one blob


class Blobs(NamedTuple):
    boxes: Tensor  # [N, 4]
    closed: Tensor  # [N, 4]: whether the blob ends within its window on that side
    pixels: Tensor  # [N], of the mask


def central_blobs(masks: Tensor, windows: Tensor, boxes: Tensor) -> Blobs:
    """In each of ``masks`` (Tensor[N, S, S], of ``windows``), the blob that covers most of its box, or else the box."""
    count, side = masks.shape[:2]
    origin, pixel = windows[:, :2].repeat(1, 2), sides(windows).repeat(1, 2) / side
    left, top, right, bottom = ((boxes - origin) / pixel).T
    inside = (coverage(top, bottom, side)[..., None] * coverage(left, right, side)[:, None] > 0.5) & masks
    labels = (mask_components(masks) + 1).flatten(1)
    votes = labels.new_zeros(labels.numel() + 1).scatter_add(0, labels.flatten(), inside.flatten().long())
    best = labels.gather(1, votes[labels].argmax(1, keepdim=True))
    blobs = (labels == best).view(count, side, side) & masks & inside.any((1, 2), keepdim=True)

    spans = torch.stack([blobs.any(1), blobs.any(2)], 1).int()
    edges = torch.cat([spans.argmax(2), side - spans.flip(2).argmax(2)], 1)
    pixels = blobs.sum((1, 2))
    return Blobs((origin + edges * pixel).where(pixels[:, None] > 0, boxes), edges % side > 0, pixels)


def silhouettes(image: Tensor, boxes: Tensor, histograms: Tensor) -> tuple[Tensor, Tensor]:
    """The box and area of the blob of each object's colours near ``boxes``. The area is 0 unless it stands clear."""
    windows = boxes_at(centres(boxes), _CONTEXT * sides(boxes).amax(1, keepdim=True).expand(-1, 2))
    masks = pixel_likelihood(histograms, crop(image[:3], windows, (_SIDE, _SIDE))) > _OWN_COLOUR
    blobs = central_blobs(masks, windows, boxes_at(centres(boxes), sides(windows) / _CONTEXT))
    clear = blobs.closed.all(1) & (blobs.pixels >= _CLEAN * masks.sum((1, 2)))
    return blobs.boxes, clear * blobs.pixels * area(windows) / _SIDE**2
