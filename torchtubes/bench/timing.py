"""Clocks and memory gauges for either device."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from torchtubes.runtime.stages import watching

Result = TypeVar("Result")

TOTAL = "total"
OTHER = "other"  # what lies between the stages


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> Self:
        ordered = sorted(samples)
        return cls(statistics.median(ordered), ordered[0], ordered[-1])

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f}–{self.high:.2f})"


class _Clock:
    """On CUDA its marks are events, read only after the run, so that timing a stage never stalls the device."""

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self.spans: list[tuple[str, Any, Any]] = []

    def _mark(self) -> Any:
        if self.stream is None:
            return time.perf_counter()
        return self.stream.record_event(torch.cuda.Event(enable_timing=True))

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = self._mark()
        yield
        self.spans.append((name, start, self._mark()))

    def wait(self) -> None:
        if self.stream is not None:
            self.stream.synchronize()

    def seconds(self) -> dict[str, float]:
        self.wait()
        sums: dict[str, float] = defaultdict(float)
        for name, start, end in self.spans:
            sums[name] += end - start if self.stream is None else start.elapsed_time(end) / 1000
        return dict(sums)


def time_stages(work: Callable[[], Result], device: torch.device) -> tuple[Result, dict[str, float]]:
    """Runs ``work`` once. Returns its result, and the seconds of each stage, of ``OTHER`` and of ``TOTAL``."""
    clock = _Clock(device)
    clock.wait()
    with watching(clock.span), clock.span(TOTAL):
        result = work()
    seconds = clock.seconds()
    total = seconds.pop(TOTAL)
    return result, seconds | {OTHER: total - sum(seconds.values()), TOTAL: total}


def peak_memory(work: Callable[[], Result], device: torch.device) -> tuple[Result, float | None]:
    """Returns ``work``'s result and the peak GB meanwhile: of tensors on CUDA, or else of the process (on Linux)."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return work(), torch.cuda.max_memory_allocated(device) / 1e9
    can_measure = False
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident size
        can_measure = True
    result = work()
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()) if can_measure else None
    return result, int(peak[1]) * 1024 / 1e9 if peak else None
