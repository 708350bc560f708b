"""A detector of the marked object's kind, learned from that object alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from torchtubes.discovery.default.examples import Example
from torchtubes.discovery.default.features import CELL, MARGIN, Cells, Layout, describe
from torchtubes.discovery.patches import resize
from torchtubes.ops.boxes import centres, sides, take
from torchtubes.ops.images import pixel_grid
from torchtubes.ops.kernels import pad_edges
from torchtubes.ops.svm import train_svms
from torchtubes.tracking.tracks import REPEAT_IOU

SAME_OBJECT = 0.3  # IoU
_SCALES = tuple(2 ** (step / 3) for step in range(-2, 4))
_COARSE = 0.85  # of the score that a window needs once it is refined
_COST = 0.5  # the negatives may include look-alikes, and a low cost keeps those few from bending the boundary
_FOREGROUND_BONUS = 0.5
_FILL = 0.55, 0.9  # the Dice overlaps with the outline that earn none and all of the bonus
_SPILL, _SMALL = 0.4, 0.3  # how much of that overlap a window that may be a part loses
_CANDIDATES = 48


class Detector:
    """Scores a window by its appearance, 1 for the marked object, plus a bonus if foreground fills its outline."""

    def __init__(self, examples: Sequence[Example], layout: Layout, size: tuple[float, float]) -> None:
        """``size`` is the width and height of the window at scale 1."""
        self.layout, self.size = layout, size
        *groups, foreground = (torch.cat(parts) for parts in zip(*examples, strict=True))
        samples = [group.flatten(1) for group in groups]
        signs = zip(samples, (1, -0.5, -1), strict=True)
        costs = torch.cat([part.new_full((1, len(part)), _COST * sign / len(part)) for part, sign in signs], 1)
        pool = torch.cat(samples)
        weights = train_svms(pool - pool.mean(0), costs, bias_scale=1.0, steps=60).weights[0]
        floor = (samples[2] @ weights).quantile(0.5)
        span = ((samples[0] @ weights).mean() - floor).clamp(min=1e-6)
        self.template, self.bias = (weights / span).view_as(groups[0][0]), -floor / span

        foreground = foreground.mean(0, keepdim=True)
        outline = foreground * F.pad(pool.new_ones(layout), (MARGIN,) * 4)
        # Foreground that spills over a long side counts less: that is where neighbours stand.
        rims = pool.new_zeros(4, *outline.shape[1:])
        rims[0, :, 0, 1:-1] = rims[1, :, -1, 1:-1] = min(layout) / layout.columns**2
        rims[2, :, 1:-1, 0] = rims[3, :, 1:-1, -1] = min(layout) / layout.rows**2
        self.outline_energy, self.usual_spill = outline.square().sum(), F.conv2d(foreground, rims)

        # One convolution over appearance, foreground and its square is faster than one for each.
        self.kernels = pool.new_zeros(7, groups[0].shape[1] + 2, *outline.shape[2:])
        self.kernels[0, :-2] = self.template
        self.kernels[1, -1] = 1
        self.kernels[2:, -2:-1] = torch.cat([outline, rims])

    def score(self, cells: Cells, scale: Tensor | None = None) -> Tensor:
        """Slides over ``cells``; returns Tensor[N, h, w].

        Given the windows' ``scale``, it also marks down those that may be part of something larger: small ones,
        and those whose foreground runs on across a side.
        """
        channels = torch.cat([cells.appearance, cells.foreground, cells.foreground.square()], 1)
        likeness, energy, shared, spill = F.conv2d(channels, self.kernels).split([1, 1, 1, 4], 1)
        fill = 2 * shared / (energy + self.outline_energy).clamp(min=4)
        if scale is not None:
            fill = fill - _SPILL * (spill - self.usual_spill).amax(1, keepdim=True).relu() - _SMALL * (1 - scale).relu()
        bonus = _FOREGROUND_BONUS * ((fill - _FILL[0]) / (_FILL[1] - _FILL[0])).clamp(0, 1)
        return (likeness + self.bias + bonus)[:, 0]

    def scan(self, image: Tensor, least: float) -> tuple[Tensor, Tensor]:
        """Windows (Tensor[N, 4]) that score over ``least`` and overlap no better one much, and their scores."""
        pixels = (255 * image[None]).round_().to(torch.uint8, memory_format=torch.channels_last)  # resizes fastest
        levels = [self._scan_level(pixels, scale) for scale in _SCALES]
        boxes, scores = (torch.cat(parts) for parts in zip(*levels, strict=True))
        promising = scores > _COARSE * least
        boxes, scores = boxes[promising], scores[promising]
        if len(boxes):
            boxes, scores = self._refine(image, boxes[nms(boxes, scores, REPEAT_IOU)[: 2 * _CANDIDATES]])
        kept = nms(boxes, scores, SAME_OBJECT)
        kept = kept[scores[kept] > least]
        return boxes[kept], scores[kept]

    def _scan_level(self, pixels: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        height, width = pixels.shape[2:]
        rows = max(self.layout.rows, round(height / (scale * self.size[1]) * self.layout.rows))
        columns = max(self.layout.columns, round(width / (scale * self.size[0]) * self.layout.columns))
        cells = describe(resize(pixels, (rows * CELL, columns * CELL)).contiguous() / 255)
        scores = self.score(Cells(*(pad_edges(part, MARGIN) for part in cells)), self.bias.new_full((), scale))
        peaks = scores.where(scores == F.max_pool2d(scores, 3, 1, 1), -1).flatten()
        best, where = peaks.topk(min(_CANDIDATES, len(peaks)))
        x, y = pixel_grid(scores).flatten(1)[:, where]
        corners = torch.stack([x, y, x + self.layout.columns, y + self.layout.rows], 1)
        return corners * corners.new_tensor([width / columns, height / rows] * 2), best

    def _refine(self, image: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Climbs from the scan's coarse grid: sideways, up or down, then in size."""
        rows, columns = self.layout
        for step in ([0.35 / columns, 0] * 2, [0, 0.35 / rows] * 2, [-0.05, -0.05, 0.05, 0.05]):
            moves = boxes.new_tensor([[0], [-1], [1]]) * boxes.new_tensor(step)
            trials = boxes[:, None] + moves * sides(boxes).repeat(1, 2)[:, None]
            scales = sides(trials)[..., 0].view(-1, 1, 1, 1) / self.size[0]
            scores, best = self.score(describe(self._cut(image, trials.flatten(0, 1))), scales).view(-1, 3).max(1)
            boxes = take(trials, best[:, None])[:, 0]
        return boxes, scores

    def _cut(self, image: Tensor, boxes: Tensor) -> Tensor:
        return self.layout.cut(image, centres(boxes), sides(boxes), MARGIN)
