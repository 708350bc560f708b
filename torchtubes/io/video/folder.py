"""A folder of images as a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.video.base import Frame, Selection, Video, check_frame_size
from torchtubes.io.video.paths import frame_files, regular_file_status
from torchtubes.tubes import VideoInfo


class FolderVideo(Video):
    def __init__(self, folder: Path, selection: Selection) -> None:
        self._files = frame_files(folder)
        if not self._files:
            raise InputError(f"{folder} holds no frames. Give a video file, or a folder of images such as 0001.jpg.")
        _, height, width = _read_rgb(self._files[0]).shape
        info = VideoInfo(path=str(folder), frames=len(self._files), width=width, height=height)
        super().__init__(info, selection, length=len(self._files), timed=False)

    def _scan(self) -> Iterator[Frame]:
        return (Frame(index, None, partial(self._load, file)) for index, file in enumerate(self._files))

    def _load(self, file: Path) -> Tensor:
        pixels = _read_rgb(file)
        if pixels.shape[1:] != (self.info.height, self.info.width):
            raise InputError(
                f"{file} is {pixels.shape[2]}x{pixels.shape[1]}, but {self._files[0].name} is "
                f"{self.info.width}x{self.info.height}. All frames in a folder must have one size."
            )
        return pixels


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    """Opens an image, and reports one that turns out to be unreadable within the block."""
    regular_file_status(file)
    try:
        with Image.open(file) as image:
            yield image
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{file} is not a readable image: {error}") from error


def _read_rgb(file: Path) -> Tensor:
    with open_image(file) as image:
        check_frame_size(str(file), *image.size)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1)
