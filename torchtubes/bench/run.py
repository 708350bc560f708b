"""The benchmark from plan to report."""

import json
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from torchtubes.atomic import atomic_path
from torchtubes.bench.clips import Clip, generate_clip, read_clip
from torchtubes.bench.jobs import Job, build_job
from torchtubes.bench.plan import Plan, Variant
from torchtubes.bench.rows import Row, Trial
from torchtubes.errors import TorchtubesError
from torchtubes.version import __version__


@dataclass(kw_only=True)
class Report:
    job: str = "extract"
    machine: dict[str, Any]
    clip: dict[str, Any]
    settings: dict[str, Any]
    repeats: int
    rows: list[Row] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps(asdict(self), indent=1, allow_nan=False), encoding="utf-8")

    def raise_for_failures(self) -> None:
        if self.failures:
            raise TorchtubesError("\n  ".join(["Parts of the benchmark failed:", *self.failures]))


def run_bench(plan: Plan, announce: Callable[[str], None] = lambda _: None) -> Report:
    """Measures all that ``plan`` asks for. A part that fails, say for lack of memory, does not cost the others."""
    with TemporaryDirectory(prefix="torchtubes-bench-") as folder:
        clip = read_clip(plan.video, plan.frames) if plan.video else generate_clip(plan.frames, Path(folder))
        job = build_job(plan, clip, Path(folder), announce)
        report = _empty_report(plan, clip, job)

        @contextmanager
        def part(title: str) -> Iterator[None]:
            announce(f"Measuring: {title}")
            try:
                yield
            except (RuntimeError, TorchtubesError) as error:
                report.failures.append(f"{title}: {type(error).__name__}: {error}")

        trials = []
        for variant in plan.variants():
            with part(str(variant)):
                trials.append(Trial(job, variant))
        for run in range(2, plan.repeats + 1):  # in turns, so that a machine's drift falls on all rows alike
            for trial in trials:
                with part(f"{trial.variant}, run {run}"):
                    trial.repeat()
        report.rows = [trial.row(trials[0].tubes) for trial in trials]
        if plan.trace:
            with part("trace"):
                _write_trace(job.configure(Variant(plan.precisions[-1]), None), plan.trace)
    return report


def _empty_report(plan: Plan, clip: Clip, job: Job) -> Report:
    cuda = plan.device.type == "cuda"
    length, _, height, width = clip.frames.shape
    return Report(
        job=plan.job,
        machine={
            "device": torch.cuda.get_device_name(plan.device) if cuda else f"{platform.machine()} CPU",
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
            "torchtubes": __version__,
        },
        clip={"name": str(plan.video or "generated"), "frames": length, "width": width, "height": height},
        settings=job.settings,
        repeats=plan.repeats,
    )


def _write_trace(call: Callable[[], object], path: Path) -> None:
    with torch.profiler.profile() as profiler:
        call()
    with atomic_path(path) as temporary:
        profiler.export_chrome_trace(str(temporary))
