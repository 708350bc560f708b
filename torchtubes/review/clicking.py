"""From one click to the boxes that it may mean: a part, the object, its group.

The segmenter sees the whole frame and ever closer crops round the click, since a small object is lost in the one and a
large one is cut off in the others. It rates a shirt above its wearer, so the best reading is the largest credible one.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.annotations.painting import Rectangle
from torchtubes.masks.mask import slices
from torchtubes.masks.masker import Masker
from torchtubes.ops.boxes import area, iou, shift, sides
from torchtubes.segmentation.objects import Segmenter, mask_boxes
from torchtubes.segmentation.sam import SIDE

_ZOOM = 3  # from one view to the next
_SMALLEST_VIEW = 64  # pixels
_EDGE = 0.02  # of a view's side. A mask that comes so near its edge may go on outside
_INSIDE = -0.5  # log-odds. At 0, thin limbs are lost
_CREDIBLE, _WORTHLESS = 0.3, 0.02  # merit: a mask's quality, times the share of it that is beyond doubt
_SAME_READING = 0.8  # IoU
_MIN_SIDE = 2  # pixels, as for a dragged box


class Readings(NamedTuple):
    boxes: Tensor  # [N, 4], from small to large. N may be 0
    best: int


class ClickMasker(Masker):
    """Clicks and masks share one network."""

    @torch.no_grad()
    def at_click(self, frame: Tensor, x: float, y: float) -> Readings:
        return read_click(frame.to(self._device), x, y, self._segmenter)


def read_click(frame: Tensor, x: float, y: float, segmenter: Segmenter) -> Readings:
    """Takes a ``frame`` (Tensor[3, H, W]) and a point inside it."""
    answers = [_candidates(frame, view, x, y, segmenter) for view in _views(frame.shape[2], frame.shape[1], x, y)]
    boxes, merit = (torch.cat(parts).cpu() for parts in zip(*answers, strict=True))
    if not len(boxes):
        return Readings(boxes, 0)
    credible = merit > _CREDIBLE
    best = int((area(boxes) * credible if credible.any() else merit).argmax())
    distinct = [best]
    for other in merit.argsort(descending=True).tolist():
        if iou(boxes[distinct], boxes[other]).max() < _SAME_READING:
            distinct.append(other)
    distinct.sort(key=area(boxes).tolist().__getitem__)
    return Readings(boxes[distinct], distinct.index(best))


def _views(width: int, height: int, x: float, y: float) -> list[Rectangle]:
    """The frame, then squares that are as nearly centred on the point as the frame allows."""
    views, side = [(0, 0, width, height)], max(width, height)
    while (side := side // _ZOOM) >= _SMALLEST_VIEW:
        left, top = (int(max(min(at - side / 2, limit - side), 0)) for at, limit in ((x, width), (y, height)))
        views.append((left, top, min(left + side, width), min(top + side, height)))
    return views


def _candidates(frame: Tensor, view: Rectangle, x: float, y: float, segmenter: Segmenter) -> tuple[Tensor, Tensor]:
    """The boxes (Tensor[N, 4]) and merits of the masks that the view holds whole."""
    (left, top), (rows, columns) = view[:2], slices(view)
    point = torch.tensor([[[x - left, y - top] * 2]], dtype=torch.float32, device=frame.device)
    logits, quality = (part[0, 0] for part in segmenter(frame[None, :, rows, columns], point))
    merit = quality * (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp(min=1)

    limits = point.new_tensor(view)
    size = sides(limits).repeat(2)
    masks = F.interpolate(logits[None], (SIDE, SIDE), mode="bilinear")[0] > _INSIDE
    boxes = shift(mask_boxes(masks) * size / SIDE, limits[:2])
    goes_on = limits != point.new_tensor([0, 0, frame.shape[2], frame.shape[1]])  # the frame, beyond each edge
    is_cut = (((boxes - limits).abs() < _EDGE * size) & goes_on).any(1)
    usable = ~is_cut & (merit > _WORTHLESS) & (sides(boxes) >= _MIN_SIDE).all(1)
    return boxes[usable], merit[usable]
