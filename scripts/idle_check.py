"""Checks that no idle stretch hides an object: paints squares on empty recordings, and counts those that are left out.

The method first sees many squares at once, with no frame left out. Each one that it keeps is then alone in a longer
clip, from the first frame on, so that it has every chance to pass for flicker or for a clock.
"""

import argparse
import math
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from footage import back_and_forth, paint_square
from torch import Tensor

from torchtubes import DefaultMethod, DefaultSettings, TubeExtractor
from torchtubes.io.video import open_video
from torchtubes.ops.boxes import centres
from torchtubes.streaming.feed import Frame, Reading, feed
from torchtubes.streaming.idle import shorten_idle_stretches

SCENES = {"cameras/clock": 480, "unlabelled/none-lawn": 180, "unlabelled/long-people": 50}  # and their empty frames
SIDES, CONTRASTS = (2, 4, 6, 10), (4, 6, 9, 14, 24, 45)
LANE = 64  # pixels, within which each square stays
MOTIONS: dict[str, Callable[[int], float]] = {  # pixels to the right at each frame
    "walks": lambda time: abs(time % 80 - 40),
    "creeps": lambda time: abs(time / 5 % 80 - 40),
    "sways": lambda time: 6 + 6 * math.sin(time / 3),
    "shakes": lambda time: 14 * (time * time * 0.37 % 1),
    "hops": lambda time: 6 * abs(time // 11 % 4 - 2),
}
METHOD_FRAMES, ALONE_FRAMES = 96, 480


class Square(NamedTuple):
    left: int
    top: int
    side: int
    contrast: int


def painted(empty: Tensor, squares: Iterable[Square], motion: str, length: int) -> Tensor:
    frames = torch.stack(back_and_forth(empty, length))
    for (left, top, side, contrast), (time, frame) in product(squares, enumerate(frames)):
        paint_square(frame, left + MOTIONS[motion](time), top, side, -contrast)
    return frames


def left_out(frames: Tensor, fps: float) -> int:
    stream = (Frame(0, row, row, row / fps, False, pixels) for row, pixels in enumerate(frames))
    return len(frames) - sum(1 for _ in shorten_idle_stretches(stream, DefaultSettings().min_contrast, 4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    extractor = TubeExtractor("offline", method=DefaultMethod(DefaultSettings(max_skip_seconds=0)))
    print("| Scene | Motion | Squares | Kept | Of those, with frames left out |\n|---|---|---:|---:|---|")
    for name, count in SCENES.items():
        reading = Reading(open_video(options.data / f"{name}.mp4"), only=range(count))
        empty = torch.stack([frame.pixels for part in feed([reading], torch.device("cpu")) for frame in part])
        height, width = empty.shape[2:]
        # The lowest lane is on the clock's line, and the last square in it passes over the seconds.
        squares = [
            Square(width - 52 - LANE * column, height - 18 - LANE * row, side, contrast)
            for (row, side), (column, contrast) in product(enumerate(SIDES[::-1]), enumerate(CONTRASTS[::-1]))
        ]
        for motion in MOTIONS:
            tubes = extractor(painted(empty, squares, motion, METHOD_FRAMES))
            x, y = centres(tubes[tubes.keep].sparse.boxes).T
            kept = [s for s in squares if (((y - s.top).abs() < 12) & (x > s.left) & (x < s.left + 52)).any()]
            fps = reading.video.info.fps
            lost = [s for s in kept if left_out(painted(empty, [s], motion, ALONE_FRAMES), fps)]
            names = ", ".join(f"{s.side} pixels of {s.contrast} levels" for s in lost) or "none"
            print(f"| {name} | {motion} | {len(squares)} | {len(kept)} | {names} |", flush=True)


if __name__ == "__main__":
    main()
