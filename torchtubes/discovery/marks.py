"""Checking the box that a user marks."""

import math
import re
from collections.abc import Sequence

from torch import Tensor
from torchvision.tv_tensors import BoundingBoxes

from torchtubes.errors import InputError
from torchtubes.ops.boxes import sides
from torchtubes.tubes import Tubes

MIN_SIDE = 8
_OVERHANG = 0.1  # of a side: a box drawn this far over the frame's edge is clipped

Box = tuple[float, float, float, float]


def check_box(box: str | Sequence[float] | Tensor, width: int, height: int) -> Box:
    """Returns ``box`` clipped to the frame, or raises an error that says what is wrong with it."""

    def refuse(fault: str) -> InputError:
        return InputError(
            f"The box {fault}. Give X1,Y1,X2,Y2: its left, top, right and bottom in pixels of the "
            f"{width}x{height} frame, with each side at least {MIN_SIDE} pixels long. Or give auto."
        )

    if isinstance(box, BoundingBoxes) and box.format.name != "XYXY":
        raise refuse(f"is in the format {box.format.name}")
    try:
        x1, y1, x2, y2 = values = [float(value) for value in _items(box)]
    except (TypeError, ValueError) as error:
        raise refuse(f"{box!r} is not four numbers") from error
    shown = ",".join(f"{value:g}" for value in values)
    if not all(map(math.isfinite, values)):
        raise refuse(f"{shown} is not four finite numbers")
    if any(values) and all(0 <= value <= 1 for value in values):
        raise refuse(f"{shown} seems to be in shares of the frame")
    if x2 <= x1 or y2 <= y1:
        sized = min(x2, y2) >= MIN_SIDE and x1 + x2 <= width and y1 + y2 <= height
        hint = f" (if that is X,Y,WIDTH,HEIGHT, you mean {x1:g},{y1:g},{x1 + x2:g},{y1 + y2:g})" if sized else ""
        raise refuse(f"{shown} is empty{hint}")
    if max(-x1, x2 - width) > _OVERHANG * (x2 - x1) or max(-y1, y2 - height) > _OVERHANG * (y2 - y1):
        raise refuse(f"{shown} reaches outside the frame")
    x1, y1, x2, y2 = max(x1, 0.0), max(y1, 0.0), min(x2, float(width)), min(y2, float(height))
    if min(x2 - x1, y2 - y1) < MIN_SIDE:
        raise refuse(f"{shown} is too small, at {x2 - x1:g}x{y2 - y1:g} pixels")
    return x1, y1, x2, y2


def _items(box: str | Sequence[float] | Tensor) -> Sequence[str | float]:
    if isinstance(box, str):
        return re.split(r"\s*,\s*|\s+", box.strip("[]() "))
    if isinstance(box, Tensor):
        return box.flatten().tolist()
    return box


def choose_mark(tubes: Tubes, frame: int | None) -> tuple[Box, int, bool]:
    """The box that stands in for a user's: from the best of ``tubes``, in ``frame`` or else where it is clearest.

    Returns:
        The box, its frame, and whether its tube is kept.
    """
    info = tubes.video
    found = tubes.sparse
    usable = (sides(found.boxes) >= MIN_SIDE).all(1)
    if frame is not None:
        usable &= tubes.frames[found.columns] == frame
    if not usable.any():
        where = "" if frame is None else f" in frame {frame}"
        raise InputError(f"Found no moving object{where} to start from. Mark one with a box X1,Y1,X2,Y2.")
    row = int(found.rows[usable][0])
    own = found[usable & (found.rows == row)]
    boxes, shapes = own.boxes, sides(own.boxes).log()
    # A box of an unusual size, or at the frame's edge, tends to hold two objects or part of one.
    oddness = (shapes - shapes.quantile(0.5, dim=0)).abs().sum(1)
    cut_off = (boxes[:, :2] < 2).any(1) | (boxes[:, 2] > info.width - 2) | (boxes[:, 3] > info.height - 2)
    best = int((own.box_scores - oddness - cut_off.float()).argmax())
    x1, y1, x2, y2 = boxes[best].tolist()
    return (x1, y1, x2, y2), int(tubes.frames[own.columns[best]]), bool(tubes.keep[row])
