"""The boxes that groups are found from. Every class has a few, however rare or still its objects are."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.appearance.dino import DinoTokens, patch_size
from torchtubes.errors import InputError
from torchtubes.io.video import read_frames
from torchtubes.learning.model.groups import pool_tokens
from torchtubes.learning.training.labelled import TrueImage
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.learning.training.views import read_examples
from torchtubes.ops.boxes import clip
from torchtubes.runtime.precision import run_finite

SAME_KIND = 0.7  # the cosine of pooled tokens to the nearest example, which other kinds seldom reach
_COMPARED_AT_ONCE = 1024
_OF_A_CLASS = 8


class Example(NamedTuple):
    video: Path
    frame: int
    box: list[float]
    patches: int


class Examples(NamedTuple):
    pooled: Tensor  # [N, C]
    weights: Tensor  # [N]
    names: list[str | None]
    in_views: int  # so many come first, and are from views


def collect_examples(
    files: Sequence[Sequence[Path]], named: Mapping[str, list[Example]], backbone: DinoTokens
) -> Examples:
    """Those in the views of each video, and the ``named`` ones of any class that no view shows."""
    examples = [read_examples(own) for own in files]
    if not (names := [name for _, own in examples for name in own]):
        raise InputError("Too little to learn from: no view shows a trusted box. Raise --views.")
    # Every video weighs the same, so that a kind which only one of them shows can have its group.
    weights = torch.cat([pooled.new_ones(len(pooled)) / len(pooled) for pooled, _ in examples])
    rare, rare_names = pool_examples({name: own for name, own in named.items() if name not in names}, backbone)
    pooled = torch.cat([*(pooled for pooled, _ in examples), rare])
    return Examples(pooled, torch.cat([weights, weights.mean().expand(len(rare))]), names + rare_names, len(names))


def with_classes_of(true: Examples, examples: Examples) -> Examples:
    """Names the ``examples`` that have no name and resemble a ``true`` one."""
    cosines, rows = nearest_example(examples.pooled, true.pooled)
    alike = [true.names[row] if near else None for row, near in zip(rows.tolist(), cosines > SAME_KIND, strict=True)]
    return examples._replace(names=[own or other for own, other in zip(examples.names, alike, strict=True)])


def gather_named(examples: dict[str, list[Example]], pseudo_labels: PseudoLabels, video: Path) -> bool:
    """Adds the middle box of each kept tube to the ``examples`` of its class. Says whether any has a class."""
    table = pseudo_labels.table
    named = table[table.judged("keep") & table.where(lambda row: row.name)]
    for place, row in enumerate(named.rows):
        if len(own := examples.setdefault(str(row.name), [])) < _OF_A_CLASS:
            boxes = named.tubes.of_tube(place)
            frame, box = named.tubes.frames[boxes.columns[len(boxes) // 2]], boxes.boxes[len(boxes) // 2]
            box = clip(box, table.video.height, table.video.width)
            own.append(Example(video, int(frame), box.tolist(), pseudo_labels.patches))
    return len(named) > 0


def gather_true(examples: dict[str, list[Example]], image: TrueImage) -> None:
    """Adds the image's boxes to the ``examples`` of their classes."""
    for box, name in zip(image.boxes, image.names, strict=True):
        if len(own := examples.setdefault(name, [])) < _OF_A_CLASS:
            own.append(Example(image.file, 0, list(box), image.patches))


def nearest_example(pooled: Tensor, examples: Tensor) -> tuple[Tensor, Tensor]:
    """For each of ``pooled`` (Tensor[N, C]), the cosine to the nearest of ``examples`` (Tensor[M, C]), and its row."""
    examples = F.normalize(examples, dim=1)
    nearest = [(part @ examples.T).max(1) for part in F.normalize(pooled, dim=1).split(_COMPARED_AT_ONCE)]
    return torch.cat([part.values for part in nearest]), torch.cat([part.indices for part in nearest])


def pool_examples(examples: Mapping[str, list[Example]], backbone: DinoTokens) -> tuple[Tensor, list[str | None]]:
    """Their pooled tokens (Tensor[N, C]) on the CPU, and their classes."""
    pooled, names = [torch.zeros(0, backbone.channels)], list[str | None]()
    for name, own in examples.items():
        for video, number, box, patches in own:
            with suppress(InputError):  # relabelling reports it
                ((_, frame),) = read_frames(video, [number])
                rows, columns = patch_size(frame.shape[1], frame.shape[2], patches)
                pixels = resize(frame[None].to(backbone.mean.device), [rows, columns])
                growth = torch.tensor([[[columns / frame.shape[2], rows / frame.shape[1]] * 2]])
                pooled.append(pool_tokens(run_finite(backbone, "DINOv2", pixels).cpu(), torch.tensor(box) * growth)[0])
                names.append(name)
    return torch.cat(pooled), names
