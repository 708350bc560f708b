"""MOTS text: ``frame id class height width code``, with frames from 1, and each mask in COCO's run-length code."""

from pathlib import Path

import numpy as np

from torchtubes.errors import InputError
from torchtubes.io.text import read_lines
from torchtubes.masks.mask import Mask, VideoMasks

OBJECT_CLASS = 2  # the only one that TrackEval scores
IGNORED_CLASS, IGNORED_ID = 10, 10_000

# A number is written five bits at a time, lowest first, as characters from "0" on.
_ZERO, _BITS, _MORE, _SIGN = ord("0"), 0x1F, 0x20, 0x10


def mots_line(number: int, track: int, kind: int, mask: Mask, height: int, width: int) -> str:
    return f"{number} {track} {kind} {height} {width} {_encode(_runs(mask, height, width))}\n"


def read_mots(path: Path, height: int, width: int) -> VideoMasks:
    """The objects' masks in frames of that size, which here count from 0. Regions to ignore are left out."""
    masks = VideoMasks()
    for line, text in read_lines(path).items():
        try:
            *numbers, code = text.split()
            if len(numbers) != 5 or not all(map(str.isdecimal, numbers)) or int(numbers[0]) < 1:
                raise ValueError("it should be MOTS text: frame (from 1), id, class, height, width, run-length code")
            number, track, kind, *size = map(int, numbers)
            if size != [height, width]:
                raise ValueError(f"its mask is {size[1]}x{size[0]}, but the video is {width}x{height}")
            if track in masks.get(number - 1, {}):
                raise ValueError(f"id {track} has a second mask in frame {number}")
            if kind != IGNORED_CLASS and (mask := _from_runs(_decode(code), height, width)):
                masks.setdefault(number - 1, {})[track] = mask
        except ValueError as error:
            raise InputError(f"Line {line} of {path} cannot be used: {error}.") from error
    return masks


def _runs(mask: Mask, height: int, width: int) -> list[int]:
    """The lengths of the frame's unset and set runs in turn, column by column."""
    columns, rows = np.diff(np.pad(mask.pixels, ((1, 1), (0, 0))), axis=0).T.nonzero()
    places, times = np.unique((columns + mask.window[0]) * height + rows + mask.window[1], return_counts=True)
    changes = places[(times == 1) & (places < height * width)]  # a run that goes on in the next column has no end there
    return np.diff(changes, prepend=0, append=height * width).tolist()


def _from_runs(runs: list[int], height: int, width: int) -> Mask | None:
    if min(runs, default=0) < 0 or sum(runs) != height * width:
        raise ValueError("its run-length code does not fill the frame")
    pixels = (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(width, height).T
    rows, columns = (pixels.any(axis).nonzero()[0].tolist() for axis in (1, 0))
    if not rows:
        return None
    left, top, right, bottom = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
    return Mask.of((left, top, right, bottom), pixels[top:bottom, left:right])


def _encode(runs: list[int]) -> str:
    """From the fourth on, a run is given as its difference from the last of its kind."""
    code = bytearray()
    for place, run in enumerate(runs):
        rest = run - runs[place - 2] if place > 2 else run
        while not -_SIGN <= rest < _SIGN:
            code.append(_ZERO + _MORE + (rest & _BITS))
            rest >>= 5
        code.append(_ZERO + (rest & _BITS))
    return code.decode()


def _decode(code: str) -> list[int]:
    runs: list[int] = []
    value, shift = 0, 0
    for digit in (ord(character) - _ZERO for character in code):
        value, shift = value | (digit & _BITS) << shift, shift + 5
        if not digit & _MORE:
            value -= bool(digit & _SIGN) << shift
            runs.append(value + runs[-2] if len(runs) > 2 else value)
            value, shift = 0, 0
    return runs
