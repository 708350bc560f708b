"""From a decoded frame's own colours to 8-bit RGB, as on an ordinary screen."""

from functools import cache
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image, ImageFilter

from torchtubes.errors import InputError

# The codes of ITU-T H.273.
_UNSPECIFIED, _RESERVED, _YCGCO, _BT2020_PRIMARIES, _PQ, _HLG = 2, 3, 8, 9, 16, 18
_UNREADABLE_MATRICES = {
    10: "BT.2020 with constant luminance",
    11: "SMPTE 2085",
    12: "chromaticity-derived YCbCr",
    13: "chromaticity-derived YCbCr",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
_YCGCO_TO_RGB = (1, -1, 1, 0, 1, 1, 0, -128, 1, -1, -1, 256)  # rows of weights and an offset, as Pillow takes them
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_WHITE_NITS = 203  # white paper in HDR video, by ITU-R BT.2408
_KNEE = 0.6  # of that white: darker light is kept as it is, and all brighter light shares the rest of the range
_TABLE_SIDE = 65


def check_colours(path: Path, frame: av.VideoFrame) -> None:
    if name := _UNREADABLE_MATRICES.get(frame.colorspace):
        raise InputError(f"{path} has the colour space {name}, which cannot be read. Convert it to BT.709.")


def to_rgb(reformatter: VideoReformatter, frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
    """Returns uint8 [height, width, 3]. The frame's tags choose the colour matrix, range and tone mapping."""
    matrix = frame.colorspace
    if matrix in (_RESERVED, _YCGCO):  # which FFmpeg's scaler refuses
        frame.colorspace = _UNSPECIFIED
    if matrix == _YCGCO and not frame.format.is_rgb:
        planes = reformatter.reformat(frame, width, height, "yuv444p", dst_color_range=ColorRange.JPEG, threads=1)
        image = Image.merge("RGB", [Image.fromarray(plane) for plane in planes.to_ndarray()])
        pixels = np.array(image.convert("RGB", _YCGCO_TO_RGB))
    else:
        pixels = reformatter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
    frame.colorspace = matrix
    if frame.color_trc in (_PQ, _HLG):
        table = _tone_map(frame.color_trc, frame.color_primaries in (_BT2020_PRIMARIES, _UNSPECIFIED))
        return np.array(Image.fromarray(pixels).filter(table))
    return pixels


@cache
def _tone_map(transfer: int, wide_gamut: bool) -> ImageFilter.Color3DLUT:
    # FFmpeg's scaler either clips every highlight or darkens the whole picture, and takes seconds to start.
    steps = np.linspace(0, 1, _TABLE_SIDE)
    signal = np.stack(np.meshgrid(steps, steps, steps, indexing="ij")[::-1], -1)  # red changes fastest
    light = (_pq_nits(signal) if transfer == _PQ else _hlg_nits(signal)) / _WHITE_NITS
    if wide_gamut:
        light = (light @ _BT2020_TO_BT709.T).clip(0)
    # All three channels are dimmed alike, which keeps the hue.
    peak = light.max(-1, keepdims=True).clip(_KNEE)
    light *= (_KNEE + (1 - _KNEE) * (peak - _KNEE) / (peak - _KNEE + 1 - _KNEE)) / peak
    return ImageFilter.Color3DLUT(_TABLE_SIDE, (light ** (1 / 2.4)).astype(np.float32))


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    """ITU-R BT.2100, table 4."""
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """ITU-R BT.2100, table 5, on a screen of 1,000 nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2
