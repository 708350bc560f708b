"""The benchmark from plan to report."""

import json
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from torchtubes.atomic import atomic_path
from torchtubes.bench.clips import Clip, back_and_forth, generate_clip, read_clip
from torchtubes.bench.counting import count_cuda_syncs, count_stages
from torchtubes.bench.files import FileRate, measure_files
from torchtubes.bench.floor import Rates
from torchtubes.bench.networks import build_extractor, lacks_weights
from torchtubes.bench.plan import Plan, Variant
from torchtubes.bench.rows import Row, accuracy, configure, measure_row
from torchtubes.errors import TorchtubesError
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.version import __version__

COUNTED_FRAMES = 64
CUDA_CHUNK = 32  # what the default memory budget gives


@dataclass(frozen=True, kw_only=True)
class Work:
    """What an eager run asks of the device."""

    frames: int
    variant: Variant
    per_frame: dict[str, dict[str, float]]  # by stage: the counts, with arithmetic_ms and memory_ms at ``rates``
    rates: Rates
    cuda_syncs_per_frame: float | None


@dataclass(kw_only=True)
class Report:
    machine: dict[str, Any]
    clip: dict[str, Any]
    settings: dict[str, Any]
    untrained_networks: bool
    repeats: int
    rows: list[Row] = field(default_factory=list)
    work: Work | None = None
    files: FileRate | None = None
    failures: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps(asdict(self), indent=1, allow_nan=False), encoding="utf-8")

    def raise_for_failures(self) -> None:
        if self.failures:
            raise TorchtubesError("\n  ".join(["Parts of the benchmark failed:", *self.failures]))


def run_bench(plan: Plan, announce: Callable[[str], None] = lambda _: None) -> Report:
    """Measures all that ``plan`` asks for. A part that fails, say for lack of memory, does not cost the others."""
    with TemporaryDirectory(prefix="torchtubes-bench-") as name:
        folder = Path(name)
        clip = read_clip(plan.video, plan.frames) if plan.video else generate_clip(plan.frames, folder)
        extractor = build_extractor(plan.preset, plan.weights, clip.path, plan.frames).to(plan.device)
        report = _empty_report(plan, clip, extractor)
        base = Variant(plan.precisions[-1], extractor.chunk)

        @contextmanager
        def part(title: str) -> Iterator[None]:
            announce(f"Measuring: {title}")
            try:
                yield
            except (RuntimeError, TorchtubesError) as error:
                report.failures.append(f"{title}: {type(error).__name__}: {error}")

        first = None
        for variant in plan.variants(base.chunk):
            with part(str(variant)):
                row, tubes = measure_row(extractor, variant, clip, plan.repeats)
                first = tubes if first is None else first
                figures = None if report.untrained_networks else accuracy(tubes, clip.truth, first)
                report.rows.append(replace(row, accuracy=figures))
        if plan.counts:
            with part("operations"):
                report.work = _count_work(extractor, replace(base, chunk=CUDA_CHUNK), clip)
        if plan.trace:
            with part("trace"):
                _write_trace(configure(extractor, base, clip), plan.trace)
        if plan.files:
            with part(f"{plan.files} files of 1080p"):
                torch.cuda.empty_cache()  # the workers need the room
                report.files = measure_files(plan, clip.frames, folder, extractor.memory_budget_gb)
    return report


def _empty_report(plan: Plan, clip: Clip, extractor: TubeExtractor) -> Report:
    cuda = plan.device.type == "cuda"
    length, _, height, width = clip.frames.shape
    return Report(
        machine={
            "device": torch.cuda.get_device_name(plan.device) if cuda else f"{platform.machine()} CPU",
            "threads": torch.get_num_threads(),
            "torch": str(torch.__version__),
            "torchtubes": __version__,
        },
        clip={"name": str(plan.video or "generated"), "frames": length, "width": width, "height": height},
        settings=extractor.describe(),
        untrained_networks=lacks_weights(plan.preset, plan.weights),
        repeats=plan.repeats,
    )


def _count_work(extractor: TubeExtractor, variant: Variant, clip: Clip) -> Work:
    frames = torch.stack(back_and_forth(clip.frames, COUNTED_FRAMES))
    call, device = configure(extractor, variant, clip._replace(frames=frames)), extractor.device
    rates, per_frame = Rates.measure(device), {}
    for stage, counts in count_stages(call, device).items():
        shares = {measure: count / len(frames) for measure, count in counts.items()}
        arithmetic, memory = rates.seconds(shares)
        per_frame[stage] = shares | {"arithmetic_ms": 1000 * arithmetic, "memory_ms": 1000 * memory}
    cuda_syncs = count_cuda_syncs(call) / len(frames) if device.type == "cuda" else None
    return Work(frames=len(frames), variant=variant, per_frame=per_frame, rates=rates, cuda_syncs_per_frame=cuda_syncs)


def _write_trace(call: Callable[[], object], path: Path) -> None:
    with torch.profiler.profile() as profiler:
        call()
    with atomic_path(path) as temporary:
        profiler.export_chrome_trace(str(temporary))
