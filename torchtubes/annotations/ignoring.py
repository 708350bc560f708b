"""Parts of the frame in which nothing is a label: a clock, a tree, a far field."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.tubes import VideoInfo

Area = Sequence[float] | str | os.PathLike[str]  # a box, also as the text "X1,Y1,X2,Y2", or the path of a mask

IGNORED_SHARE = 0.5  # a box with this much of its area in a region is ignored
_ASPECT_TOLERANCE = 0.02  # between a mask and the frame, for the rounding of a resized picture
_MASK_CELLS = 32  # along a frame's longer side. Finer cells would take too many boxes to cover a mask


class Region(NamedTuple):
    """A box to ignore from frame ``first`` to frame ``last``, or to the end."""

    box: Sequence[float]
    first: int = 0
    last: int | None = None

    def covers(self, frames: Tensor) -> Tensor:
        return (frames >= self.first) & (frames <= (math.inf if self.last is None else self.last))


class Ignored(NamedTuple):
    """What is ignored in every frame of every video."""

    boxes: tuple[tuple[float, ...], ...] = ()
    masks: tuple[tuple[str, Image.Image], ...] = ()  # each with its path

    @classmethod
    def read(cls, areas: Area | Sequence[Area]) -> Self:
        single = isinstance(areas, str | os.PathLike) or any(isinstance(item, int | float) for item in areas)
        boxes, masks = [], []
        listed: Any = [areas] if single else areas
        for area in listed:
            if isinstance(area, os.PathLike) or (isinstance(area, str) and re.search(r"[^-\d.,\s()\[\]]", area)):
                masks.append((os.fspath(area), _read_mask(area)))
            else:
                boxes.append(_read_box(area))
        return cls(tuple(boxes), tuple(masks))

    def hides(self, boxes: Tensor, video: VideoInfo) -> Tensor:
        """Tensor[N]: which of ``boxes`` (Tensor[N, 4], inside the frame) lie mostly in the ignored area."""
        if not self.boxes and not self.masks:
            return boxes.new_zeros(len(boxes), dtype=torch.bool)
        area = torch.from_numpy(self._paint(video))
        sums = torch.nn.functional.pad(area.cumsum(0, dtype=torch.int32).cumsum(1, dtype=torch.int32), (1, 0, 1, 0))
        x1, y1, x2, y2 = boxes.round().long().T
        inside = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
        return inside >= IGNORED_SHARE * ((x2 - x1) * (y2 - y1)).clamp(min=1)

    def regions(self, video: VideoInfo) -> list[Region]:
        """The boxes, and boxes that together cover the masks."""
        covers = _cover(self._replace(boxes=())._paint(video)) if self.masks else []
        return [Region(box) for box in (*self.boxes, *covers)]

    def _paint(self, video: VideoInfo) -> np.ndarray:
        name, size = video.path or "the video", (video.width, video.height)
        area = np.zeros(size[::-1], dtype=bool)
        for box in self.boxes:
            x1, y1, x2, y2 = (max(round(value), 0) for value in box)
            area[y1:y2, x1:x2] = True
        for path, mask in self.masks:
            if not math.isclose(mask.width * video.height, mask.height * video.width, rel_tol=_ASPECT_TOLERANCE):
                raise InputError(
                    f"The mask {path} is {mask.width}x{mask.height}, but {name} is {video.width}x{video.height}. "
                    "Paint the mask over one of its frames."
                )
            area |= np.asarray(mask.resize(size, Image.Resampling.NEAREST))
        return area


def _cover(mask: np.ndarray) -> list[list[int]]:
    """Each row's runs of the cells that ``mask`` touches, merged with like runs in the rows above."""
    cell = math.ceil(max(mask.shape) / _MASK_CELLS)
    touched = torch.nn.functional.max_pool2d(torch.from_numpy(mask)[None].float(), cell, ceil_mode=True)[0]
    boxes: list[list[int]] = []
    above: dict[tuple[int, int], list[int]] = {}
    for row, cells in enumerate(torch.nn.functional.pad(touched, (1, 1))):
        runs = {}
        for left, right in (cells.diff().nonzero().reshape(-1, 2) * cell).tolist():
            if (box := above.get((left, right))) is None:
                boxes.append(box := [left, row * cell, right, 0])
            box[3] = (row + 1) * cell
            runs[left, right] = box
        above = runs
    return boxes


def _read_box(area: Any) -> tuple[float, ...]:
    try:
        values = area.strip(" ()[]").replace(",", " ").split() if isinstance(area, str) else area
        x1, y1, x2, y2 = box = tuple(map(float, values))
    except (TypeError, ValueError):
        raise InputError(f"A region to ignore is X1,Y1,X2,Y2 in pixels, or a mask image; got {area!r}.") from None
    if not (all(map(math.isfinite, box)) and x2 - max(x1, 0) >= 1 and y2 - max(y1, 0) >= 1):
        raise InputError(f"The region {area!r} holds no pixel. Give its left, top, right and bottom in pixels.")
    return box


def _read_mask(path: str | os.PathLike[str]) -> Image.Image:
    """What is painted on a transparent picture, or else what is not black."""
    try:
        with Image.open(path) as image:
            pixels = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the mask {path}: {getattr(error, 'strerror', None) or error}.") from error
    opacity = pixels[..., 3]
    paint = opacity if opacity.min() < opacity.max() else pixels[..., :3].max(2)
    mask = paint > paint.max() / 4  # above JPEG's noise, and below the darker colours of a palette
    if mask.all() or not mask.any():
        raise InputError(f"The mask {path} has one colour. Paint what to ignore in white, and the rest in black.")
    return Image.fromarray(mask)
