"""Telling whether a box holds two objects side by side."""

import torch
from torch import Tensor

from torchtubes.motion import FLOW_STRIDE
from torchtubes.ops.boxes import sides
from torchtubes.ops.images import sample_boxes

_SIDE = 24  # boxes are resampled to squares of this many cells
_BLUR_WIDTH = 48  # in a box this narrow, blur nearly fills a real gap. In a wider one, a real gap is deeper


def split_in_two(boxes: Tensor, probability: Tensor, solid: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts each of ``boxes`` (Tensor[B, N, 4]) at its emptiest column that leaves a quarter of the mass on each side.

    Returns:
        The two parts (Tensor[B, N, 2, 4]), and how likely it is that they are two objects (Tensor[B, N]).
    """
    probability, solid = sample_boxes(torch.cat([probability, solid], 1), boxes / FLOW_STRIDE, _SIDE).unbind(1)
    columns = torch.arange(_SIDE, device=boxes.device)
    mass = solid.sum(2)  # [B, N, column]
    left, right = mass[:, :, None] * (columns[:, None] >= columns), mass[:, :, None] * (columns[:, None] <= columns)
    share = (left.sum(3) - mass / 2) / mass.sum(2, keepdim=True).clamp(min=1e-3)
    peaks = torch.minimum(left.amax(3), right.amax(3))
    floor, cut = torch.where((share - 0.5).abs() < 0.25, mass / peaks.clamp(min=1e-3), 1).min(2)
    highest = 0.9 * (_BLUR_WIDTH / sides(boxes)[..., 0].clamp(min=1)).clamp(max=1)

    on_left = ((cut[..., None, None] - columns).sign() + 1) / 2  # the cut's own column is shared
    parts = _extents(torch.stack([probability * on_left, probability * (1 - on_left)], 2))
    # Neighbours stand about equally tall. A head or a tail beside a body does not.
    level = ((sides(parts)[..., 1].amin(2) - 0.45) / 0.25).clamp(0, 1)
    parts = boxes[:, :, None, None, :2] + sides(boxes)[:, :, None, None] * parts.unflatten(3, (2, 2))
    return parts.flatten(3), (2.25 * (1 - floor / highest)).clamp(0, 1) * level


def _extents(squares: Tensor) -> Tensor:
    """The box round the mass of each of ``squares`` (Tensor[..., side, side]), in shares of the side."""
    profiles = torch.stack([squares.sum(-2), squares.sum(-1)], -2)
    present = profiles > 0.25 * profiles.amax(-1, keepdim=True)
    cells = torch.arange(_SIDE, device=squares.device)
    return torch.cat([torch.where(present, cells, _SIDE).amin(-1), (present * (cells + 1)).amax(-1)], -1) / _SIDE
