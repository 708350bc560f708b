"""Batched operations on xyxy boxes. Empty boxes overlap nothing."""

import torch
from torch import Tensor

_TINY, _GIOU_EPSILON = 1e-6, 1e-7


def area(boxes: Tensor) -> Tensor:
    sides = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """The area that each of ``first`` (Tensor[..., 4]) shares with ``second``, which broadcasts against it."""
    width = torch.minimum(first[..., 2], second[..., 2]) - torch.maximum(first[..., 0], second[..., 0])
    height = torch.minimum(first[..., 3], second[..., 3]) - torch.maximum(first[..., 1], second[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, broadcast as in ``intersection``."""
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared).clamp(min=_TINY)


def iom(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over the smaller area, broadcast as in ``intersection``."""
    return intersection(first, second) / torch.minimum(area(first), area(second)).clamp(min=_TINY)


def giou_loss(first: Tensor, second: Tensor) -> Tensor:
    """torchvision's ``generalized_box_iou_loss`` to the bit, without the boolean indexing that makes a GPU wait."""
    (low, high), (other_low, other_high) = first.split(2, -1), second.split(2, -1)

    def product(lengths: Tensor) -> Tensor:
        return lengths[..., 0] * lengths[..., 1]

    shared = product((high.minimum(other_high) - low.maximum(other_low)).relu())
    union = product(high - low) + product(other_high - other_low) - shared
    overlap = shared / (union + _GIOU_EPSILON)
    low, high = first.split(2, -1)  # anew, so that gradients are summed in torchvision's order
    hull = product(high.maximum(other_high) - low.minimum(other_low))
    return 1 - (overlap - (hull - union) / (hull + _GIOU_EPSILON))


def enlarge(boxes: Tensor, factor: float, margin: float = 0.0) -> Tensor:
    """Scales boxes about their centres, then adds ``margin`` on every side."""
    growth = (boxes[..., 2:] - boxes[..., :2]) * ((factor - 1) / 2) + margin
    return boxes + torch.cat([-growth, growth], -1)


def clip(boxes: Tensor, height: int, width: int) -> Tensor:
    x, y = boxes[..., 0::2].clamp(0, width), boxes[..., 1::2].clamp(0, height)
    return torch.stack([x, y], -1).flatten(-2)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Picks ``index`` (Tensor[B, M]) from each row of ``values`` (Tensor[B, N, ...])."""
    rows = torch.arange(values.shape[0], device=values.device)  # len() would fix an exported graph's batch size
    return values[rows[:, None], index]


def shift(boxes: Tensor, offsets: Tensor) -> Tensor:
    return boxes + torch.cat([offsets, offsets], -1)


def coverage(low: Tensor, high: Tensor, count: int) -> Tensor:
    """How much of each of ``count`` unit cells lies between ``low`` and ``high`` (Tensor[...]): Tensor[..., count]."""
    cells = torch.arange(count, device=low.device)
    return (high[..., None] - cells).clamp(0, 1) - (low[..., None] - cells).clamp(0, 1)


def box_sums(maps: Tensor, boxes: Tensor) -> Tensor:
    """Sums ``maps`` (Tensor[B, C, H, W]) inside ``boxes`` (Tensor[B, N, 4]), as Tensor[B, N, C]."""
    rows = coverage(boxes[..., 1], boxes[..., 3], maps.shape[2])
    columns = coverage(boxes[..., 0], boxes[..., 2], maps.shape[3])
    return ((rows[:, None] @ maps) * columns[:, None]).sum(3).mT


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]
