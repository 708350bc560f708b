"""Views: the square pictures that the heads train on, with their tokens and targets. Each waits on disk in a file."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.utils._pytree import tree_map

from torchtubes.appearance.dino import DinoTokens
from torchtubes.atomic import atomic_path
from torchtubes.learning.model.groups import pool_tokens
from torchtubes.learning.model.head import CELL
from torchtubes.learning.model.loss import Labels, Targets, cell_targets
from torchtubes.runtime.precision import run_finite

_EXAMPLES = 8  # of a view's boxes are kept for finding groups
_READ_AT_ONCE = 64


class Picture(NamedTuple):
    pixels: Tensor  # uint8 [3, S, S]
    labels: Labels
    complete: bool  # a person has boxed every object in it
    masks: Tensor | None = None  # [N, h, w] in 0..1, from a segmenter. Empty for a box that may not be one whole object


class Views(NamedTuple):
    tokens: Tensor  # [B, C, h, w]
    frames: Tensor  # uint8 [B, 3, S, S]
    complete: Tensor  # [B]
    targets: Targets


def tokens_of(pixels: Tensor, backbone: DinoTokens) -> Tensor:
    """Tensor[C, h, w], on the backbone's device."""
    return run_finite(backbone, "DINOv2", pixels[None].to(backbone.mean.device))[0]


def write_view(file: Path, picture: Picture, tokens: Tensor, names: Sequence[str | None] = ()) -> None:
    """The first boxes of ``picture``, with their ``names``, become examples."""
    pixels, labels, names, tokens = picture.pixels, picture.labels, names[:_EXAMPLES], tokens[None].cpu()
    tensors = {
        "tokens": tokens[0].permute(1, 2, 0).half(),  # channels last, as convolutions like them
        "frames": pixels.permute(1, 2, 0),
        "complete": torch.tensor(picture.complete),
        "examples": pool_tokens(tokens, labels.boxes[None, : len(names)])[0],
    }
    tensors |= {f"labels.{name}": values for name, values in labels._asdict().items()}
    tensors |= cell_targets(labels, pixels.shape[1] // CELL, pixels.shape[2] // CELL)._asdict()
    if picture.masks is not None:
        tensors["masks"] = (255 * picture.masks).byte()
    with atomic_path(file) as temporary:
        temporary.write_bytes(save({k: v.contiguous() for k, v in tensors.items()}, {"names": json.dumps(names)}))


def _read(file: Path, *names: str) -> list[Tensor]:
    with safe_open(file, "pt") as opened:
        return [opened.get_tensor(name) for name in names]


def read_picture(file: Path) -> tuple[Picture, Tensor]:
    """Also returns its tokens, as Tensor[C, h, w]."""
    names = (f"labels.{name}" for name in Labels._fields)
    tokens, pixels, complete, *labels = _read(file, "tokens", "frames", "complete", *names)
    with safe_open(file, "pt") as opened:
        masks = opened.get_tensor("masks") / 255 if "masks" in opened.keys() else None  # noqa: SIM118
    return Picture(pixels.permute(2, 0, 1), Labels(*labels), bool(complete), masks), tokens.permute(2, 0, 1).float()


def read_views(files: Sequence[Path], device: torch.device) -> Views:
    views = [_read(file, "tokens", "frames", "complete", *Targets._fields) for file in files]
    batches = (torch.stack(parts) for parts in zip(*views, strict=True))
    tokens, frames, complete, *targets = (batch.to(device, non_blocking=True) for batch in batches)
    return Views(tokens.permute(0, 3, 1, 2), frames.permute(0, 3, 1, 2), complete, Targets(*targets))


def view_reader(files: Sequence[Path], device: torch.device) -> Callable[[Tensor], Views]:
    """From places in ``files`` (Tensor[B], on the CPU) to their views. They stay on the device if it has room."""
    if sum(file.stat().st_size for file in files) > _spare_bytes(device):
        return lambda rows: read_views([files[row] for row in rows.tolist()], device)
    lots = (read_views(files[start : start + _READ_AT_ONCE], device) for start in range(0, len(files), _READ_AT_ONCE))
    held = tree_map(lambda *parts: torch.cat(parts), *lots)

    def pick(rows: Tensor) -> Views:
        rows = rows.to(device, non_blocking=True)
        return tree_map(lambda values: values[rows], held)

    return pick


def _spare_bytes(device: torch.device) -> int:
    """Joining the views takes twice their size. On a CPU, the system's file cache holds them already."""
    return torch.cuda.mem_get_info(device)[0] // 3 if device.type == "cuda" else 0


def read_examples(files: Iterable[Path]) -> tuple[Tensor, list[str | None]]:
    """The pooled tokens (Tensor[N, C]) of some trusted boxes in each view, and their names."""
    examples, names = [], []
    for file in files:
        with safe_open(file, "pt") as opened:
            examples.append(opened.get_tensor("examples").clone())
            names += json.loads(opened.metadata()["names"])
    return torch.cat(examples), names
