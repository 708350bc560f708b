"""What each cell should say of a picture whose labels may be wrong and incomplete, and the cost of saying otherwise."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.learning.model.head import CELL, Cells, cell_centres
from torchtubes.ops.boxes import centres, enlarge, giou_loss, iou, sides

_SPREADS = 6  # of the bump on an object, across its box
_EDGE, _CORE = 0.01, 0.2  # the bump's height where it ends, and where cells begin to learn the box
_UNSURE_GROWTH, _UNSURE_MARGIN = 1.1, 4.0
_BACKGROUND_WEIGHT = 0.01  # of a cell, where all the cells of an object's bump weigh about 1 together
_GOOD_FIT = 0.7  # IoU
_BOX_WEIGHT = 2.0


class Labels(NamedTuple):
    """What is known of one picture, in its pixels."""

    boxes: Tensor  # [N, 4]
    trust: Tensor  # [N], in 0..1
    unsure: Tensor  # [M, 4]: neither object nor background
    rejected: Tensor  # [R, 4]: a person said that these are no objects


class Targets(NamedTuple):
    """For each cell of a picture, or with a dimension before, of a batch."""

    heat: Tensor  # [h, w]: a bump on each object
    boxes: Tensor  # [h, w, 4]
    known: Tensor  # [h, w]: the weight of a cell that is on an object, or on what a person rejected
    background: Tensor  # [h, w], in 0..1: how surely any other cell is background


def cell_targets(labels: Labels, rows: int, columns: int) -> Targets:
    places = cell_centres(labels.boxes.new_empty(rows, columns))
    unsure = enlarge(labels.unsure, _UNSURE_GROWTH, _UNSURE_MARGIN)[:, None, None]
    is_unsure = ((places >= unsure[..., :2]) & (places <= unsure[..., 2:])).all(3).any(0)

    bumps = _bumps(labels.boxes, places)
    heat, owners = F.pad(bumps, (0, 0, 0, 0, 1, 0), value=_EDGE).max(0)  # owner 0 is the background
    # Large and small objects weigh the same, and a crowded picture only somewhat more than one with a single object.
    weights = F.pad(labels.trust / bumps.sum((1, 2)), (1, 0)) / max(1, len(labels.boxes)) ** 0.5
    on_object = owners > 0
    refusals = _bumps(labels.rejected, places)
    refused = (refusals / refusals.sum((1, 2), keepdim=True)).sum(0) * ~is_unsure
    return Targets(
        heat=heat * on_object,
        boxes=F.pad(labels.boxes, (0, 0, 1, 0))[owners],
        known=torch.where(on_object, weights[owners], refused),
        background=(~on_object & ~is_unsure).float(),
    )


def _bumps(boxes: Tensor, places: Tensor) -> Tensor:
    """Tensor[N, h, w], each with a top of 1."""
    middles, spreads = (rearrange(part, "n xy -> n 1 1 xy") for part in (centres(boxes), sides(boxes) / _SPREADS))
    distances = ((places - middles) / spreads.clamp(min=CELL / 2)).square().sum(3)
    return ((distances.amin((1, 2), keepdim=True) - distances) / 2).exp()


def box_weights(targets: Targets) -> Tensor:
    """How much each cell has to say about its object's box."""
    return targets.known * targets.heat * (targets.heat > _CORE)


def losses(cells: Cells, targets: Targets, doubt: float = 0.0) -> dict[str, Tensor]:
    """The mean over a batch of pictures.

    Args:
        doubt: from 0 to 1, how far a box that the head cannot reproduce is taken for a wrong label. A network learns
            what its labels agree on first, so this should rise as it trains.
    """
    weights = box_weights(targets)
    fit = iou(cells.boxes.detach(), targets.boxes)
    believed = weights * (fit + 0.05) ** doubt
    believed = believed * weights.sum() / believed.sum().clamp(min=1e-6)
    heat = targets.heat * torch.where(weights > 0, 1 - doubt * (1 - fit / _GOOD_FIT).clamp(min=0), 1)

    heat_weights = targets.known + _BACKGROUND_WEIGHT * targets.background
    misses = giou_loss(cells.boxes.where(weights[..., None] > 0, 0), targets.boxes)
    return {
        "objectness": F.binary_cross_entropy_with_logits(cells.logits, heat, heat_weights, reduction="sum") / len(heat),
        "bbox_regression": _BOX_WEIGHT * (misses * believed).sum() / len(heat),
    }
