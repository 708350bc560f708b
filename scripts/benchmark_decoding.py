"""Prints what reading a 1080p H.264 file costs, next to FFmpeg's decoding alone and to PyAV's plain conversion."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import av
import torch
from torchvision.transforms.v2.functional import resize

from torchtubes.io.video import open_video, read_frames
from torchtubes.io.video.writer import write_mp4


def decode_only(path: Path) -> int:
    with av.open(path) as container:
        return sum(1 for _ in container.decode(video=0))


def plain_pyav(path: Path) -> int:
    count, held = 0, []
    with av.open(path) as container:
        for count, frame in enumerate(container.decode(video=0), start=1):
            held.append(torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1))
            if count % 4 == 0:
                torch.stack(held)
                held = []
    return count


def chunks(path: Path) -> int:
    return sum(len(chunk.frames) for chunk in open_video(path).chunks(4))


def measure(read: Callable[[Path], int], path: Path) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    frames = read(path)
    return 1000 * (time.process_time() - cpu) / frames, frames / (time.perf_counter() - wall)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    source = parser.parse_args().data / "tubes" / "dog.mp4"
    with tempfile.TemporaryDirectory() as folder:
        path, frames = Path(folder, "1080p.mp4"), read_frames(source, range(open_video(source).expected_frames or 0))
        large = ((i / 24, resize(frame, [1080, 1920]).permute(1, 2, 0).contiguous().numpy()) for i, frame in frames)
        write_mp4(path, large, fps=24)
        print(f"{8 * path.stat().st_size * 24 / chunks(path) / 1e6:.0f} Mbit/s; the median of 3 runs")
        print("| Reading | CPU ms a frame | Frames/s |\n|---|---|---|")
        readers = {"FFmpeg, no conversion": decode_only, "PyAV's defaults, stacked": plain_pyav, "torchtubes": chunks}
        for name, read in readers.items():
            costs, rates = zip(*(measure(read, path) for _ in range(3)), strict=True)
            print(f"| {name} | {sorted(costs)[1]:.1f} | {sorted(rates)[1]:.0f} |")


if __name__ == "__main__":
    main()
