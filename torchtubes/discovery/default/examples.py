"""Training samples for the detector, drawn around one sighting of the marked object."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.discovery.default.features import MARGIN, Layout, describe
from torchtubes.discovery.patches import boxes_at, extent_of
from torchtubes.ops.boxes import centres, iou, sides

_POSITIVES, _MISFITS, _NEGATIVES = 8, 24, 120


class Example(NamedTuple):
    positives: Tensor  # [n, D, h, w], the object and its mirror image
    misfits: Tensor  # windows that hold it badly
    negatives: Tensor  # windows from anywhere in the frame
    foreground: Tensor  # [n, 1, h, w], of the positives


def draw_example(image: Tensor, box: Tensor, layout: Layout, generator: torch.Generator, repeats: int = 1) -> Example:
    def cut(boxes: Tensor) -> Tensor:
        return layout.cut(image, centres(boxes), sides(boxes), MARGIN)

    own = cut(jitter(box, _POSITIVES * repeats, 0.05, 0.08, generator))
    positives = describe(torch.cat([own, own.flip(-1)]))
    misfits = jitter(box, 4 * _MISFITS * repeats, 0.6, 0.8, generator)
    misfits = misfits[(iou(misfits, box) > 0.45).int().argsort(stable=True)[: _MISFITS * repeats]]
    draws = torch.rand(_NEGATIVES * repeats, 3, generator=generator, device="cpu").to(box.device)
    negatives = boxes_at(draws[:, :2] * extent_of(image), sides(box) * 2 ** (2 * draws[:, 2:] - 1))
    others = (describe(cut(boxes)).appearance for boxes in (misfits, negatives))
    return Example(positives.appearance, next(others), next(others), positives.foreground)


def jitter(box: Tensor, count: int, shift: float, stretch: float, generator: torch.Generator) -> Tensor:
    draws = 2 * torch.rand(count, 4, generator=generator, device="cpu").to(box.device) - 1
    growth = stretch * (draws[:, 2:3] + draws[:, 3:] * box.new_tensor([0.3, -0.3]))
    return boxes_at(centres(box) + shift * sides(box) * draws[:, :2], sides(box) * growth.exp())
