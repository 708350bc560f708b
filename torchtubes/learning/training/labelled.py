"""Images that came with their labels. Every object of the set's classes has a box in them."""

from pathlib import Path
from typing import NamedTuple

import torch

from torchtubes.learning.model.loss import Labels
from torchtubes.learning.training.pseudo_labels import patches_for

Box = tuple[float, float, float, float]  # xyxy, in the upright image's pixels


class TrueImage(NamedTuple):
    file: Path
    fingerprint: str
    size: tuple[int, int]  # width and height
    boxes: list[Box]
    names: list[str]
    ignored: list[Box]

    @property
    def labels(self) -> Labels:
        boxes, ignored = (torch.tensor(own, dtype=torch.float32).reshape(-1, 4) for own in (self.boxes, self.ignored))
        return Labels(boxes, torch.ones(len(boxes)), ignored, boxes[:0])

    @property
    def patches(self) -> int:
        return patches_for(self.labels.boxes, *self.size)
