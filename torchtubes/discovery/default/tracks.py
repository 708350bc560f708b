"""The state of the objects being followed."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from torchtubes.discovery.default.appearance import (
    SEARCH_MARGIN,
    colour_histograms,
    colour_likelihood,
    fit_filters,
    object_masks,
)
from torchtubes.discovery.default.features import Layout, describe
from torchtubes.discovery.patches import boxes_at, centres_of, sizes_of

_LEARNING_RATE = 0.03


@dataclass(frozen=True)
class Tracks:
    centres: Tensor  # [K, 2]
    sizes: Tensor  # [K, 2]
    velocities: Tensor  # [K, 2], pixels a frame, apart from the camera's motion
    travel: Tensor  # [K, 2], the sum of all such motion
    templates: Tensor  # [K, D, H, W], the running mean of the search region's cells
    masks: Tensor  # [K, 1, h, w], how surely each cell of the filter shows the object
    filters: Tensor  # [K, D, h, w]
    histograms: Tensor  # [K, 2, bins]
    usual: Tensor  # [K], the running mean of the response at the object; 0 until the first step
    confidence: Tensor  # [K], the last response over the usual one
    likeness: Tensor  # [K], the detector's last score
    age: Tensor  # [K], frames learned from
    hidden: Tensor  # [K], frames since the object was seen

    @classmethod
    def start(cls, image: Tensor, boxes: Tensor, likeness: Tensor, layout: Layout) -> Self:
        centres, sizes, zeros = centres_of(boxes), sizes_of(boxes), torch.zeros_like(likeness)
        patches = layout.cut(image, centres, sizes, SEARCH_MARGIN)
        cells, histograms, still = describe(patches), colour_histograms(patches, layout), torch.zeros_like(centres)
        masks = object_masks(colour_likelihood(histograms, patches), cells.foreground)
        models = cells.appearance, masks, fit_filters(cells.appearance, masks), histograms
        return cls(centres, sizes, still, still, *models, zeros, zeros + 1, likeness, zeros + 1, zeros)

    @property
    def boxes(self) -> Tensor:
        return boxes_at(self.centres, self.sizes)

    def learn(self, image: Tensor, trust: Tensor, layout: Layout) -> Self:
        """Blends each object's present look into its models, as far as ``trust`` (Tensor[K], in 0..1) allows."""
        patches = layout.cut(image, self.centres, self.sizes, SEARCH_MARGIN)
        cells = describe(patches)
        rate = (trust * (1 / (4 + self.age)).clamp(min=_LEARNING_RATE))[:, None, None, None]
        templates = self.templates.lerp(cells.appearance, rate)
        masks = self.masks.lerp(object_masks(colour_likelihood(self.histograms, patches), cells.foreground), rate)
        histograms = self.histograms.lerp(colour_histograms(patches, layout), rate[:, 0])
        filters, age = fit_filters(templates, masks), self.age + trust
        return replace(self, templates=templates, masks=masks, filters=filters, histograms=histograms, age=age)

    def select(self, rows: list[int]) -> Self:
        return replace(self, **{name: value[rows] for name, value in vars(self).items()})

    def revive(self, rows: list[int], found: Self) -> Self:
        """Moves the hidden tracks ``rows`` to where their objects were ``found``."""
        moved = {name: getattr(self, name).clone() for name in ("centres", "sizes", "hidden")}
        for name, value in moved.items():
            value[rows] = getattr(found, name)
        return replace(self, **moved)

    def join(self, others: Self) -> Self:
        return replace(self, **{name: torch.cat([value, getattr(others, name)]) for name, value in vars(self).items()})
