"""A detector of the marked object's kind, learned from that object alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.default.features import CELL, MARGIN, Cells, Layout, describe
from torchtubes.discovery.patches import boxes_at, centres_of, extent_of, resize, sizes_of
from torchtubes.ops.boxes import iom, iou, take
from torchtubes.ops.images import pixel_grid
from torchtubes.ops.svm import train_svms

SCALES = tuple(2 ** (step / 3) for step in range(-3, 4))
_POSITIVES, _MISFITS, _NEGATIVES = 64, 192, 960
_COST = 1.0  # the negatives may include look-alikes, and a low cost keeps those few from bending the boundary
_FOREGROUND_BONUS = 0.5
_FILL = 0.55, 0.9  # the Dice overlaps with the outline that earn none and all of the bonus
_CANDIDATES = 48


class Detector:
    """Scores a window by its appearance, 1 for the marked object, plus a bonus if foreground fills its outline."""

    def __init__(self, examples: Sequence[tuple[Tensor, Tensor]], layout: Layout, generator: torch.Generator) -> None:
        """``examples`` are images (Tensor[4, H, W]), each with the marked object's box."""
        self.layout = layout
        self.width, self.height = sizes_of(examples[0][1]).tolist()
        drawn = [self._draw(image, box, len(examples), generator) for image, box in examples]
        positives, misfits, negatives = (torch.cat(group) for group in zip(*drawn, strict=True))
        groups = [describe(torch.cat([positives, positives.flip(-1)])), describe(misfits), describe(negatives)]
        samples = [cells.appearance.flatten(1) for cells in groups]
        costs = [
            part.new_full((1, len(part)), _COST * sign / len(part))
            for part, sign in zip(samples, (1, -0.5, -1), strict=True)
        ]
        pool = torch.cat(samples)
        weights = train_svms(pool - pool.mean(0), torch.cat(costs, 1), bias_scale=1.0, steps=100).weights[0]

        floor = (samples[2] @ weights).quantile(0.5)
        span = ((samples[0] @ weights).mean() - floor).clamp(min=1e-6)
        self.weights, self.bias = (weights / span).view_as(groups[0].appearance[:1]), -floor / span
        self.outline = groups[0].foreground.mean(0, keepdim=True) * F.pad(pool.new_ones(layout), (MARGIN,) * 4)

    def score(self, cells: Cells) -> Tensor:
        """Slides over ``cells``; returns Tensor[N, h, w]."""
        energy = F.conv2d(cells.foreground.square(), torch.ones_like(self.outline)) + self.outline.square().sum()
        fill = 2 * F.conv2d(cells.foreground, self.outline) / energy.clamp(min=4)
        bonus = _FOREGROUND_BONUS * ((fill - _FILL[0]) / (_FILL[1] - _FILL[0])).clamp(0, 1)
        return (F.conv2d(cells.appearance, self.weights) + self.bias + bonus)[:, 0]

    def scan(self, image: Tensor, scales: Sequence[float], threshold: float) -> tuple[Tensor, Tensor]:
        """The windows (Tensor[N, 4]) that score over ``threshold`` and are no part of a better one, and their scores."""
        levels = [self._scan_level(image, scale) for scale in scales]
        boxes, scores = (torch.cat(parts) for parts in zip(*levels, strict=True))
        order = scores.argsort(descending=True, stable=True)
        order = order[scores[order] > 0.7 * threshold]
        boxes = boxes[order]
        boxes = boxes[_unsuppressed(iou(boxes[:, None], boxes) > 0.5)][: 2 * _CANDIDATES]
        if not len(boxes):
            return boxes, scores[:0]
        boxes, scores = self._refine(image, boxes)
        scores, order = scores.sort(descending=True, stable=True)
        boxes = boxes[order]
        kept = _unsuppressed(iom(boxes[:, None], boxes) > 0.5) & (scores > threshold)
        return boxes[kept], scores[kept]

    def _scan_level(self, image: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        height, width = image.shape[1:]
        rows = max(self.layout.rows, round(height / (scale * self.height) * self.layout.rows))
        columns = max(self.layout.columns, round(width / (scale * self.width) * self.layout.columns))
        cells = describe(resize(image[None], (rows * CELL, columns * CELL)))
        scores = self.score(Cells(*(F.pad(part, (MARGIN,) * 4, mode="replicate") for part in cells)))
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
            trials = boxes[:, None] + moves * sizes_of(boxes).repeat(1, 2)[:, None]
            scores, best = self.score(describe(self._cut(image, trials.flatten(0, 1)))).view(-1, 3).max(1)
            boxes = take(trials, best[:, None])[:, 0]
        return boxes, scores

    def _draw(self, image: Tensor, box: Tensor, shares: int, generator: torch.Generator) -> list[Tensor]:
        """Patches of the object, of windows that fit it badly, and of the whole frame."""
        positives = _jitter(box, _POSITIVES // shares, 0.05, 0.08, generator)
        misfits = _jitter(box, 4 * _MISFITS // shares, 0.6, 0.8, generator)
        misfits = misfits[(iou(misfits, box) > 0.45).argsort(stable=True)[: _MISFITS // shares]]
        draws = torch.rand(_NEGATIVES // shares, 3, generator=generator, device=box.device)
        negatives = boxes_at(draws[:, :2] * extent_of(image), sizes_of(box) * 2 ** (2 * draws[:, 2:] - 1))
        return [self._cut(image, boxes) for boxes in (positives, misfits, negatives)]

    def _cut(self, image: Tensor, boxes: Tensor) -> Tensor:
        return self.layout.cut(image, centres_of(boxes), sizes_of(boxes), MARGIN)


def _jitter(box: Tensor, count: int, shift: float, stretch: float, generator: torch.Generator) -> Tensor:
    draws = 2 * torch.rand(count, 4, generator=generator, device=box.device) - 1
    growth = stretch * (draws[:, 2:3] + draws[:, 3:] * box.new_tensor([0.3, -0.3]))
    return boxes_at(centres_of(box) + shift * sizes_of(box) * draws[:, :2], sizes_of(box) * growth.exp())


def _unsuppressed(clashes: Tensor) -> Tensor:
    """Of boxes in descending order, those that clash with no better box that itself survives."""
    clashes = clashes.triu(1)
    kept = ~clashes.any(0)
    for _ in range(2):
        kept = ~(clashes & kept[:, None]).any(0)
    return kept
