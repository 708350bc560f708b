"""Telling whether a box holds two objects side by side."""

import torch
from torch import Tensor

from torchtubes.ops.boxes import sides
from torchtubes.ops.images import running_sum, sample_boxes

_SIDE = 24  # boxes are resampled to squares of this many cells
_MIN_SHARE = 0.25  # of the mass, on each side of a cut
_BLUR_WIDTH = 48  # in a box this narrow, blur nearly fills a real gap. In a wider one, a real gap is deeper
_NO_GAP = 0.9  # the mass in a narrow box's emptiest column, as a share of the lower peak beside it
_SURE_GAP = 0.44  # how far below that it is surely a gap, as a share of it
_UNEQUAL, _EQUAL = 0.45, 0.7  # the shorter part's share of the height
_PRESENT = 0.25  # of a part's fullest row or column


def split_in_two(boxes: Tensor, maps: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Cuts each of ``boxes`` (Tensor[B, N, 4]) at its emptiest column that leaves enough on each side.

    Args:
        maps (Tensor[B, 2, H / stride, W / stride]): the foreground's probability and its solid part.

    Returns:
        The two parts (Tensor[B, N, 2, 4]), and how likely it is that they are two objects (Tensor[B, N]).
    """
    probability, solid = sample_boxes(maps, boxes / stride, _SIDE).unbind(1)
    columns = torch.arange(_SIDE, device=boxes.device)
    mass = solid.sum(2)  # [B, N, column]
    share = (running_sum(mass, 2) - mass / 2) / mass.sum(2, keepdim=True).clamp(min=1e-3)
    peaks = torch.minimum(mass.cummax(2).values, mass.flip(2).cummax(2).values.flip(2))
    balanced = (share > _MIN_SHARE) & (share < 1 - _MIN_SHARE)
    floor, cut = torch.where(balanced, mass / peaks.clamp(min=1e-3), 1).min(2)
    no_gap = _NO_GAP * (_BLUR_WIDTH / sides(boxes)[..., 0].clamp(min=1)).clamp(max=1)

    on_left = ((cut[..., None, None] - columns).sign() + 1) / 2  # the cut's own column is shared
    parts = _extents((probability + solid)[:, :, None] * torch.stack([on_left, 1 - on_left], 2))
    # Neighbours stand about equally tall. A head or a tail beside a body does not.
    level = ((sides(parts)[..., 1].amin(2) - _UNEQUAL) / (_EQUAL - _UNEQUAL)).clamp(0, 1)
    parts = boxes[:, :, None, None, :2] + sides(boxes)[:, :, None, None] * parts.unflatten(3, (2, 2))
    return parts.flatten(3), ((1 - floor / no_gap) / _SURE_GAP).clamp(0, 1) * level


def _extents(squares: Tensor) -> Tensor:
    """The box round the mass of each of ``squares`` (Tensor[..., side, side]), in shares of the side."""
    profiles = torch.stack([squares.sum(-2), squares.sum(-1)], -2)
    present = profiles > _PRESENT * profiles.amax(-1, keepdim=True)
    cells = torch.arange(_SIDE, device=squares.device)
    return torch.cat([torch.where(present, cells, _SIDE).amin(-1), (present * (cells + 1)).amax(-1)], -1) / _SIDE
