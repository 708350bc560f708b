"""The least time that counted work could take, at the machine's measured rates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import torch

from torchtubes.bench.timing import TOTAL, time_stages

_MATRIX_SIDE = {"cpu": 1024, "cuda": 8192}
_COPY_BYTES = {"cpu": 2**28, "cuda": 2**30}  # far beyond any cache
_TRIES = 5


@dataclass(frozen=True)
class Rates:
    """Per second. ``reduced_flops`` is for float16, the networks' type on CUDA."""

    flops: float
    reduced_flops: float | None
    bytes: float

    @classmethod
    def measure(cls, device: torch.device) -> Self:
        source = torch.ones(_COPY_BYTES[device.type] // 4, device=device)
        target = torch.empty_like(source)
        copied = 2 * source.nbytes / _best_seconds(lambda: target.copy_(source), device)
        reduced = _matmul_rate(torch.float16, device) if device.type == "cuda" else None
        return cls(_matmul_rate(torch.float32, device), reduced, copied)

    def seconds(self, work: Mapping[str, float]) -> tuple[float, float]:
        """The time for ``work``'s arithmetic, and for its memory traffic."""
        reduced = work["reduced_flops"]
        arithmetic = (work["flops"] - reduced) / self.flops + reduced / (self.reduced_flops or self.flops)
        return arithmetic, work["bytes"] / self.bytes


def _matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    side = _MATRIX_SIDE[device.type]
    matrix = torch.randn(side, side, dtype=dtype, device=device, generator=torch.Generator(device))
    return 2 * side**3 / _best_seconds(lambda: matrix @ matrix, device)


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    return min(time_stages(work, device)[1][TOTAL] for _ in range(_TRIES))
