"""Turning a stored picture into the one that a player shows."""

import struct
from dataclasses import dataclass
from typing import Self

import av
from torch import Tensor


@dataclass(frozen=True)
class Display:
    """Stretch to ``width`` x ``height`` for square pixels, then transpose, then flip."""

    width: int
    height: int
    transpose: bool = False
    flips: tuple[int, ...] = ()

    @classmethod
    def of(cls, stream: av.VideoStream, frame: av.VideoFrame) -> Self:
        width = round(frame.width * (stream.sample_aspect_ratio or 1))
        matrix = frame.side_data.get("DISPLAYMATRIX")  # not frame.rotation, which loses a mirror
        if matrix is None:
            return cls(width, frame.height)
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
        transpose = abs(b) > abs(a)
        across, down = (c, b) if transpose else (a, d)
        return cls(width, frame.height, transpose, tuple(dim for dim, sign in ((-1, across), (-2, down)) if sign < 0))

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.transpose else (self.width, self.height)

    def upright(self, pixels: Tensor) -> Tensor:
        pixels = pixels.transpose(-1, -2) if self.transpose else pixels
        return pixels.flip(self.flips) if self.flips else pixels
