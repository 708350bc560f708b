"""Bringing the measurements of thermal and scientific cameras to 8 bits, by one scale for a whole recording."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import av
import numpy as np

SAMPLED_FRAMES = 64


class Levels(NamedTuple):
    black: float
    white: float

    def to_rgb(self, values: np.ndarray) -> np.ndarray:
        """From [H, W] or [H, W, 3] to uint8 [H, W, 3]. NaN is black."""
        scaled = (values.astype(np.float32) - self.black) * (255 / (self.white - self.black))
        pixels = np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)
        return pixels if pixels.ndim == 3 else pixels[..., None].repeat(3, 2)


def sampled_frames(count: int) -> list[int]:
    """Evenly spread frame numbers, with the first and the last."""
    return np.linspace(0, count - 1, min(count, SAMPLED_FRAMES)).round().astype(int).tolist()


def full_scale(values: np.ndarray) -> Levels:
    return Levels(0, 1 if values.dtype.kind == "f" else 65535)


def measure_levels(samples: Iterable[np.ndarray]) -> Levels:
    """The range that the frames use, or their type's whole range if they fill most of it, as ordinary pictures do."""
    low, high, whole = math.inf, -math.inf, Levels(0, 1)
    for values in samples:
        whole, finite = full_scale(values), np.where(np.isfinite(values), values, np.nan).astype(np.float32)
        # A level counts only where 3x3 pixels reach it, which leaves out stuck pixels and rows of telemetry.
        low = float(np.fmin.reduce(_over_patches(np.maximum, finite), axis=None, initial=low))
        high = float(np.fmax.reduce(_over_patches(np.minimum, finite), axis=None, initial=high))
    fills_it = whole.black <= low and high <= whole.white and high - low > whole.white / 2
    if fills_it or not math.isfinite(high - low):
        return whole
    return Levels(low, high) if low < high else Levels(high, low + 1)


def _over_patches(combine: np.ufunc, values: np.ndarray) -> np.ndarray:
    rows = combine(combine(values[:-2], values[1:-1]), values[2:])
    return combine(combine(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


def holds_measurements(pixels: av.VideoFormat) -> bool:
    """Deep grey, or 16 bits of colour and more. Other colour video is mastered for a screen."""
    return pixels.components[0].bits > (8 if len(pixels.components) == 1 else 15)


def measurements(frame: av.VideoFrame, width: int | None = None, height: int | None = None) -> np.ndarray:
    """The frame's values as [H, W] or [H, W, 3], uint16 or float32."""
    if frame.format.name in ("grayf32le", "grayf32be", "gbrpf32le", "gbrpf32be", "rgbf32le", "rgbf32be"):
        values = frame.to_ndarray()  # FFmpeg's scaler would clip them to 0..1
        if width is None or height is None:
            return values
        return values[np.arange(height) * frame.height // height][:, np.arange(width) * frame.width // width]
    target = "gray16le" if len(frame.format.components) == 1 else "rgb48le"
    return frame.reformat(width, height, target, threads=1).to_ndarray()
