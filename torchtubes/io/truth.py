"""True boxes, from MOTChallenge text, one ``x,y,w,h`` line per frame, or a folder of masks."""

import itertools
import math
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.text import parse_rows, read_lines
from torchtubes.io.video.images import open_image
from torchtubes.io.video.paths import frame_files

NO_IDENTITY = -1  # the id of a box that is not followed over time, and may hold several objects that touch

_Box = tuple[float, float, float, float]
_Annotations = dict[int, list[tuple[int, _Box]]]  # for each annotated frame, its ids and xyxy boxes
_FORMS = "frame,id,left,top,width,height,... or x,y,w,h"
_VOID = 255  # beside other labels, DAVIS marks undecided pixels so
_WHITE = 0xFFFFFF
_MAX_SHADES = 24


@dataclass(frozen=True, kw_only=True, eq=False)
class Truth:
    """``N`` objects over ``T`` annotated frames, laid out as ``Tubes`` is.

    Attributes:
        boxes (Tensor[N, T, 4]): xyxy in pixels from 0; zero where the object is absent.
        visible (Tensor[N, T]): whether the object has a box in the frame.
        ids (Tensor[N]): the objects' ids. As many rows as one frame needs have ``NO_IDENTITY``.
        frames (Tensor[T]): the annotated frames, ascending, counted from 0.
        ignored: for a frame's number, the regions (Tensor[R, 4]) in which an unmatched box does not count.
        length: how many frames the video must have, where the format tells.
        size: the width and height that its frames must have, where the format tells.
    """

    boxes: Tensor
    visible: Tensor
    ids: Tensor
    frames: Tensor
    ignored: dict[int, Tensor] = field(default_factory=dict)
    length: int | None = None
    size: tuple[int, int] | None = None


def read_truth(path: str | os.PathLike[str]) -> Truth:
    """Reads a text file or a folder of masks onto the CPU."""
    path = Path(path)
    return _read_masks(path) if path.is_dir() else _read_text(path)


def _tabulate(annotations: _Annotations) -> Truth:
    frames = sorted(annotations)
    named = sorted({object_id for objects in annotations.values() for object_id, _ in objects} - {NO_IDENTITY})
    unnamed = (sum(object_id == NO_IDENTITY for object_id, _ in objects) for objects in annotations.values())
    ids = named + [NO_IDENTITY] * max(unnamed, default=0)
    row_of = {object_id: row for row, object_id in enumerate(named)}
    table = np.zeros((len(ids), len(frames), 4), dtype=np.float32)
    for column, frame in enumerate(frames):
        spare_rows = itertools.count(len(named))
        for object_id, box in annotations[frame]:
            table[next(spare_rows) if object_id == NO_IDENTITY else row_of[object_id], column] = box
    boxes = torch.from_numpy(table)
    return Truth(
        boxes=boxes,
        visible=boxes[..., 2] > boxes[..., 0],
        ids=torch.tensor(ids, dtype=torch.int64, device="cpu"),
        frames=torch.tensor(frames, dtype=torch.int64, device="cpu"),
    )


def _read_text(path: Path) -> Truth:
    rows = parse_rows(read_lines(path), path, _FORMS)
    first_line, first = next(iter(rows.items()), (0, []))
    for line, row in rows.items():
        if len(row) != len(first) or not (len(row) == 4 or len(row) >= 6):
            beside = f", and line {first_line} has {len(first)}" if len(row) != len(first) else ""
            raise InputError(f"{path}, line {line} has {len(row)} numbers{beside}. Each line must be {_FORMS}.")
    if len(first) == 4:
        return replace(_tabulate(_from_lines(path, rows)), length=len(rows))
    return _from_mot(path, rows)


def _from_lines(path: Path, rows: dict[int, list[float]]) -> _Annotations:
    annotations: _Annotations = {}
    for frame, (line, (x, y, width, height)) in enumerate(rows.items()):
        absent = all(map(math.isnan, (x, y, width, height))) or width == height == 0
        annotations[frame] = [] if absent else [(1, _box(path, line, x, y, width, height))]
    return annotations


def _from_mot(path: Path, rows: dict[int, list[float]]) -> Truth:
    annotations: _Annotations = {}
    ignored: dict[int, list[_Box]] = {}
    seen = set()
    for line, (frame, object_id, left, top, width, height, *rest) in rows.items():
        if not (frame.is_integer() and object_id.is_integer() and 1 <= frame < 2**31 and abs(object_id) < 2**31):
            raise InputError(
                f"{path}, line {line} has frame {frame:g} and id {object_id:g}. "
                "In MOTChallenge text both are whole numbers, and frames count from 1."
            )
        number, x, y = int(frame) - 1, left - 1, top - 1
        objects = annotations.setdefault(number, [])
        if rest and rest[0] == 0:
            ignored.setdefault(number, []).append((x, y, x + width, y + height))
            continue
        if object_id != NO_IDENTITY and (frame, object_id) in seen:
            raise InputError(f"{path}, line {line} gives id {object_id:g} a second box in frame {frame:g}.")
        seen.add((frame, object_id))
        objects.append((int(object_id), _box(path, line, x, y, width, height)))
    regions = {number: torch.tensor(boxes, device="cpu") for number, boxes in ignored.items()}
    return replace(_tabulate(annotations), ignored=regions)


def _box(path: Path, line: int, x: float, y: float, width: float, height: float) -> _Box:
    if not (width > 0 and height > 0 and math.isfinite(x + y + width + height)):
        raise InputError(
            f"{path}, line {line}: a box needs finite numbers and a size above 0, got {width:g}x{height:g}."
        )
    return x, y, x + width, y + height


def _read_masks(folder: Path) -> Truth:
    files = frame_files(folder)
    numbers = [int(found[-1]) for file in files if (found := re.findall(r"\d+", file.stem))]
    if not files or len(set(numbers)) != len(files):
        raise InputError(f"{folder} must hold masks that are named by their frames' numbers, such as 00000.png.")
    first = 1 if min(numbers) == 1 else 0
    annotations: _Annotations = {}
    for number, file in zip(numbers, files, strict=True):
        labels = _read_labels(file)
        objects = annotations[number - first] = []
        for label in np.unique(labels[labels > 0]):
            rows, columns = np.nonzero(labels == label)
            objects.append((int(label), (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)))
    return replace(_tabulate(annotations), size=(labels.shape[1], labels.shape[0]))


def _read_labels(file: Path) -> np.ndarray:
    """Each pixel's object, or 0."""
    with open_image(file) as image:
        if image.mode in ("P", "I;16"):
            labels = np.asarray(image)
            return np.where(labels == _VOID, 0, labels) if labels[labels != _VOID].any() else labels
        if image.format == "JPEG" or image.getcolors(_MAX_SHADES) is None:  # blurred edges: one object
            return np.where(np.asarray(image.convert("L")) > 127, _WHITE, 0)
        return np.asarray(image.convert("RGB")) @ np.array([1 << 16, 1 << 8, 1])
