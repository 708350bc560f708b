"""Prints the rate from generated 1080p files to result files, as `torchtubes extract` does it."""

import argparse
import shutil
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from footage import back_and_forth, write_frames

from torchtubes import TubeExtractor
from torchtubes.batch.run import run_batch
from torchtubes.batch.task import Task
from torchtubes.demo.scene import make_scene
from torchtubes.io.results import find_results
from torchtubes.settings import resolve_device

CLIP_FRAMES = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--device")
    parser.add_argument("--files", type=int, default=24)
    parser.add_argument("--frames", type=int, default=192, help="in each file")
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    frames = make_scene(length=min(CLIP_FRAMES, options.frames), height=480, width=854).frames

    with TemporaryDirectory() as folder:
        paths = [Path(folder, "videos", f"{number}.mp4") for number in range(options.files)]
        write_frames(paths[0], back_and_forth(frames, options.frames), 1080, 1920)
        for path in paths[1:]:
            shutil.copy(paths[0], path)
        task = Task(build=partial(TubeExtractor, options.preset), out=Path(folder, "results"))
        start = time.perf_counter()
        if summary := run_batch(list(map(str, paths)), task, resolve_device(options.device), workers=options.workers):
            summary.raise_for_failures()
        seconds = time.perf_counter() - start
        finished = sorted(path.stat().st_mtime for path in find_results(task.out))

    print(f"{options.files * options.frames / seconds:.1f} frames/s over all {seconds:.0f} s, with the workers' start.")
    # Workers finish at about the same moments, so only whole rounds of them give a true rate.
    if later := options.files // 2 // options.workers * options.workers:
        rate = later * options.frames / (finished[-1] - finished[-1 - later])
        print(f"{rate:.1f} frames/s while the later half of the results appear.")


if __name__ == "__main__":
    main()
