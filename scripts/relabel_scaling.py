"""Prints how the CPU time and peak memory of relabelling grow from N to 10 N frames.

A clip and its result are played forwards and backwards. Each length is relabelled in a fresh process, as a worker of
`learn` does it: from reading the result, through search and linking, to saving the new one.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from footage import back_and_forth, write_frames

from torchtubes import Tubes
from torchtubes.batch.learn import LearnTask, _Relabeller
from torchtubes.bench.timing import peak_memory
from torchtubes.io.inputs import Job
from torchtubes.io.results import locate_video
from torchtubes.io.video import open_video, read_frames
from torchtubes.learning.inference import scale
from torchtubes.learning.model.storage import FILE_NAME
from torchtubes.learning.training import pseudo_labels


def write_looped(tubes: Tubes, length: int, folder: Path) -> None:
    """Each pass through the clip has tubes of its own."""
    info, video, count = tubes.video, folder / "looped.mp4", len(tubes.frames)
    frames = torch.stack([frame for _, frame in read_frames(locate_video(tubes), tubes.frames.tolist())])
    write_frames(video, back_and_forth(frames, length), info.height, info.width, round(info.fps or 24))
    shown = torch.stack(back_and_forth(torch.arange(count), length))
    rows, columns = tubes.visible[:, shown].nonzero().T
    names, new_rows = (columns // (count - 1) * len(tubes) + rows).unique(return_inverse=True)
    Tubes.from_boxes(
        new_rows,
        columns,
        tubes.boxes[rows, shown[columns]],
        tubes.box_scores[rows, shown[columns]],
        scores=tubes.scores[names % len(tubes)],
        keep=tubes.keep[names % len(tubes)],
        ids=torch.arange(1, len(names) + 1),
        frames=torch.arange(length),
        video=replace(open_video(video).info, frames=length),
    ).save(folder / "results" / "looped.tubes.json")


def measure(folder: Path, model: Path, patches: int) -> tuple[float, float, int]:
    """CPU seconds, peak GB, and the boxes in the new result."""
    held, task = _Relabeller(folder / "results", None, model / FILE_NAME), LearnTask(build=None, out=folder / "out")
    start = time.process_time()
    with patch.object(pseudo_labels, "MAX_PATCHES", patches), patch.object(scale, "MAX_PATCHES", patches):
        (outcome,), peak = peak_memory(lambda: task.run(held, [Job("", "looped")], lambda _: None), torch.device("cpu"))
    assert outcome.status == "done", outcome.detail
    return time.process_time() - start, peak or float("nan"), len(Tubes.load(task.out / "looped.tubes.json").sparse)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="of a short clip")
    parser.add_argument("model", type=Path, help="the --out of `learn`")
    parser.add_argument("--frames", type=int, default=1000, help="N")
    parser.add_argument("--patches", type=int, default=300, help="at most; few save time, and make growth show")
    options, costs = parser.parse_args(), []
    for length in options.frames, 10 * options.frames:
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            write_looped(Tubes.load(options.result), length, Path(folder))
            costs.append(process.submit(measure, Path(folder), options.model, options.patches).result())
        print("{:,} frames: {:.1f} s of CPU time, peak {:.3f} GB, {:,} boxes".format(length, *costs[-1]), flush=True)
    print(f"Time {costs[1][0] / costs[0][0]:.1f} times, memory {costs[1][1] / costs[0][1]:.2f} times")


if __name__ == "__main__":
    main()
