"""Reading one image file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import cast

import av
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.video.base import check_frame_size
from torchtubes.io.video.levels import measurements
from torchtubes.io.video.paths import regular_file_status

_FFMPEG_FORMATS = {"format_whitelist": "png_pipe,tiff_pipe,ppm_pipe"}


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    """Opens an image, and reports one that turns out to be unreadable within the block."""
    regular_file_status(file, may_be_empty=True)
    try:
        with Image.open(file) as image:
            yield image
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, av.FFmpegError, Image.DecompressionBombError) as error:
        about_access = isinstance(error, OSError) and error.errno is not None and not isinstance(error, av.FFmpegError)
        raise (InputError if about_access else DamagedFrameError)(f"{file} is not a readable image: {error}") from error


def read_image(file: Path) -> np.ndarray:
    """The upright picture as uint8 [H, W, 3] or, if it has more bits, its own values as [H, W] or [H, W, 3]."""
    try:
        with open_image(file) as image:
            check_frame_size(str(file), *image.size)
            if _has_deep_colour(image):
                return _upright(_read_with_ffmpeg(file), image.getexif())
            ImageOps.exif_transpose(image, in_place=True)
            return np.array(image if image.mode.startswith(("I", "F")) else image.convert("RGB"))
    except DamagedFrameError as error:
        if isinstance(error.__cause__, UnidentifiedImageError) and file.suffix.lower() in (".tif", ".tiff"):
            with suppress(av.FFmpegError):
                return _read_with_ffmpeg(file)  # Pillow has no mode for colour in floats
        raise


def _has_deep_colour(image: Image.Image) -> bool:
    """Pillow would keep only the top 8 of its 16 bits."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "TIFF", "PPM"):
        return False
    decoder, _, _, arguments = cast(ImageFile, image).tile[0]
    return ";16" in str(arguments) or (decoder == "ppm" and isinstance(arguments, tuple) and arguments[1] > 255)


def _read_with_ffmpeg(file: Path) -> np.ndarray:
    with av.open(BytesIO(file.read_bytes()), "r", options=_FFMPEG_FORMATS) as container:
        for frame in container.decode(video=0):
            return measurements(frame)
    raise DamagedFrameError(f"{file} is not a readable image.")


def _upright(values: np.ndarray, exif: Image.Exif) -> np.ndarray:
    if exif.get(ExifTags.Base.Orientation, 1) == 1:
        return values
    channels = [Image.fromarray(channel) for channel in np.moveaxis(values, 2, 0)]
    for channel in channels:
        channel.getexif()[ExifTags.Base.Orientation] = exif[ExifTags.Base.Orientation]
    return np.stack([np.asarray(ImageOps.exif_transpose(channel)) for channel in channels], 2)
