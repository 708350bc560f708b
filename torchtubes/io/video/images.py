"""Reading one image file."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from io import BytesIO
from pathlib import Path
from threading import Lock
from typing import IO, cast

import av
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile
from pillow_heif import HeifImageFile, is_supported

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.video.base import MAX_VIDEO_SIDE, check_picture_size
from torchtubes.io.video.jpeg import with_end_marker
from torchtubes.io.video.levels import measurements
from torchtubes.io.video.paths import is_tiff, regular_file_status

_FFMPEG_FORMATS = {"format_whitelist": "png_pipe,tiff_pipe,ppm_pipe"}
# Each library has its own words for bad data.
_BAD_DATA = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, struct.error)
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations
_STRIP_ROWS = 256
_ONE_HUGE_PICTURE = Lock()  # each takes gigabytes, and exports read on every core


@contextmanager
def reporting_damage(file: Path) -> Iterator[None]:
    """Names ``file`` in the error of a decoder that fails within the block."""
    try:
        yield
    except InputError:
        raise
    except (*_BAD_DATA, av.FFmpegError, Image.DecompressionBombError) as error:
        about_access = isinstance(error, OSError) and error.errno is not None and not isinstance(error, av.FFmpegError)
        raise (InputError if about_access else DamagedFrameError)(f"{file} is not a readable image: {error}") from error


@contextmanager
def open_image(file: Path) -> Iterator[Image.Image]:
    """Opens an image, and reports one that turns out to be unreadable within the block."""
    regular_file_status(file, may_be_empty=True)
    with reporting_damage(file), file.open("rb") as stream, _identify(stream) as image:
        check_picture_size(str(file), *image.size)
        yield image


def _identify(stream: IO[bytes]) -> Image.Image:
    """As ``Image.open``, whose limit on size is under a phone's, and which only global settings can raise or extend."""
    start = stream.read(16)
    Image.init()
    for factory, accepts in [*Image.OPEN.values(), (HeifImageFile, is_supported)]:
        if accepts and accepts(start) is True:
            stream.seek(0)
            with suppress(SyntaxError):  # Pillow's word for a file of another format
                return factory(stream, "")
    raise UnidentifiedImageError("its format is unknown, or its header is damaged")


def read_exif(image: Image.Image) -> Image.Exif:
    """From the header alone. A PNG's own method decodes the picture, to look behind it."""
    return Image.Image.getexif(image)


def upright_size(image: Image.Image) -> tuple[int, int]:
    sideways = read_exif(image).get(ExifTags.Base.Orientation) in _SIDEWAYS
    return image.size[::-1] if sideways and image.format != "TIFF" else image.size  # Pillow turns a TIFF's itself


def read_image(file: Path) -> np.ndarray:
    """The upright picture as uint8 [H, W, 3] or, if it has more bits, its own values as [H, W] or [H, W, 3]."""
    try:
        with (
            open_image(file) as image,
            _ONE_HUGE_PICTURE if image.width * image.height > MAX_VIDEO_SIDE**2 else nullcontext(),
        ):
            if isinstance(image, HeifImageFile):
                _check_boxes(file)
            if _has_deep_colour(image):
                return upright(_read_with_ffmpeg(file), image.getexif().get(ExifTags.Base.Orientation, 1))
            try:
                return decode(image)
            except OSError:
                image.close()
                if image.format != "JPEG" or (mended := with_end_marker(file.read_bytes())) is None:
                    raise
            return decode(_identify(BytesIO(mended)))
    except DamagedFrameError as error:
        if isinstance(error.__cause__, UnidentifiedImageError) and is_tiff(file):
            with suppress(av.FFmpegError):
                return _read_with_ffmpeg(file)  # Pillow has no mode for colour in floats
        raise


def decode(image: Image.Image) -> np.ndarray:
    """As :func:`read_image`. It turns ``image`` itself, and converts it in strips, so that memory holds two copies."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return np.array(image)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, _STRIP_ROWS):
        strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
        pixels[top : top + _STRIP_ROWS] = np.asarray(strip.convert("RGB"))
    return pixels


def _check_boxes(file: Path) -> None:
    """A HEIC file is a row of boxes that give their lengths. libheif would paint a missing tile black."""
    end, size = 0, file.stat().st_size
    with file.open("rb") as stream:
        while end + 8 <= size:
            stream.seek(end)
            length, kind, long_length = struct.unpack(">I4sQ", stream.read(16).ljust(16, b"\0"))
            end += max(8, long_length if length == 1 else length or size - end)
            if kind == b"mdat" and end > size:
                raise ValueError("it is cut short")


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


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Turns [H, W] or [H, W, C] by its EXIF ``orientation``."""
    values = values.swapaxes(0, 1) if orientation in _SIDEWAYS else values
    down, across = (-1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(values[::down, ::across])
