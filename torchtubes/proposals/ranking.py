"""Scores candidates, drops near-duplicates and spreads the first ranks over different places and shapes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.proposals.graph import sort_rows, take
from torchtubes.proposals.pixels import MOTION_UNIT
from torchtubes.runtime.hot import hot

# A grid's cell holds boxes whose sides differ by up to exp(step) and whose centres are about as close.
_DUPLICATE_STEP = 0.15
_CROWD_STEPS = (0.3, 0.36, 0.42, 0.48, 0.54, 0.6)
GRIDS = 1 + len(_CROWD_STEPS)
_CROWDING = 0.6  # what is taken off a log score for each grid in which a better box has the same cell
_SHORTLIST = 4  # times the number of boxes asked for
_MOVING = 4  # a region in clear motion scores 1 + this many times as much as a still one
_SLENDER = 2.5  # longer shapes than this are mostly strips of background


def objectness(extent: Tensor, sums: Tensor) -> Tensor:
    """A positive score (Tensor[G, N]) that favours large, compact regions that have a clear outline and that move.

    Args:
        extent: Tensor[G, 4, N].
        sums: Tensor[G, 3 or 5, N]: the pixels inside, the pixel pairs along the outline and their distances, and
            the flow inside if there is one.
    """
    size, length, contrast = sums[:, :3].unbind(1)
    width, height = (extent[:, :2] + extent[:, 2:]).unbind(1)
    aspect = torch.maximum(width / height, height / width).clamp_(min=_SLENDER)
    clarity = (contrast + 10) / (length + 1)  # the whole image has no outline, and gets a faint one
    score = (size * clarity).sqrt_() * clarity / aspect
    if sums.shape[1] > 3:
        speed = sums[:, 3:].square().sum(1).sqrt_() / (size * MOTION_UNIT)
        score *= 1 + _MOVING * speed.clamp_(max=1)
    return score


def cells(boxes: Tensor, steps: Tensor, shifts: Tensor) -> Tensor:
    """Numbers (Tensor[B, S, N]) the cells of xyxy ``boxes`` (Tensor[B, 4, N]) in S grids over size and position."""
    low, high = boxes[:, None, :2], boxes[:, None, 2:]
    steps, (level_shift, place_shift) = steps[:, None, None], shifts[..., None].split(2, 1)
    level = ((high - low).log() / steps + level_shift).floor_()
    side = ((level - level_shift + 0.5) * steps).exp_()
    place = ((low + high) * 0.7 / (side * steps) + place_shift).floor_()
    x, y = (level.long() << 22 | place.long()).unbind(2)
    return x << 31 | y


def leads(cell: Tensor) -> Tensor:
    """Whether each entry of ``cell`` is the first with its value along the last dimension."""
    cell, order = cell.sort(dim=-1, stable=True)
    first = cell.diff(prepend=cell[..., :1] - 1) != 0
    return torch.zeros_like(first).scatter(-1, order, first)


@hot
def best_boxes(extent: Tensor, score: Tensor, shifts: Tensor, min_side: int, count: int) -> tuple[Tensor, Tensor]:
    """Picks ``count`` boxes per image from candidates' ``extent`` (Tensor[B, 4, N]) and ``score`` (Tensor[B, N]).

    Args:
        shifts: Tensor[GRIDS, 4] between 0 and 1, the offsets of the grids.

    Returns:
        The xyxy boxes (Tensor[B, count, 4]), best first and padded with zeros, and which of them are real.
    """
    steps = torch.stack([shifts.new_full((), step) for step in (_DUPLICATE_STEP, *_CROWD_STEPS)])  # no upload
    score = score * ((extent[:, :2] + extent[:, 2:]).amin(1) >= min_side)
    boxes, score = _best(torch.cat([-extent[:, :2], extent[:, 2:]], 1), score, score.shape[1])
    boxes, score = _best(boxes, score * leads(cells(boxes, steps[:1], shifts[:1]))[:, 0], _SHORTLIST * count)
    # Cells stand in for non-maximum suppression, which is sequential and quadratic.
    beaten = (~leads(cells(boxes, steps[1:], shifts[1:]))).sum(1)
    boxes, score = _best(boxes, score * (beaten * -_CROWDING).exp(), count)
    boxes, score = (F.pad(part, (0, count - score.shape[1])) for part in (boxes, score))
    return (boxes * (score[:, None] > 0)).transpose(1, 2), score > 0


def _best(boxes: Tensor, score: Tensor, count: int) -> tuple[Tensor, Tensor]:
    _, order = sort_rows(0x7FFFFFFF - score.float().view(torch.int32).long(), 31)  # scores are never negative
    return take(boxes, order[:, :count]), score.gather(1, order[:, :count])
