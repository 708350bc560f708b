"""Masks as polygons, for formats that know no holes."""

from collections import defaultdict
from functools import reduce

import numpy as np
from scipy.ndimage import find_objects, label
from scipy.spatial import KDTree

from torchtubes.masks.mask import Mask

# For each side of a pixel, clockwise: the step to its neighbour there, and the corners where it starts and ends.
_SIDES = (((0, -1), (0, 0), (1, 0)), ((1, 0), (1, 0), (1, 1)), ((0, 1), (1, 1), (0, 1)), ((-1, 0), (0, 1), (0, 0)))


def polygons(mask: Mask) -> list[np.ndarray]:
    """The (x, y) points [N, 2] of each separate piece, in the frame. A cut of no width leads to each of its holes."""
    pieces, _ = label(mask.pixels, np.ones((3, 3)))
    return [
        joined(_rings(pieces[rows, columns] == number)) + np.add(mask.window[:2], (columns.start, rows.start))
        for number, (rows, columns) in enumerate(find_objects(pieces), 1)
    ]


def joined(rings: list[np.ndarray]) -> np.ndarray:
    """One polygon, which goes out to each further ring by the shortest way, round it, and back."""

    def splice(path: np.ndarray, ring: np.ndarray) -> np.ndarray:
        distances, nearest = KDTree(path).query(ring)
        entry = distances.argmin()
        return np.concatenate([path[: nearest[entry] + 1], ring[entry:], ring[: entry + 1], path[nearest[entry] :]])

    return reduce(splice, sorted(rings, key=len, reverse=True))


def _rings(pixels: np.ndarray) -> list[np.ndarray]:
    """Closed paths through the middles of the sides that part set pixels from unset ones."""
    padded, (height, width) = np.pad(pixels, 1), pixels.shape
    onward = defaultdict(list)
    for (dx, dy), start, end in _SIDES:
        exposed = np.argwhere(pixels & ~padded[1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width])
        for y, x in exposed.tolist():
            onward[x + start[0], y + start[1]].append((x + end[0], y + end[1]))
    rings = []
    for first in list(onward):
        corners = [first]
        while onward[corners[-1]]:
            corners.append(onward[corners[-1]].pop())
        if len(corners) > 1:
            points = np.add(corners[:-1], corners[1:]) / 2
            turns = (np.roll(points, 1, 0) + np.roll(points, -1, 0) != 2 * points).any(1)
            rings.append(points[turns])
    return rings
