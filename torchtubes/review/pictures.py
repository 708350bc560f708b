"""Frames as JPEGs, decoded when they are asked for."""

import io
import os
from collections import OrderedDict
from collections.abc import Iterator
from itertools import islice
from math import prod
from pathlib import Path
from threading import Lock
from typing import cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchtubes.annotations.painting import Painting
from torchtubes.errors import InputError
from torchtubes.io.results import locate_any
from torchtubes.io.video import read_frames
from torchtubes.review.summary import VideoSummary

CROP_SIDE = 256
JPEG_QUALITY = 88

_PIXELS_KEPT = 2**26
_LARGEST_CROP = 4096
_PASSES_KEPT = 6  # each holds a file and a decoder open
_PASS_LENGTH = 2000  # frames that one pass may give
_NEAR = 12  # of a series' frames: how many a pass gives on the way to the one asked for, in place of a seek
_NEAR_FRAMES = 150  # and how far back those may lie


class _Pass:
    """A decoder on its way through a video. It is much quicker to go on than to seek."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.coming: list[int] = []
        self.frames: Iterator[tuple[int, Tensor]] = iter(())


class Pictures:
    def __init__(self, video_root: str | os.PathLike[str] | None) -> None:
        self._video_root = video_root
        self._paths: dict[str, Path] = {}
        self._lock = Lock()  # guards the next two
        self._recent: OrderedDict[tuple[str, int], Image.Image] = OrderedDict()
        self._passes: OrderedDict[tuple[str, str], _Pass] = OrderedDict()

    def locate(self, video: VideoSummary) -> Path:
        """The video's file, from whichever of its results still leads to it."""
        if (path := self._paths.get(video.key)) and path.exists():
            return path
        path = self._paths[video.key] = locate_any(video.results, self._video_root)
        return path

    def still(self, video: VideoSummary, frame: int) -> Image.Image:
        """For a list, which will also ask for the video's other covers, or a card for its other sightings."""
        for name, series in ("covers", video.covers), ("sightings", video.sighted_frames):
            if frame in series:
                return self._from_series(video, name, series.unique(), frame, look_back=True)
        return self._from_series(video, "others", torch.tensor([frame]), frame, look_back=False)

    def in_sequence(self, video: VideoSummary, frame: int) -> Image.Image:
        """For the player, which will ask for the next frame, or when it steps back, for the one before."""
        if frame not in video.frames:
            raise InputError(f"Frame {frame} of {video.name} was not processed.")
        stepping_back = any(
            (video.key, later) in self._recent for later in video.frames[video.frames > frame][:1].tolist()
        )
        return self._from_series(video, "all", video.frames, frame, look_back=stepping_back)

    def _from_series(self, video: VideoSummary, name: str, series: Tensor, frame: int, look_back: bool) -> Image.Image:
        with self._lock:
            decoder = self._passes[video.key, name] = self._passes.pop((video.key, name), _Pass())
            if len(self._passes) > _PASSES_KEPT:
                self._passes.popitem(last=False)
        with decoder.lock:
            if (image := self._recent.get((video.key, frame))) is not None:
                return image
            coming, decoder.coming = decoder.coming, []  # so that an error ends the pass
            if frame not in coming[:_NEAR] or frame - coming[0] > _NEAR_FRAMES:
                earlier = series[(series < frame) & (series >= frame - _NEAR_FRAMES * look_back)][-_NEAR:]
                coming = earlier.tolist() + series[series >= frame][:_PASS_LENGTH].tolist()
                decoder.frames = read_frames(self.locate(video), coming)
            for number, pixels in islice(decoder.frames, coming.index(frame) + 1):
                self._remember((video.key, number), image := to_image(pixels))
            decoder.coming = coming[coming.index(frame) + 1 :]
            return cast(Image.Image, image)

    def _remember(self, key: tuple[str, int], image: Image.Image) -> None:
        with self._lock:
            self._recent[key] = image
            while len(self._recent) > 1 and sum(prod(kept.size) for kept in self._recent.values()) > _PIXELS_KEPT:
                self._recent.popitem(last=False)


def to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def to_pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def paint(image: Image.Image, painting: Painting) -> Image.Image:
    return to_image(painting.apply(to_pixels(image)))


def shrink(image: Image.Image, side: int) -> Image.Image:
    """The image with no side longer than ``side``."""
    scale = side / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    return image if scale >= 1 else image.resize(size, Image.Resampling.BILINEAR)


def square(image: Image.Image, left: int, top: int, side: int) -> Image.Image:
    """It may reach past the image. A large one is cut from a smaller copy: Pillow refuses a crop of 180 megapixels."""
    factor = 1 + side // _LARGEST_CROP
    left, top, side = left // factor, top // factor, side // factor
    return shrink((image.reduce(factor) if factor > 1 else image).crop((left, top, left + side, top + side)), CROP_SIDE)


def to_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()
