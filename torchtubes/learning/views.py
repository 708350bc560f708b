"""Views: square cuts from frames at random scales, with their tokens and targets. They wait on disk, one to a file."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torchvision.transforms.v2.functional import resized_crop

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.atomic import atomic_path
from torchtubes.io.video import read_frames
from torchtubes.learning.groups import pool_tokens
from torchtubes.learning.head import CELL
from torchtubes.learning.loss import Labels, Targets, cell_targets
from torchtubes.learning.teaching import Teaching
from torchtubes.ops.boxes import area, centres, clip, shift, sides
from torchtubes.runtime.precision import run_finite
from torchtubes.sparse import SparseBoxes

SIDE = 20 * PATCH
_MAX_ZOOM = 2.0  # in or out, from the scale at which the video will be searched
_AIMED_SHARE = 0.75  # of the views hold a box. The rest lie anywhere in a frame that has one
_AIM = 0.35  # of a view's side: how far from its middle that box may lie
_MIN_IN_VIEW, _MIN_SIDE = 0.4, 2.5  # of a box's area, and in pixels. A box that shows less is unsure
_EXAMPLES = 8  # of a view's boxes are kept for finding groups


class Views(NamedTuple):
    tokens: Tensor  # [B, C, h, w]
    frames: Tensor  # uint8 [B, 3, SIDE, SIDE]
    complete: Tensor  # [B]: a person has boxed every object in it
    targets: Targets


class _Cut(NamedTuple):
    column: int
    left: int
    top: int
    side: int
    mirrored: bool


def make_views(
    teaching: Teaching, video: Path, files: dict[Path, int], backbone: DinoTokens, progress: Callable[[int], None]
) -> None:
    """Writes each of ``files`` that is missing, as its seed decides."""
    cuts, tubes, patches = defaultdict(list), teaching.video.tubes, teaching.patches
    scale = PATCH * math.sqrt(patches / (tubes.video.width * tubes.video.height))
    boxes = SparseBoxes.concatenate([teaching.trusted, teaching.rejected])
    for file, seed in files.items():
        if not file.exists():
            cut = _choose_cut(boxes, SIDE / scale, tubes.video.width, tubes.video.height, seed)
            cuts[int(tubes.frames[cut.column])].append((file, cut))
    progress(len(files) - sum(map(len, cuts.values())))
    for number, frame in read_frames(video, cuts) if cuts else ():
        for file, cut in cuts[number]:
            _write(file, frame, cut, teaching, backbone)
            progress(1)


def _choose_cut(boxes: SparseBoxes, usual_side: float, width: int, height: int, seed: int) -> _Cut:
    zoom, aim, mirror, pick, *place = torch.rand(
        6, generator=torch.Generator().manual_seed(seed), device="cpu"
    ).tolist()
    side = max(2, round(usual_side * _MAX_ZOOM ** (2 * zoom - 1)))
    chances = (boxes.box_scores.double() + 1e-3).cumsum(0)
    row = int(torch.searchsorted(chances, pick * chances[-1]))
    corner = []
    for middle, share, length in zip(centres(boxes.boxes[row]).tolist(), place, (width, height), strict=True):
        middle = middle + (2 * share - 1) * _AIM * side if aim < _AIMED_SHARE else share * length
        room = length - side  # negative where the whole frame fits
        corner.append(round(min(max(middle - side / 2, min(room, 0)), max(room, 0))))
    return _Cut(int(boxes.columns[row]), corner[0], corner[1], side, mirror < 0.5)


def _write(file: Path, frame: Tensor, cut: _Cut, teaching: Teaching, backbone: DinoTokens) -> None:
    def in_view(boxes: Tensor) -> Tensor:
        boxes = shift(boxes, -boxes.new_tensor([cut.left, cut.top])) * (SIDE / cut.side)
        left, top, right, bottom = boxes.unbind(1)
        return torch.stack([SIDE - right, top, SIDE - left, bottom], 1) if cut.mirrored else boxes

    pixels = resized_crop(frame, cut.top, cut.left, cut.side, cut.side, [SIDE, SIDE])
    pixels = pixels.flip(2) if cut.mirrored else pixels
    tokens = run_finite(backbone, "DINOv2", pixels[None].to(backbone.mean.device)).cpu()

    labels, names = teaching.labels(cut.column)
    boxes, rejected = in_view(labels.boxes), in_view(labels.rejected)
    shown = _shows(boxes)
    unsure = torch.cat([in_view(labels.unsure), boxes[~shown]])
    boxes, rejected = (clip(part, SIDE, SIDE) for part in (boxes[shown], rejected[_shows(rejected)]))
    targets = cell_targets(Labels(boxes, labels.trust[shown], unsure, rejected), SIDE // CELL, SIDE // CELL)

    names = [name for name, shows in zip(names, shown.tolist(), strict=True) if shows][:_EXAMPLES]
    complete = int(teaching.video.tubes.frames[cut.column]) in teaching.video.complete_frames
    tensors = (
        {
            "tokens": tokens[0].permute(1, 2, 0).half(),  # channels last, as convolutions like them
            "frames": pixels.permute(1, 2, 0),
            "complete": torch.tensor(complete),
            "examples": pool_tokens(tokens, boxes[None, :_EXAMPLES])[0],
        }
        | targets._asdict()
    )
    with atomic_path(file) as temporary:
        temporary.write_bytes(save({k: v.contiguous() for k, v in tensors.items()}, {"names": json.dumps(names)}))


def _shows(boxes: Tensor) -> Tensor:
    inside = clip(boxes, SIDE, SIDE)
    return (area(inside) > _MIN_IN_VIEW * area(boxes)) & (sides(inside) > _MIN_SIDE).all(1)


def read_views(files: Sequence[Path], device: torch.device) -> Views:
    names = "tokens", "frames", "complete", *Targets._fields
    views = []
    for file in files:
        with safe_open(file, "pt") as opened:
            views.append([opened.get_tensor(name) for name in names])
    tokens, frames, complete, *targets = (torch.stack(parts).to(device) for parts in zip(*views, strict=True))
    return Views(tokens.permute(0, 3, 1, 2), frames.permute(0, 3, 1, 2), complete, Targets(*targets))


def read_examples(files: Iterable[Path]) -> tuple[Tensor, list[str | None]]:
    """The pooled tokens (Tensor[N, C]) of some trusted boxes in each view, and their names."""
    examples, names = [], []
    for file in files:
        with safe_open(file, "pt") as opened:
            examples.append(opened.get_tensor("examples").clone())
            names += json.loads(opened.metadata()["names"])
    return torch.cat(examples), names
