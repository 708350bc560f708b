"""Writing an MP4 that any player and browser opens."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from torchtubes.atomic import atomic_path

_TICKS_PER_SECOND = 90_000
_BT709 = 1  # FFmpeg's tag for the matrix, the primaries and the transfer curve alike


def write_mp4(path: Path, frames: Iterable[tuple[float, np.ndarray]], *, fps: float, quality: int = 20) -> None:
    """Writes ``(seconds, RGB [H, W, 3])`` pairs atomically. The sides must be even. A lower ``quality`` is better."""
    with (
        atomic_path(path) as temporary,
        av.open(f"file:{temporary}", "w", format="mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        options = {"crf": str(quality), "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.time_base = time_base = Fraction(1, _TICKS_PER_SECOND)
        codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        for seconds, pixels in frames:
            if not codec.is_open:
                codec.height, codec.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            frame.pts, frame.time_base = round(seconds * _TICKS_PER_SECOND), time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
