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
from torchtubes.discovery.default.silhouette import silhouettes
from torchtubes.discovery.patches import boxes_at
from torchtubes.ops.boxes import centres, iou, sides

_LEARNING_RATE = 0.03
_HISTORY = "velocities", "travel", "histograms", "age", "kinship", "mass"
_FILLS_BOX = 0.7  # the IoU with its first box at which a silhouette is the whole object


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
    lost: Tensor  # [K], bool: its filter is no longer believed, and only a detection brings it back
    kinship: Tensor  # [K], DINOv2's last score, or 0
    margins: Tensor  # [K, 4], from the filter's box to the object's edges, as shares of its sides
    mass: Tensor  # [K], the pixels in its silhouette, or 0 if its colours do not give one

    @classmethod
    def start(cls, image: Tensor, boxes: Tensor, likeness: Tensor, layout: Layout) -> Self:
        places, sizes, zeros = centres(boxes), sides(boxes), torch.zeros_like(likeness)
        patches = layout.cut(image, places, sizes, SEARCH_MARGIN)
        cells, histograms = describe(patches), colour_histograms(patches, layout)
        masks = object_masks(colour_likelihood(histograms, patches), cells.foreground)
        outlines, mass = silhouettes(image, boxes, histograms)
        return cls(
            centres=places,
            sizes=sizes,
            velocities=torch.zeros_like(places),
            travel=torch.zeros_like(places),
            templates=cells.appearance,
            masks=masks,
            filters=fit_filters(cells.appearance, masks),
            histograms=histograms,
            usual=zeros,
            confidence=zeros + 1,
            likeness=likeness,
            age=zeros + 1,
            hidden=zeros,
            lost=zeros.bool(),
            kinship=zeros,
            margins=torch.zeros_like(boxes),
            mass=mass * (iou(outlines, boxes) > _FILLS_BOX),
        )

    @property
    def boxes(self) -> Tensor:
        return boxes_at(self.centres, self.sizes)

    @property
    def outlines(self) -> Tensor:
        return self.boxes + self.margins * self.sizes.repeat(1, 2)

    @property
    def visible_boxes(self) -> Tensor:
        return self.outlines[self.hidden == 0]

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

    def restart(self, row: int, found: Self) -> Self:
        """Gives a track the place and the filter of the one track ``found``. Its history stays."""
        fresh = {name: value.clone() for name, value in vars(self).items() if name not in _HISTORY}
        for name, value in fresh.items():
            value[row] = getattr(found, name)[0]
        return replace(self, **fresh)

    def lose_first(self, extent: Tensor) -> Self:
        """Stops believing the first track. If it is outside a frame of this ``extent``, it waits at the edge."""
        first = torch.arange(len(self.lost), device=extent.device) == 0
        inside = ((self.centres > 0) & (self.centres < extent)).all(1)
        return replace(
            self,
            centres=self.centres.where(~first[:, None], self.centres.clamp(min=0).minimum(extent)),
            velocities=self.velocities * (~first | inside)[:, None],
            hidden=torch.maximum(self.hidden, first),
            lost=self.lost | first,
        )

    def join(self, others: Self) -> Self:
        return replace(self, **{name: torch.cat([value, getattr(others, name)]) for name, value in vars(self).items()})
