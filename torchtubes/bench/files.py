"""From 1080p files to result files, as ``torchtubes extract`` does it."""

import shutil
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor

from torchtubes.batch.run import default_workers, run_batch
from torchtubes.batch.task import Task
from torchtubes.bench.clips import back_and_forth, write_frames
from torchtubes.bench.networks import build_extractor
from torchtubes.bench.plan import Plan
from torchtubes.io.results import find_results

_PASSES = 3  # of the clip in each file


@dataclass(frozen=True, kw_only=True)
class FileRate:
    files: int
    frames_each: int
    workers: int
    seconds: float
    frames_per_second: float  # with the workers' start and warm-up
    steady_frames_per_second: float | None  # while the later half of the results appear


def measure_files(plan: Plan, frames: Tensor, folder: Path, memory_budget_gb: float) -> FileRate:
    length = _PASSES * len(frames)
    paths = [folder / "videos" / f"{number}.mp4" for number in range(plan.files)]
    write_frames(paths[0], back_and_forth(frames, length), 1080, 1920)
    for path in paths[1:]:
        shutil.copy(paths[0], path)
    build = partial(build_extractor, plan.preset, plan.weights, paths[0], len(frames))
    task = Task(build=build, out=folder / "results")
    workers = min(plan.files, plan.workers or default_workers(plan.device, memory_budget_gb))

    start = time.perf_counter()
    if summary := run_batch([str(path) for path in paths], task, plan.device, workers=workers):
        summary.raise_for_failures()
    seconds = time.perf_counter() - start

    # Workers finish at about the same moments, so only whole rounds of them give a true rate.
    later = plan.files // 2 // workers * workers
    finished = sorted(path.stat().st_mtime for path in find_results(task.out))
    span = finished[-1] - finished[-1 - later]
    return FileRate(
        files=plan.files,
        frames_each=length,
        workers=workers,
        seconds=seconds,
        frames_per_second=plan.files * length / seconds,
        steady_frames_per_second=later * length / span if span else None,
    )
