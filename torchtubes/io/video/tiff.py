"""Which pages of a TIFF file are frames, and their values."""

import math
from functools import lru_cache, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.video.base import check_picture_size
from torchtubes.io.video.images import upright
from torchtubes.io.video.paths import regular_file_status

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_MOST_CHANNELS = 7  # more are frames, which tifffile calls channels unless it is told otherwise


class _Layout(NamedTuple):
    planes: np.ndarray  # [frames, depths, channels]: the page of each
    packed: bool  # ImageJ lays its planes end to end, and past 4 GB gives only the first a page


class TiffFrames:
    def __init__(self, file: Path, tiff: TiffFile) -> None:
        status = regular_file_status(file)
        self._file, self._tiff = file, tiff
        self._planes, self._packed = _layout(file, (status.st_size, status.st_mtime_ns))

    def __len__(self) -> int:
        return len(self._planes)

    def __getitem__(self, number: int) -> np.ndarray:
        """The brightest value over the depths. Several channels become red, green and blue in turn."""
        channels = [reduce(np.maximum, map(self._plane, pages)) for pages in self._planes[number].T.tolist()]
        values = channels[0]
        if len(channels) > 1:
            values = np.stack([reduce(np.maximum, channels[colour::3], 0 * values) for colour in range(3)], 2)
        return values[..., None].repeat(3, 2) if values.ndim == 2 and values.dtype == np.uint8 else values

    def _plane(self, number: int) -> np.ndarray:
        if not self._packed and number >= len(self._tiff.pages):
            raise DamagedFrameError(f"{self._file} is cut short before its page {number + 1}.")
        page = self._tiff.pages[0 if self._packed else number].aspage()
        check_picture_size(str(self._file), page.imagewidth, page.imagelength)
        if self._packed:
            self._tiff.filehandle.seek(page.dataoffsets[0] + number * page.nbytes)
            values = self._tiff.filehandle.read_array(f"{self._tiff.byteorder}{np.dtype(page.dtype).char}", page.size)
        else:
            values = page.asarray(maxworkers=1)
        separate, _, height, width, together = page.shaped
        values = values.reshape(separate, height, width, together).transpose(1, 2, 0, 3).reshape(height, width, -1)
        return upright(self._as_shown(values, page), page.tags.valueof("Orientation", 1))

    def _as_shown(self, samples: np.ndarray, page: TiffPage) -> np.ndarray:
        """From [H, W, samples] to grey [H, W] or colour [H, W, 3]."""
        first, kind = samples[..., 0], page.photometric
        if kind in _GREY:
            if page.bitspersample < 8:
                first = first.astype(np.uint8) * (255 // (2**page.bitspersample - 1))
            inverse = np.negative if first.dtype.kind == "f" else np.invert
            return inverse(first) if kind == PHOTOMETRIC.MINISWHITE else first
        if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
            return (page.colormap.T >> 8).astype(np.uint8)[first.astype(np.uint16)]
        if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG):
            return samples[..., :3]
        raise InputError(f"{self._file} has pages in {PHOTOMETRIC(kind).name} colours. Save it in RGB or grey.")


@lru_cache(maxsize=1024)
def _layout(file: Path, version: tuple[int, int]) -> _Layout:
    """``version`` is the size and modification time, which key the cache."""
    with TiffFile(file) as tiff:
        first, imagej = tiff.pages.first, tiff.imagej_metadata or {}
        if imagej.get("images", 1) > 1 and first.is_final and len(tiff.pages) < imagej["images"]:
            pages, packed = list(range(imagej["images"])), True
        else:
            pages, packed = _full_size_pages(tiff), False
        axes = {}
        if imagej:
            axes = {"T": imagej.get("frames", 1), "Z": imagej.get("slices", 1), "C": imagej.get("channels", 1)}
        elif len(pages) > 1 and (tiff.is_ome or tiff.is_shaped):
            series = tiff.series[0]
            axes = dict(list(zip(series.axes, series.shape, strict=True))[: series.ndim - series.keyframe.ndim])
        return _Layout(_arranged(np.array(pages), axes, first.samplesperpixel == 1), packed)


def _full_size_pages(tiff: TiffFile) -> list[int]:
    """Not thumbnails, masks, or the smaller levels of a pyramid. A lost end counts as one more page."""
    pages = (page.aspage() for page in tiff.pages)
    sizes = [(0, 0) if page.is_reduced or page.is_mask else (page.imagewidth, page.imagelength) for page in pages]
    largest = max(sizes, key=math.prod)
    numbers = [number for number, size in enumerate(sizes) if size == largest]
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    goes_on = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    return numbers + [len(sizes)] * goes_on


def _arranged(pages: np.ndarray, axes: dict[str, int], grey: bool) -> np.ndarray:
    """[frames, depths, channels], by a microscope's ``axes``. With no time axis, the depths are the frames."""
    if not axes or math.prod(axes.values()) != len(pages):
        return pages[:, None, None]
    channels = axes.get("C", 1) if grey and axes.get("C", 1) <= _MOST_CHANNELS else 1
    depths = axes.get("Z", 1) if axes.get("T", 1) > 1 else 1
    merged = [name for name, count in (("Z", depths), ("C", channels)) if count > 1]
    order = [list(axes).index(name) for name in [*(name for name in axes if name not in merged), *merged]]
    return pages.reshape(*axes.values()).transpose(order).reshape(-1, depths, channels)
