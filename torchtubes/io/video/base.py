"""What every kind of video shares: choosing frames, limits on their size, and gathering them into chunks."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.tubes import VideoInfo

MIN_SIDE = 16
MAX_VIDEO_SIDE = 8192
MAX_SIDE, MAX_PIXELS = 65_500, 250_000_000  # of an image: the side that an export's JPEG can have, and a phone's size


class Chunk(NamedTuple):
    frames: Tensor  # uint8 [n, 3, H, W], upright and full size
    indices: list[int]
    timestamps: list[float] | None


class Frame(NamedTuple):
    number: int
    seconds: float | None
    pixels: Callable[[], Tensor]  # deferred, so that a skipped frame is never converted. May raise DamagedFrameError
    lost: bool = False  # known to be damaged without a look at its pixels


class Coverage(NamedTuple):
    """What reading a video, or a part of one, has shown."""

    first: int | None  # the number of the first chosen frame
    length: int  # one more than that of the last
    seconds: float  # of the last frame that was met
    any_intact: bool
    damaged: list[list[int]]  # half-open spans of numbers

    def then(self, later: "Coverage") -> "Coverage":
        """With that of the next part, which may overlap this one."""
        damaged = [*self.damaged]
        for start, stop in later.damaged:
            if not damaged or start > damaged[-1][1]:
                damaged.append([start, stop])
            elif stop > damaged[-1][1]:
                damaged[-1] = [damaged[-1][0], stop]
        return Coverage(self.first, later.length, later.seconds, self.any_intact or later.any_intact, damaged)


@dataclass(frozen=True)
class Selection:
    """Which frames to process."""

    start_seconds: float | None = None
    end_seconds: float | None = None
    stride: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.stride, int) or self.stride < 1:
            raise InputError(f"The stride must be a whole number of at least 1, got {self.stride!r}.")
        if not 0 <= self.start < math.inf:
            raise InputError(f"The start must be 0 seconds or later, got {self.start_seconds}.")
        if self.end_seconds is not None and not self.start < self.end_seconds < math.inf:
            raise InputError(f"The end must be a time after the start ({self.start:g} s), got {self.end_seconds}.")

    @property
    def start(self) -> float:
        return round(self.start_seconds or 0.0, 6)  # as timestamps are

    @property
    def end(self) -> float:
        return math.inf if self.end_seconds is None else round(self.end_seconds, 6)


def check_frame_size(name: str, width: int, height: int, longest: int = MAX_VIDEO_SIDE) -> None:
    if min(width, height) < MIN_SIDE or max(width, height) > longest:
        raise InputError(
            f"{name} has frames of {width}x{height}, and each side must be {MIN_SIDE} to {longest} pixels. Resize it."
        )


def check_picture_size(name: str, width: int, height: int) -> None:
    check_frame_size(name, width, height, MAX_SIDE)
    if width * height > MAX_PIXELS:
        raise InputError(f"{name} is {width}x{height}, which is over {MAX_PIXELS // 10**6} megapixels. Resize it.")


class Video(ABC):
    """An opened video. It holds no file open between reads, and can be read any number of times.

    Attributes:
        info: its size is known at once; ``frames`` and ``damaged`` once :meth:`chunks` has run to its end.
        expected_frames: about how many frames :meth:`chunks` will yield, or None where the file does not say.
    """

    _longest_side = MAX_VIDEO_SIDE

    def __init__(self, info: VideoInfo, selection: Selection, *, length: int | None, timed: bool) -> None:
        self.info, self.selection = info, selection
        self.name = info.path or "The video"
        check_frame_size(self.name, info.width, info.height, self._longest_side)
        if not timed and (selection.start or selection.end_seconds is not None):
            raise InputError(f"{self.name} has no timestamps, so a time range means nothing. Leave the range out.")
        if length is not None and info.fps:
            length = max(0, round(min(length, selection.end * info.fps) - selection.start * info.fps))
        self.expected_frames = None if length is None else math.ceil(length / selection.stride)

    @abstractmethod
    def _scan(self) -> Iterator[Frame]:
        """Yields consecutive frames, from the selection's start or before it to the end of the video."""

    def _pick(self, indices: list[int]) -> Iterator[Frame]:
        """Yields ascending frames, among them those of the sorted ``indices`` that exist."""
        return self._scan()

    def _leap(self, last: int, wanted: int) -> Iterator[Frame] | None:
        """A new scan, if it reaches frame ``wanted`` sooner than one that has come as far as frame ``last``."""
        return None

    def chunks(self, size: int) -> Iterator[Chunk]:
        """Yields the selected frames that are intact, up to ``size`` at a time. Each chunk has memory of its own."""
        selected = self._selected()
        shape = (size, self.info.height, self.info.width, 3)
        while True:
            # Channels last, as decoders write them: a frame arrives by one plain copy.
            pixels = torch.empty(shape, dtype=torch.uint8, device="cpu").permute(0, 3, 1, 2)
            indices, timestamps = [], []
            for row, (frame, picture) in enumerate(islice(selected, size)):
                pixels[row].numpy()[...] = picture.numpy()  # NumPy's copy starts no thread pool
                indices.append(frame.number)
                if frame.seconds is not None:
                    timestamps.append(frame.seconds)
            if not indices:
                return
            yield Chunk(pixels[: len(indices)], indices, timestamps or None)

    def _selected(self) -> Iterator[tuple[Frame, Tensor]]:
        first, length, seconds, intact = None, 0, 0.0, 0
        damaged: list[list[int]] = []
        for frame in self._scan():
            seconds = frame.seconds or 0.0
            if seconds >= self.selection.end:
                break
            length = frame.number + 1
            if first is None and seconds >= self.selection.start:
                first = frame.number
            if first is None:
                continue
            picture, lost = None, frame.lost
            if not lost and (frame.number - first) % self.selection.stride == 0:
                with suppress(DamagedFrameError):
                    picture = frame.pixels()
                lost = picture is None
            if lost:
                start = damaged.pop()[0] if damaged and damaged[-1][1] == frame.number else frame.number
                damaged.append([start, frame.number + 1])
            elif picture is not None:
                intact += 1
                yield frame, picture
        self.conclude(Coverage(first, length, seconds, intact > 0, damaged))

    def conclude(self, coverage: Coverage) -> None:
        """Completes ``info`` once all has been read, or raises why there was nothing to read."""
        first, length, seconds, intact, damaged = coverage
        if first is None:
            raise InputError(
                f"{self.name} has no frame in the time range from {self.selection.start:g} s: "
                f"the nearest is at {seconds:g} s. Widen the range."
            )
        if not intact:
            raise InputError(f"{self.name} is damaged in all the chosen frames, from {first} to {length - 1}.")
        self.info = replace(self.info, frames=length, damaged=tuple((start, stop) for start, stop in damaged))
        if damaged:
            count = sum(stop - start for start, stop in damaged)
            warnings.warn(f"{self.name} is damaged: {count} of its frames are left out.", stacklevel=1)

    def read(self, indices: Iterable[int], *, skip_damaged: bool = False) -> Iterator[tuple[int, Tensor]]:
        """Yields ``(index, uint8 Tensor[3, H, W])`` for each distinct index, in ascending order."""
        wanted = sorted({int(index) for index in indices})
        frames = self._pick(wanted)
        for index in wanted:
            frame = next((frame for frame in frames if frame.number >= index), None)
            if frame is None or frame.number != index:
                raise InputError(f"{self.name} has no frame {index}. Frames count from 0.")
            try:
                yield index, frame.pixels().contiguous()
            except DamagedFrameError:
                if not skip_damaged:
                    raise
