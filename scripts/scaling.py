"""Prints how time and peak memory grow from N to 10 N frames, and from 480p to 4K, on generated files."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from footage import back_and_forth, write_frames

from torchtubes import TubeExtractor
from torchtubes.bench.tables import markdown_table
from torchtubes.bench.timing import TOTAL, peak_memory, time_stages
from torchtubes.demo.scene import make_scene
from torchtubes.settings import resolve_device


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float


def measure(path: Path, preset: str, device_name: str) -> Cost:
    device = resolve_device(device_name)
    extractor = TubeExtractor(preset).to(device)
    extractor(make_scene(length=4).frames)  # or the first call's costs would flatter the ratio
    start = time.process_time()
    (_, seconds), peak = peak_memory(lambda: time_stages(lambda: extractor(path), device), device)
    return Cost(seconds[TOTAL], time.process_time() - start, peak or float("nan"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="offline")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--frames", type=int, default=128, help="N; memory levels off once a video fills a window")
    options = parser.parse_args()
    length = options.frames
    frames = make_scene(length=length, height=480, width=854).frames
    cases = [(length, 480, 854), (10 * length, 480, 854), (length, 2160, 3840)]

    costs, fresh = [], multiprocessing.get_context("spawn")
    for count, height, width in cases:
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, fresh) as process:
            path = Path(folder, "clip.mp4")
            write_frames(path, back_and_forth(frames, count), height, width)
            costs.append(process.submit(measure, path, options.preset, options.device).result())

    header = [f"{options.preset} on {options.device}", "s", "CPU s", "peak GB", "× s", "× CPU s", "× peak"]
    lines = [
        [
            f"{count} frames of {width}×{height}",
            *(f"{value:.2f}" for value in cost),
            *(f"{value / first:.2f}" for value, first in zip(cost, costs[0], strict=True)),
        ]
        for (count, height, width), cost in zip(cases, costs, strict=True)
    ]
    print(markdown_table(header, lines))


if __name__ == "__main__":
    main()
