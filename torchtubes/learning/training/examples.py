"""A few boxes of every class, so that each has its group, however rare or still its objects are."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.appearance.dino import DinoTokens, patch_size
from torchtubes.errors import InputError
from torchtubes.io.video import read_frames
from torchtubes.learning.model.groups import pool_tokens
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.ops.boxes import clip
from torchtubes.runtime.precision import run_finite

_OF_A_CLASS = 8


class Example(NamedTuple):
    video: Path
    frame: int
    box: list[float]
    patches: int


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
