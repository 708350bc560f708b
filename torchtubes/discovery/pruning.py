"""Which objects move with the marked one."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.shots import BLOCK
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import area, centres
from torchtubes.sparse import SparseBoxes

MIN_COSINE = 0.5
_MIN_TRAVEL = 0.15  # of the marked object's size: less has no clear direction


def moves_with_marked(displacements: Tensor, still: float | Tensor = 1.0) -> Tensor:
    """Eq. 7: whether each of ``displacements`` (Tensor[..., K, 2]) points the way of the first, as Tensor[..., K].

    A displacement shorter than ``still`` has no direction. All objects agree with a marked object that is still,
    and a still object agrees with no other.
    """
    moving = displacements.norm(dim=-1) >= still
    directions = F.normalize(displacements, dim=-1)
    aligned = (directions * directions[..., :1, :]).sum(-1) > MIN_COSINE
    return ~moving[..., :1] | (moving & aligned)


def find_strays(boxes: SparseBoxes, cameras: Tensor) -> list[tuple[int, int]]:
    """Applies that rule, camera motion apart, over windows that grow until row 0, the marked one, has a direction.

    Args:
        cameras (Tensor[T, 3, 3]): from the frame before to each one.

    Returns:
        A row and a window's last column, wherever that row disagrees, in order of time.
    """
    boxes = boxes[(boxes.rows * len(cameras) + boxes.columns).argsort()]
    later = ((boxes.rows.diff() == 0) & (boxes.columns.diff() == 1)).nonzero()[:, 0] + 1
    later = later[boxes.columns[later].argsort(stable=True)]
    resting = project(cameras[boxes.columns[later]], centres(boxes.boxes[later - 1])[..., None])[..., 0]
    boxes, steps = boxes[later], centres(boxes.boxes[later]) - resting

    strays, marked = [], boxes[boxes.rows == 0]
    start, travel, previous = 0, 0 * steps.sum(0), -1
    for end, step, side in zip(marked.columns.tolist(), steps[boxes.rows == 0], area(marked.boxes).sqrt(), strict=True):
        if end != previous + 1:  # it was hidden
            start, travel = end - 1, 0 * travel
        previous, travel = end, travel + step
        if (end - start) % BLOCK == 0 and travel.norm() >= _MIN_TRAVEL * side:
            within = slice(*torch.searchsorted(boxes.columns, later.new_tensor([start, end]), right=True).tolist())
            rows, places, counts = boxes.rows[within].unique(return_inverse=True, return_counts=True)
            agrees = moves_with_marked(
                steps.new_zeros(len(rows), 2).index_add(0, places, steps[within]), _MIN_TRAVEL * side / 3
            )
            strays += [(row, end) for row in rows[~agrees & (counts == end - start)].tolist()]
            start, travel = end, 0 * travel
    return strays
