"""Painting unsure regions out of a frame, so that no trainer can take them for background."""

from math import ceil, floor
from typing import NamedTuple, Self

from torch import Tensor

GREY = 114  # what YOLO trainers pad images with

Rectangle = tuple[int, int, int, int]  # xyxy


class Painting(NamedTuple):
    """All of ``hidden`` turns grey, except where it meets ``spared``."""

    hidden: tuple[Rectangle, ...] = ()
    spared: tuple[Rectangle, ...] = ()

    @classmethod
    def of(cls, unsure: Tensor, labels: Tensor) -> Self:
        """From boxes inside the frame (Tensor[M, 4] and Tensor[N, 4]). A pixel that a box touches belongs to it."""
        if not (hidden := _rectangles(unsure)):
            return cls()
        return cls(hidden, tuple(own for own in _rectangles(labels) if any(_meet(own, other) for other in hidden)))

    def apply(self, frame: Tensor) -> Tensor:
        """``frame`` (uint8 [3, H, W]) as painted. It is not changed itself."""
        if not self.hidden:
            return frame
        painted = frame.clone()
        for x1, y1, x2, y2 in self.hidden:
            painted[:, y1:y2, x1:x2] = GREY
        for x1, y1, x2, y2 in self.spared:
            painted[:, y1:y2, x1:x2] = frame[:, y1:y2, x1:x2]
        return painted


def _rectangles(boxes: Tensor) -> tuple[Rectangle, ...]:
    return tuple(sorted({(floor(x1), floor(y1), ceil(x2), ceil(y2)) for x1, y1, x2, y2 in boxes.tolist()}))


def _meet(first: Rectangle, second: Rectangle) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]
