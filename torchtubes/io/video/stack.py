"""An image file with many frames, as a video: a TIFF stack, or an animated PNG, WebP or AVIF."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tifffile import TiffFile
from torch import Tensor

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.video.base import MAX_SIDE, Frame, Selection, Video
from torchtubes.io.video.images import decode, open_image, reporting_damage
from torchtubes.io.video.levels import Levels, measure_levels, sampled_frames
from torchtubes.io.video.paths import is_tiff, regular_file_status
from torchtubes.io.video.tiff import TiffFrames
from torchtubes.tubes import VideoInfo

_ANIMATED_SUFFIXES = (".png", ".webp", ".avif")  # further pictures in a JPEG or HEIC are previews, depth or gain maps


def is_stack(file: Path) -> bool:
    """An unreadable file is none. Reading it as one picture gives the cause."""
    if is_tiff(file) or file.suffix.lower() in _ANIMATED_SUFFIXES:
        with suppress(InputError), _open_frames(file) as frames:
            return len(frames) > 1
    return False


class StackVideo(Video):
    _longest_side = MAX_SIDE

    def __init__(self, file: Path, selection: Selection) -> None:
        self._file = file
        with _open_frames(file) as frames:
            count, (height, width, *_) = len(frames), frames[0].shape
        info = VideoInfo(path=str(file), frames=count, width=width, height=height)
        super().__init__(info, selection, length=count, timed=False)

    def _scan(self) -> Iterator[Frame]:
        with _open_frames(self._file) as frames:
            for number in range(len(frames)):
                yield Frame(number, None, partial(self._load, frames, number))

    @cached_property
    def _levels(self) -> Levels:
        return _measure(self._file, regular_file_status(self._file).st_mtime_ns)

    def _load(self, frames: "TiffFrames | _Animation", number: int) -> Tensor:
        with reporting_damage(self._file):
            values = frames[number]
        if values.shape[:2] != (self.info.height, self.info.width):
            raise InputError(f"{self.name} has frame {number} turned another way. All frames must have one size.")
        return torch.from_numpy(values if values.dtype == np.uint8 else self._levels.to_rgb(values)).permute(2, 0, 1)


class _Animation:
    """Each frame builds on the one before, so none can be read after one that is damaged."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self._broken = image, False
        self._first = int(image.info.get("default_image", 0))  # a PNG's picture for programs that cannot animate

    def __len__(self) -> int:
        return getattr(self._image, "n_frames", 1) - self._first if self._image.format != "MPO" else 1

    def __getitem__(self, number: int) -> np.ndarray:
        if self._broken:
            raise ValueError(f"it is damaged before frame {number}")
        self._broken = True
        self._image.seek(self._first + number)
        values = decode(self._image.copy())
        self._broken = False
        return values


@contextmanager
def _open_frames(file: Path) -> Iterator[TiffFrames | _Animation]:
    if is_tiff(file):
        regular_file_status(file)
        with reporting_damage(file), TiffFile(file) as tiff:
            yield TiffFrames(file, tiff)
    else:
        with open_image(file) as image:
            yield _Animation(image)


@lru_cache(maxsize=1024)
def _measure(file: Path, modified: int) -> Levels:
    """``modified`` keys the cache."""

    def samples() -> Iterator[np.ndarray]:
        with _open_frames(file) as frames:
            for number in sampled_frames(len(frames)):
                with suppress(DamagedFrameError), reporting_damage(file):
                    yield frames[number]

    return measure_levels(samples())
