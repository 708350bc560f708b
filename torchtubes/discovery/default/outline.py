"""Widening a box to limbs and other parts that stick out of it."""

import torch
from torch import Tensor

from torchtubes.discovery.default.features import CELL, Layout
from torchtubes.discovery.default.scene import View
from torchtubes.ops.boxes import centres, sides

_REACH = 4  # cells
_MIN_THICKNESS = 3  # pixels of a patch


def enclose_foreground(view: View, boxes: Tensor, layout: Layout) -> Tensor:
    """Moves each side of ``boxes`` (Tensor[N, 4]) out to where the foreground that crosses it ends.

    Foreground that goes on beyond a few cells is a neighbour, a shadow or noise, and the side stays where it is.
    So it does when the camera moves, which leaves ghosts beside objects.
    """
    reach, sizes = _REACH * CELL, sides(boxes)
    moving = layout.cut(view.foreground, centres(boxes) / 2, sizes / 2, _REACH)[:, 0] > 0.5
    columns, rows = moving[:, reach:-reach].sum(1), moving[:, :, reach:-reach].sum(2)
    outwards = torch.stack(
        [columns[:, :reach].flip(1), rows[:, :reach].flip(1), columns[:, -reach:], rows[:, -reach:]], 1
    )
    lengths = (outwards >= _MIN_THICKNESS).cumprod(2).sum(2)
    widens = view.steady & (lengths < reach)
    growth = lengths * widens * layout.cell_sizes(sizes).repeat(1, 2) / CELL
    return torch.cat([boxes[:, :2] - growth[:, :2], boxes[:, 2:] + growth[:, 2:]], 1)
