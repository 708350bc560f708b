"""Candidate boxes, each scored by how well it agrees with the foreground at several thresholds."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence, Reading
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.default.splitting import split_in_two
from torchtubes.ops.boxes import iou, take
from torchtubes.ops.components import component_boxes
from torchtubes.ops.images import max_blur
from torchtubes.runtime.hot import hot_on_gpu, pad_for_compiler
from torchtubes.runtime.sharing import share_rows

_CORE = 0.15  # the solidity of the pixels that a box encloses
_MIN_QUALITY = 0.15
_SAME_BOX = 0.85  # IoU
_OUTLINE_SHARE = 0.15  # of the quality, earned by matching a proposal
_SPLIT_SHARE = 0.7  # of the quality, which goes to the whole or to its halves
_PAIRS_AT_ONCE = 2**26  # of blobs, which in snow or rain number thousands in a frame


class Candidates(NamedTuple):
    boxes: Tensor  # [T, N, 4]
    quality: Tensor  # [T, N], in 0..1: about the overlap to expect with the object's true box. Zero for padding


def find_candidates(evidence: Evidence, chunk: int, settings: DefaultSettings) -> Candidates:
    """Pools the foreground's blobs, the proposals, and the halves of boxes that hold two things."""
    batches = [part for part in (evidence.probability, evidence.solid, evidence.proposals) if part is not None]
    return share_rows(_in_each_frame, batches, tuple(evidence.readings), evidence.stride, chunk, settings)


def _in_each_frame(
    batches: Sequence[Tensor], readings: tuple[Reading, ...], stride: int, chunk: int, settings: DefaultSettings
) -> Candidates:
    found = []
    for probability, solid, *proposals in zip(*(batch.split(chunk) for batch in batches), strict=True):
        masks = _masks(pad_for_compiler(probability, chunk), readings, stride)[: len(solid)]
        # Whether pixels belong together is judged generously, but only the solid ones set the box.
        cores = (solid > _CORE).expand_as(masks)
        blobs = stride * component_boxes(masks.flatten(0, 1), cores.flatten(0, 1), settings.min_object_pixels)
        blobs, maps = blobs.unflatten(0, masks.shape[:2]), torch.cat([probability, solid], 1)
        batch = max(1, _PAIRS_AT_ONCE // (blobs.shape[1] * blobs.shape[2]) ** 2)
        for part in (slice(first, first + batch) for first in range(0, len(blobs), batch)):
            wholes = _consensus(blobs[part], proposals[0][part] if proposals else None)
            found.append(_with_halves(wholes, maps[part], stride, settings.max_splits))
    width = max(part.quality.shape[1] for part in found)
    boxes = torch.cat([F.pad(part.boxes, (0, 0, 0, width - part.boxes.shape[1])) for part in found])
    return Candidates(boxes, torch.cat([F.pad(part.quality, (0, width - part.quality.shape[1])) for part in found]))


@hot_on_gpu
def _masks(probability: Tensor, readings: tuple[Reading, ...], stride: int) -> Tensor:
    masks = [
        max_blur((probability > threshold).byte(), down // stride, across // stride)
        for threshold, down, across in readings
    ]
    return torch.cat(masks, 1).bool()


def _consensus(blobs: Tensor, proposals: Tensor | None) -> Candidates:
    """Treats each reading's blobs (Tensor[B, L, M, 4]) as one guess at the true boxes, and scores the mean IoU."""
    boxes = blobs.flatten(1, 2) if proposals is None else torch.cat([blobs.flatten(1, 2), proposals], 1)
    quality = torch.stack([iou(boxes[:, :, None], guess[:, None]).amax(2) for guess in blobs.unbind(1)]).mean(0)
    if proposals is not None:  # a box that selective search also finds lies on edges of colour and motion
        quality = quality * (1 - _OUTLINE_SHARE * (1 - iou(boxes[:, :, None], proposals[:, None]).amax(2)))
    return _distinct(Candidates(boxes, quality))


def _with_halves(wholes: Candidates, maps: Tensor, stride: int, splits: int) -> Candidates:
    """Offers both readings of a box that may hold two objects, and leaves the choice to the frames around."""
    found = []
    for _ in range(splits):
        halves, odds = split_in_two(wholes.boxes, maps, stride)
        found.append(Candidates(wholes.boxes, wholes.quality * (1 - _SPLIT_SHARE * odds)))
        shares = wholes.quality * (1 - _SPLIT_SHARE * (1 - odds)) * (odds > 0)
        wholes = _best_first(Candidates(halves.flatten(1, 2), shares[..., None].expand(-1, -1, 2).flatten(1)))
    return _distinct(Candidates(*(torch.cat(parts, 1) for parts in zip(*found, wholes, strict=True))))


def _best_first(candidates: Candidates) -> Candidates:
    quality, order = candidates.quality.sort(dim=1, descending=True, stable=True)
    good = quality > _MIN_QUALITY
    count = max(1, int(good.sum(1).max()))
    return Candidates(take(candidates.boxes, order[:, :count]) * good[:, :count, None], (quality * good)[:, :count])


def _distinct(candidates: Candidates) -> Candidates:
    boxes, quality = _best_first(candidates)
    repeats = (iou(boxes[:, :, None], boxes[:, None]) > _SAME_BOX).triu(1).any(1)
    return _best_first(Candidates(boxes, quality.masked_fill(repeats, 0)))
