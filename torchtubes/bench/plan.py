"""What to measure."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from torchtubes.errors import InputError
from torchtubes.settings import Settings

USUAL = "usual"  # the types that the extractor chooses
PRECISIONS = {USUAL: None, "float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


@dataclass(frozen=True)
class Variant:
    """One way to run the extractor."""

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
        names += [("mode", self.mode, COMPILE_MODES)]
        names += [("backend", self.backend, torch.compiler.list_backends(()))] if self.compile else []
        for what, name, choices in names:
            if name not in choices:
                raise InputError(f"Unknown {what} {name!r}. Choose from {', '.join(choices)}.")
        if self.mode != "default" and self.backend != "inductor":
            raise InputError(f"The mode {self.mode} needs the backend inductor, got {self.backend}.")

    @classmethod
    def choose(cls, device: torch.device, *, quick: bool = False, **given: Any) -> Self:
        """Fills the options that are None: with everything on CUDA, and with what is soon done on a CPU."""
        usual: dict[str, Any] = {} if quick else {"decode": True}
        if device.type == "cuda" and not quick:
            usual |= {"repeats": 5, "chunks": (16, 32, 64), "compile": True}
        if device.type == "cuda" and given.get("preset") != "offline":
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
