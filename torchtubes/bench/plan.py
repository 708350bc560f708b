"""What to measure."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from torchtubes.errors import InputError
from torchtubes.runtime.hot import CUDA_GRAPH_MODES
from torchtubes.settings import Settings

JOBS = ("extract", "detect", "train")
USUAL = "usual"  # the types that the networks choose
PRECISIONS = {USUAL: None, "float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclass(frozen=True)
class Variant:
    """One way to run a job."""

    precision: str
    chunk: int | None = None  # by default the extractor's own
    from_file: bool = False
    compile: dict[str, Any] | None = None  # torch.compile's options

    def __str__(self) -> str:
        compiled = f", compiled ({', '.join(self.compile.values())})" if self.compile else ""
        chunk = f", chunk {self.chunk}" if self.chunk else ""
        return f"{self.precision}{chunk}{', from the file' * self.from_file}{compiled}"


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of ``torchtubes bench``. By default, one eager row and nothing else."""

    device: torch.device
    job: str = "extract"
    model: Path | None = None  # the detector of the job "detect"
    video: Path | None = None
    preset: str = "default"
    weights: Path | None = None
    frames: int = 64
    repeats: int = 3
    precisions: tuple[str, ...] = (USUAL,)
    chunks: tuple[int, ...] = ()
    decode: bool = False
    compile: bool = False
    backend: str = "inductor"
    mode: str = "default"
    trace: Path | None = None

    def __post_init__(self) -> None:
        Settings.choose(self.preset, None, None, "shared", 0)
        least = [("--frames", self.frames, 2), ("--repeats", self.repeats, 1)]
        least += [("--chunk", size, 1) for size in self.chunks]
        for option, value, minimum in least:
            if value < minimum:
                raise InputError(f"{option} must be at least {minimum}, got {value}.")
        names: list[tuple[str, str, Any]] = [("precision", name, PRECISIONS) for name in self.precisions]
        names += [("job", self.job, JOBS), ("mode", self.mode, COMPILE_MODES)]
        names += [("backend", self.backend, torch.compiler.list_backends(()))] if self.compile else []
        for what, name, choices in names:
            if name not in choices:
                raise InputError(f"Unknown {what} {name!r}. Choose from {', '.join(choices)}.")
        if self.mode != "default" and self.backend != "inductor":
            raise InputError(f"The mode {self.mode} needs the backend inductor, got {self.backend}.")
        self._check_job()

    def _check_job(self) -> None:
        if (self.job == "detect") != (self.model is not None):
            raise InputError("--job detect and --model go together. The model is the --out folder of `learn`.")
        if self.job != "extract" and (self.chunks or self.decode):
            raise InputError(f"--chunk and --decode are for --job extract, got --job {self.job}.")
        # The heads share one graph, whose replay would overwrite the gradients of the head before.
        if self.job == "train" and self.mode in CUDA_GRAPH_MODES:
            raise InputError(f"Training cannot use the CUDA graphs of the mode {self.mode}. Leave out --mode.")
        if self.job == "train" and "float16" in self.precisions:
            raise InputError("Training never uses float16. Choose float32 or bfloat16.")

    @classmethod
    def choose(cls, device: torch.device, *, quick: bool = False, **given: Any) -> Self:
        """Fills the options that are None: with everything on CUDA, and with what is soon done on a CPU."""
        extracts = given.get("job", "extract") == "extract"
        usual: dict[str, Any] = {} if quick else {"decode": extracts}
        if device.type == "cuda" and not quick:
            usual |= {"repeats": 5, "chunks": (16, 32, 64) if extracts else (), "compile": True}
        if device.type == "cuda" and extracts and given.get("preset") != "offline":
            has_bfloat16 = torch.cuda.get_device_capability(device)[0] >= 8
            usual["precisions"] = ("float16",) if quick else ("float32", *["bfloat16"] * has_bfloat16, "float16")
        return cls(device=device, **usual | {name: value for name, value in given.items() if value is not None})

    def variants(self) -> list[Variant]:
        """Each precision, then changes to the last of them, one at a time."""
        rows = [Variant(name) for name in dict.fromkeys(self.precisions)]
        base = rows[-1]
        rows += [replace(base, chunk=size) for size in dict.fromkeys(self.chunks)]
        if self.decode:
            rows.append(replace(base, from_file=True))
        if self.compile:
            options = {"backend": self.backend} | ({} if self.mode == "default" else {"mode": self.mode})
            rows.append(replace(base, compile=options))
        return rows
