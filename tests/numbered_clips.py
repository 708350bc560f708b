"""Small clips whose frames show their own number, saved in the ways that people save video."""

from fractions import Fraction

import av
import numpy as np
import torch

from torchtubes.io.video import open_video

WIDTH, HEIGHT = 96, 64
RED = (200, 40, 40)


def picture(number):
    """RGB [H, W, 3]: a red top left corner, and ``number`` as six bars in the lower half."""
    pixels = np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    pixels[:16, :32] = RED
    for bit in range(6):
        pixels[32:, 16 * bit : 16 * bit + 16] = 235 if number >> bit & 1 else 20
    return pixels


def pictures(numbers):
    return torch.from_numpy(np.stack([picture(number) for number in numbers])).permute(0, 3, 1, 2)


def number_on(frame):
    return sum(int(frame[1, 48, 16 * bit + 8] > 128) << bit for bit in range(6))


def read_all(source, **options):
    video = open_video(source, **options)
    chunks = list(video.chunks(5))
    frames = torch.cat([chunk.frames for chunk in chunks])
    indices = [index for chunk in chunks for index in chunk.indices]
    return video, frames, indices, [time for chunk in chunks for time in chunk.timestamps or []]


def write_clip(
    path, numbers=range(12), *, codec="libx264", pixels="yuv420p", store=None, setup=None, options=None, **extra
):
    """At 10 frames/s, or at ``times`` in tenths of a second. ``store`` changes each picture, ``setup`` the stream."""
    images = [np.ascontiguousarray(store(picture(number)) if store else picture(number)) for number in numbers]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", format=extra.get("format"), container_options=extra.get("muxer")) as container:
        stream = container.add_stream(codec, 10, options)
        stream.height, stream.width, stream.pix_fmt = *images[0].shape[:2], pixels
        if setup:
            setup(stream)
        for image, time in zip(images, extra.get("times", range(len(images))), strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(format=pixels, **extra.get("colour", {}))
            frame.pts, frame.time_base = time, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
