"""One object's mask in one frame, small enough to keep one for every box of a collection."""

import math
import zlib
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np

from torchtubes.annotations.painting import Rectangle

_LEAST_REMNANT = 0.2  # a mask that keeps less of itself showed another's object, and only a rim is left


class Mask(NamedTuple):
    window: Rectangle  # the pixels that its box touches. It has none elsewhere
    packed: bytes

    @classmethod
    def of(cls, window: Rectangle, pixels: np.ndarray) -> Self:
        return cls(window, zlib.compress(np.packbits(pixels).tobytes()))

    @property
    def pixels(self) -> np.ndarray:
        """bool [h, w], over the window."""
        left, top, right, bottom = self.window
        bits = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        return np.unpackbits(bits, count=(bottom - top) * (right - left)).view(bool).reshape(bottom - top, right - left)

    def in_frame(self, height: int, width: int) -> np.ndarray:
        """bool [height, width]."""
        frame = np.zeros((height, width), bool)
        frame[slices(self.window)] = self.pixels
        return frame

    def pose(self) -> tuple[float, float, int, float]:
        """The centroid's x and y, the area, and the long axis' angle in degrees, clockwise from the x axis."""
        rows, columns = self.pixels.nonzero()
        if not len(rows):
            return math.nan, math.nan, 0, math.nan
        x, y = columns - columns.mean(), rows - rows.mean()
        angle = math.degrees(math.atan2(2 * x @ y, x @ x - y @ y) / 2)
        return self.window[0] + 0.5 + float(columns.mean()), self.window[1] + 0.5 + float(rows.mean()), len(rows), angle


VideoMasks = dict[int, dict[int, Mask]]  # by frame, then by tube id


def window_of(box: Sequence[float]) -> Rectangle:
    return math.floor(box[0]), math.floor(box[1]), math.ceil(box[2]), math.ceil(box[3])


def shared_window(first: Rectangle, second: Rectangle) -> Rectangle | None:
    (left, top), (right, bottom) = map(max, first[:2], second[:2]), map(min, first[2:], second[2:])
    return (left, top, right, bottom) if left < right and top < bottom else None


def slices(window: Rectangle, origin: Sequence[int] = (0, 0)) -> tuple[slice, slice]:
    """The window's rows and columns in an array whose top left corner is at ``origin``."""
    return slice(window[1] - origin[1], window[3] - origin[1]), slice(window[0] - origin[0], window[2] - origin[0])


def without_overlaps(masks: Sequence[Mask]) -> list[Mask]:
    """One frame's masks. A pixel that several claim goes to the one whose box is smaller, or centred nearer."""
    claimed = [mask.pixels for mask in masks]
    kept = [pixels.copy() for pixels in claimed]
    for one, other in permutations(range(len(masks)), 2):
        own, rival = masks[one].window, masks[other].window
        if shared := shared_window(own, rival):
            lead = _claim(rival, shared) - _claim(own, shared)
            loses = lead >= 0 if other < one else lead > 0
            kept[one][slices(shared, own)] &= ~(claimed[other][slices(shared, rival)] & loses)
    return [
        Mask.of(mask.window, rest & (rest.sum() >= _LEAST_REMNANT * whole.sum()))
        for mask, rest, whole in zip(masks, kept, claimed, strict=True)
    ]


def _claim(window: Rectangle, place: Rectangle) -> np.ndarray:
    """At each pixel of ``place``, the log density of a Gaussian that is as wide as the window."""
    left, top, right, bottom = window
    y, x = np.ogrid[slices(place)]
    across, down = (2 * x + 1 - left - right) / (right - left), (2 * y + 1 - top - bottom) / (bottom - top)
    return -(across**2 + down**2) / 2 - math.log((right - left) * (bottom - top))
