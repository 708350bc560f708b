"""Prints what each stage asks of a GPU for each frame, eagerly, and the least time that this could take here."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from counting import count_cuda_syncs, count_stages

from torchtubes import TubeExtractor
from torchtubes.bench.tables import markdown_table
from torchtubes.bench.timing import TOTAL, time_stages
from torchtubes.demo.scene import SceneObject, make_scene
from torchtubes.settings import resolve_device

CUDA_CHUNK = 192  # what the default memory budget gives the default method; `paper` gets 32
# 24 objects in rows that pass each other.
CROWD = [
    SceneObject(path=((x - way, y), (x + way, y)) * 2, size=(0.13, 0.13))
    for y, way in ((0.15, 0.08), (0.38, -0.08), (0.62, 0.08), (0.85, -0.08))
    for x in (0.15, 0.29, 0.43, 0.57, 0.71, 0.85)
]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--device")
    parser.add_argument("--camera", choices=["pans", "fixed"], default="pans")
    parser.add_argument("--frames", type=int, default=192, help="by default, one whole window")
    parser.add_argument("--clips", type=int, default=1, help="cut the frames into this many videos")
    parser.add_argument("--chunk", type=int, default=CUDA_CHUNK)
    options = parser.parse_args()
    device = resolve_device(options.device)
    pan = (1.5, 0.25) if options.camera == "pans" else (0, 0)
    frames = make_scene(CROWD, length=options.frames, pan=pan).frames.to(device)
    # In bfloat16, a CPU would take a path through attention that no GPU does.
    extractor = TubeExtractor(options.preset, precision=torch.float32 if device.type == "cpu" else None).to(device)
    extractor.chunk_frames = options.chunk

    extract = partial(extractor, frames.tensor_split(options.clips))
    rates, lines = Rates.measure(device), []
    for stage, counts in count_stages(extract, device).items():
        work = {measure: count / len(frames) for measure, count in counts.items()}
        figures = [work["launches"], work["syncs"], work["uploads"], work["flops"] / 1e9, work["bytes"] / 1e6]
        figures += [1000 * seconds for seconds in rates.seconds(work)]
        lines.append([stage, *(f"{figure:.2f}" for figure in figures)])
    print(markdown_table(["a frame", "launches", "syncs", "uploads", "GFLOP", "MB", "FLOP ms", "byte ms"], lines))
    print(f"\nThe times are at the measured {rates.flops / 1e9:,.0f} GFLOP/s and {rates.bytes / 1e9:,.1f} GB/s.")
    if device.type == "cuda":
        syncs = count_cuda_syncs(extract) / len(frames)
        print(f"PyTorch's sync debug mode reports {syncs:.2f} synchronisations a frame.")


if __name__ == "__main__":
    main()
