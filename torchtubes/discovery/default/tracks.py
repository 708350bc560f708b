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
from torchtubes.discovery.default.propagation import Mask
from torchtubes.discovery.default.silhouette import silhouettes
from torchtubes.discovery.patches import boxes_at
from torchtubes.ops.boxes import centres, iom, iou, sides

_LEARNING_RATE = 0.03
_HISTORY = "velocities", "travel", "histograms", "age", "probe_scores", "mass"
_ALONE = 0.2  # intersection over the smaller area, with any other track
_FILLS_BOX = 0.55  # the IoU with its first box at which a silhouette is the whole object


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
    probe_scores: Tensor  # [K], DINOv2's last score, or 0
    margins: Tensor  # [K, 4], from the filter's box to the object's edges, as shares of its sides
    mass: Tensor  # [K], the pixels in its silhouette, or 0 if its colours do not give one

    @classmethod
    def start(cls, image: Tensor, boxes: Tensor, likeness: Tensor, layout: Layout, mask: Mask | None = None) -> Self:
        places, sizes, zeros = centres(boxes), sides(boxes), torch.zeros_like(likeness)
        patches = _search_patches(image, places, sizes, layout, mask)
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
            probe_scores=zeros,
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

    def learn(self, image: Tensor, trust: Tensor, layout: Layout, mask: Mask | None = None) -> Self:
        """Blends each object's present appearance into its models, as far as ``trust`` (Tensor[K], in 0..1) allows."""
        patches = _search_patches(image, self.centres, self.sizes, layout, mask)
        cells = describe(patches)
        rate = (trust * (1 / (4 + self.age)).clamp(min=_LEARNING_RATE))[:, None, None, None]
        templates = self.templates.lerp(cells.appearance, rate)
        masks = self.masks.lerp(object_masks(colour_likelihood(self.histograms, patches), cells.foreground), rate)
        histograms = self.histograms.lerp(colour_histograms(patches, layout), rate[:, 0])
        filters, age = fit_filters(templates, masks), self.age + trust
        return replace(self, templates=templates, masks=masks, filters=filters, histograms=histograms, age=age)

    def fit(self, row: int, box: Tensor, rate: Tensor, filter_rate: Tensor | float, score: Tensor) -> Self:
        """Moves a track's outline towards ``box`` at ``rate``, and its filter's box after that outline."""
        outline = self.outlines[row].lerp(box, rate)
        box = self.boxes[row].lerp(outline, filter_rate * rate)
        margins = (outline - box) / sides(box).repeat(2)
        return self._with_row(row, centres=centres(box), sizes=sides(box), margins=margins, probe_scores=score)

    def _with_row(self, row: int, **values: Tensor) -> Self:
        return replace(self, **{name: getattr(self, name).select_scatter(new, 0, row) for name, new in values.items()})

    def select(self, rows: list[int]) -> Self:
        return replace(self, **{name: value[rows] for name, value in vars(self).items()})

    def restart(self, row: int, found: Self) -> Self:
        """Gives a track the place and the filter of the one track ``found``. Its history stays."""
        return self._with_row(row, **{name: value[0] for name, value in vars(found).items() if name not in _HISTORY})

    def is_alone(self, row: int) -> Tensor:
        overlaps = iom(self.boxes, self.boxes[row]) * (self.hidden == 0)
        overlaps[row] = 0
        return (overlaps < _ALONE).all()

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


def _search_patches(image: Tensor, places: Tensor, sizes: Tensor, layout: Layout, mask: Mask | None) -> Tensor:
    """The first object's ``mask`` takes the place of its foreground, which neighbours share and stillness hides."""
    patches = layout.cut(image, places, sizes, SEARCH_MARGIN)
    if mask is not None:
        patches[:1, 3:] = mask.cut(layout.regions(places[:1], sizes[:1], SEARCH_MARGIN), patches.shape[2:])
    return patches
