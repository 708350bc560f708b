"""Whether a box shows one whole object, a part of one, or several.

A segmenter outlines whatever a box holds, be it a head or a crowd. Points are more honest: those on one object all give
that object among their answers, and none gives a crowd. So a mask is an object as far as the points on it agree on it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.boxes import area, iou, sides, take
from torchtubes.segmentation.sam import Masks

Segmenter = Callable[[Tensor, Tensor], Masks]

_GRID = (0.2, 0.5, 0.8)  # of a box's sides: where its points lie
_STRAY = 0.005  # of a mask's pixels, which its box may leave out on each side
_GOOD_QUALITY = 0.65
_NO_OBJECT, _AN_OBJECT = 0.1, 0.3  # agreement
_CLEARLY_MORE = 0.15  # agreement, by which a whole must beat its part
_WITHIN, _APART = 0.8, 0.2  # shares of a mask that lie in another
_MIN_GROWTH, _MAX_GROWTH = 1.6, 10.0  # times a box's area
_MEMBER_SHARES = (0.15, 0.7)  # of a crowd's mask
_MAX_MEMBERS = 4
_ALIKE = 0.75  # the cosine of two members' tokens. A shirt and trousers are less alike
_SAME_PLACE = 0.5  # IoU


class Objects(NamedTuple):
    """Up to ``K`` objects for each of ``N`` boxes."""

    boxes: Tensor  # [N, K, 4]
    sureness: Tensor  # [N, K], in 0..1: that it is one whole object. 0 where there is none
    masks: Tensor  # [N, K, h, w], in 0..1, over the whole image


class _Candidates(NamedTuple):
    """The ``C`` masks that each box and its points gave."""

    logits: Tensor  # [N, C, h, w]
    boxes: Tensor  # [N, C, 4]
    areas: Tensor  # [N, C]
    shared: Tensor  # [N, C, C]: the area of each two in common
    quality: Tensor  # [N, C]
    agreement: Tensor  # [N, C], in 0..1
    from_point: Tensor  # [C]


def whole_objects(image: Tensor, boxes: Tensor, tokens: Tensor, segmenter: Segmenter) -> Objects:
    """Takes an ``image`` (Tensor[3, H, W]), its ``boxes`` (Tensor[N, 4]) and its ``tokens`` (Tensor[C, h, w])."""
    found = _candidates(image, boxes, segmenter)
    own = (found.quality + found.agreement).masked_fill(found.from_point, -1).argmax(1, keepdim=True)  # [N, 1]
    agreement, own_box = take(found.agreement, own), take(found.boxes, own)

    whole, grows = _whole_of_part(found, own, boxes, image)
    grows &= ~_members(found, whole, tokens)[1].any(1, keepdim=True)  # two that touch can pass for a whole
    members, is_member = _members(found, own, tokens)
    splits = (agreement < _NO_OBJECT) & (is_member.sum(1, keepdim=True) > 1) & ~grows
    is_first = torch.arange(_MAX_MEMBERS, device=boxes.device) == 0
    chosen = torch.where(splits, members, torch.where(grows, whole, own))

    # Where motion and the mask mean the same object, each misses other edges, and their mean is better than either.
    refitted = torch.where(iou(own_box, boxes[:, None])[..., None] > _SAME_PLACE, own_box, boxes[:, None])
    new_boxes = torch.where((splits | grows)[..., None], take(found.boxes, chosen), (boxes[:, None] + refitted) / 2)
    sureness = ((take(found.agreement, chosen) - _NO_OBJECT) / (_AN_OBJECT - _NO_OBJECT)).clamp(0, 1)
    return Objects(new_boxes, sureness * torch.where(splits, is_member, is_first), take(found.logits, chosen).sigmoid())


def mask_boxes(masks: Tensor) -> Tensor:
    """The box of each of ``masks`` (bool Tensor[..., h, w]) but for stray pixels, as Tensor[..., 4]."""
    ends = []
    for counts in masks.sum(-2), masks.sum(-1):
        upto, total = counts.cumsum(-1), counts.sum(-1, keepdim=True)
        ends.append(torch.stack([(upto <= _STRAY * total).sum(-1), (upto - counts < (1 - _STRAY) * total).sum(-1)], -1))
    return torch.stack(ends, -1).flatten(-2).float() * masks.any(-1).any(-1)[..., None]


def _candidates(image: Tensor, boxes: Tensor, segmenter: Segmenter) -> _Candidates:
    grid = torch.cartesian_prod(*[boxes.new_tensor(_GRID)] * 2)
    points = boxes[:, None, :2] + grid * sides(boxes)[:, None]  # [N, P, 2]
    prompts = torch.cat([boxes[:, None], points.repeat(1, 1, 2)], 1)
    answers = segmenter(image[None], prompts.flatten(0, 1)[None])
    logits, quality = (part[0].unflatten(0, prompts.shape[:2]).flatten(1, 2) for part in answers)
    per_prompt, (rows, columns) = answers.quality.shape[2], logits.shape[2:]
    scale = boxes.new_tensor([image.shape[2] / columns, image.shape[1] / rows])

    pixels = (logits > 0).flatten(2).float()  # [N, C, h w]
    areas, shared = pixels.sum(2).clamp(min=1), pixels @ pixels.mT
    overlap = shared / (areas[..., None] + areas[:, None] - shared)
    votes = ((2 * overlap - 1).clamp(min=0) * quality[:, None]).unflatten(2, (-1, per_prompt)).amax(3)[..., 1:]
    x, y = (points / scale).long().unbind(2)
    is_on = pixels.gather(2, (y * columns + x)[:, None].expand(-1, pixels.shape[1], -1))  # [N, C, P]
    agreement = (votes * is_on).sum(2) / (is_on.sum(2) + 1)  # so that a single point is not enough
    from_point = torch.arange(pixels.shape[1], device=boxes.device) >= per_prompt
    return _Candidates(logits, mask_boxes(logits > 0) * scale.repeat(2), areas, shared, quality, agreement, from_point)


def _whole_of_part(found: _Candidates, own: Tensor, boxes: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """The candidate (Tensor[N, 1]) that each box is most likely a part of, and whether it is."""

    def edges_met(boxes: Tensor) -> Tensor:
        size = boxes.new_tensor([image.shape[2], image.shape[1]])
        return (torch.cat([boxes[..., :2], size - boxes[..., 2:]], -1) < 0.01 * size.repeat(2)).sum(-1)

    growth = area(found.boxes) / area(boxes)[:, None]
    holds_it = take(found.shared, own)[:, 0] > _WITHIN * take(found.areas, own)
    possible = holds_it & found.from_point & (found.quality > _GOOD_QUALITY)
    possible &= (growth > _MIN_GROWTH) & (growth < _MAX_GROWTH)
    possible &= edges_met(found.boxes) <= edges_met(boxes)[:, None] + 1  # a road or a wall runs on out of the image
    agreement, whole = (found.agreement * possible).max(1, keepdim=True)
    return whole, (agreement > _AN_OBJECT) & (agreement > take(found.agreement, own) + _CLEARLY_MORE)


def _members(found: _Candidates, own: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """Separate candidates (Tensor[N, K]) inside each box's own mask, and which of them look like another."""
    share = found.areas / take(found.areas, own)
    free = (
        found.from_point & (found.quality > _GOOD_QUALITY) & (share > _MEMBER_SHARES[0]) & (share < _MEMBER_SHARES[1])
    )
    free &= take(found.shared, own)[:, 0] > (1 - 2 * _APART) * found.areas
    members, exists = [], []
    for _ in range(_MAX_MEMBERS):
        merit, member = ((found.agreement + found.quality + share / 2) * free).max(1, keepdim=True)
        free &= take(found.shared, member)[:, 0] < _APART * torch.minimum(found.areas, take(found.areas, member))
        members.append(member)
        exists.append(merit > 0)
    chosen, real = torch.cat(members, 1), torch.cat(exists, 1)
    cover = F.adaptive_avg_pool2d((take(found.logits, chosen) > 0).float(), (tokens.shape[1], tokens.shape[2]))
    embeddings = F.normalize(cover.flatten(2) @ tokens.flatten(1).T, dim=2) * real[..., None]
    likeness = (embeddings @ embeddings.mT).masked_fill(torch.eye(_MAX_MEMBERS, device=own.device) > 0, 0)
    return chosen, likeness.amax(2) > _ALIKE
