"""A folder of images, or one photograph, as a video."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.video.base import MAX_SIDE, Frame, Selection, Video
from torchtubes.io.video.images import read_image
from torchtubes.io.video.levels import Levels, full_scale, measure_levels, sampled_frames
from torchtubes.io.video.paths import frame_files, regular_file_status
from torchtubes.tubes import VideoInfo


class FolderVideo(Video):
    _longest_side = MAX_SIDE

    def __init__(self, folder: Path, selection: Selection) -> None:
        self._files = frame_files(folder) if folder.is_dir() else [folder]
        if not self._files:
            raise InputError(f"{folder} holds no frames. Give a video file, or a folder of images such as 0001.jpg.")
        # If none is readable, reading the first again raises the cause.
        self._first, values = next(_readable(self._files), None) or (self._files[0], read_image(self._files[0]))
        self._measured = values.dtype != np.uint8
        info = VideoInfo(path=str(folder), frames=len(self._files), width=values.shape[1], height=values.shape[0])
        super().__init__(info, selection, length=len(self._files), timed=False)

    def _scan(self) -> Iterator[Frame]:
        return (Frame(index, None, partial(self._load, file)) for index, file in enumerate(self._files))

    @cached_property
    def _levels(self) -> Levels:
        samples = (self._files[index] for index in sampled_frames(len(self._files)))
        return _measure(tuple((file, regular_file_status(file, may_be_empty=True).st_mtime_ns) for file in samples))

    def _load(self, file: Path) -> Tensor:
        values = read_image(file)
        if values.shape[:2] != (self.info.height, self.info.width):
            raise InputError(
                f"{file} is {values.shape[1]}x{values.shape[0]}, but {self._first.name} is "
                f"{self.info.width}x{self.info.height}. All frames in a folder must have one size. "
                "For photographs, use `torchtubes detect`."
            )
        if values.dtype != np.uint8:
            values = (self._levels if self._measured else full_scale(values)).to_rgb(values)
        return torch.from_numpy(values).permute(2, 0, 1)


def _readable(files: Iterable[Path]) -> Iterator[tuple[Path, np.ndarray]]:
    for file in files:
        with suppress(DamagedFrameError):
            yield file, read_image(file)


@lru_cache(maxsize=1024)
def _measure(versions: tuple[tuple[Path, int], ...]) -> Levels:
    """Each file comes with its modification time, which keys the cache."""
    return measure_levels(values for _, values in _readable(file for file, _ in versions) if values.dtype != np.uint8)
