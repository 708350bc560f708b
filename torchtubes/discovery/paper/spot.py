"""Structure-preserving object tracking (Zhang and van der Maaten, PAMI 2014)."""

import copy
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import box_iou

from torchtubes.discovery.paper import windows
from torchtubes.discovery.patches import boxes_at
from torchtubes.ops.boxes import centres, sides
from torchtubes.ops.svm import train_svms
from torchtubes.ops.trees import ScoreGrid, best_configuration, minimum_spanning_tree

NEGATIVES = 50
MIN_PROBABILITY = 0.4  # below this an object counts as occluded and is not learned from


class Spot:
    """Objects of fixed size, each with a linear HOG model, joined by a tree of springs."""

    def __init__(
        self, grey: Tensor, boxes: Tensor, stiffness: float, learn_offsets: bool, generator: torch.Generator
    ) -> None:
        samples = [
            torch.cat([box[None], windows.random_windows(grey, box, NEGATIVES, 0.1, generator)]) for box in boxes
        ]
        costs = -boxes.new_ones(len(boxes), 1 + NEGATIVES)
        costs[:, 0] = 1
        features = torch.stack([windows.describe(grey, sample) for sample in samples])
        self.weights, self.biases = train_svms(features, costs, bias_scale=1.0)
        self.boxes, self.stiffness, self.learn_offsets = boxes, stiffness, learn_offsets
        self._build_tree()

    def step(self, grey: Tensor) -> Tensor:
        """Moves ``boxes`` to the next frame, learns from it, and returns each object's probability."""
        grids = [
            windows.slide(grey, size, weights, steps_per_cell=2)
            for size, weights in zip(self.window_sizes, self.weights, strict=True)
        ]
        self.boxes = boxes_at(best_configuration(grids, self.edges, self.offsets, self.stiffness), sides(self.boxes))
        return self._update(grey, grids)

    def part(self, rows: list[int]) -> Self:
        """A tracker of these objects alone, with a new tree."""
        part = copy.copy(self)
        part.boxes, part.weights, part.biases = self.boxes[rows], self.weights[rows], self.biases[rows]
        part._build_tree()
        return part

    def _build_tree(self) -> None:
        self.edges = minimum_spanning_tree(centres(self.boxes))
        self.ends = torch.tensor(self.edges, dtype=torch.int64, device=self.boxes.device).view(-1, 2)
        self.offsets = self._spans()
        self.window_sizes = [(width, height) for width, height in sides(self.boxes).tolist()]

    def _spans(self) -> Tensor:
        parents, children = centres(self.boxes)[self.ends].unbind(1)
        return children - parents

    def _update(self, grey: Tensor, grids: list[ScoreGrid]) -> Tensor:
        """The passive-aggressive step away from each object's most violating rival."""
        rivals = torch.cat([_rival(grid, box) for grid, box in zip(grids, self.boxes, strict=True)])
        own, rival = windows.describe(grey, torch.cat([self.boxes, rivals])).chunk(2)
        direction, stretches = rival - own, self._spans() - self.offsets
        margins = 1 - box_iou(rivals, self.boxes).diagonal()
        loss = (self.weights * direction).sum() + margins.sum() + self.stiffness * stretches.square().sum()
        length = direction.square().sum() + (2 * self.stiffness * stretches).square().sum()
        probabilities = ((self.weights * own).sum(1) + self.biases).sigmoid()
        step = loss.clamp(min=0) / (length + 0.5) * (probabilities > MIN_PROBABILITY)
        self.weights = self.weights - step[:, None] * direction
        if self.learn_offsets:
            self.offsets = self.offsets + step[self.ends].amin(1, keepdim=True) * 2 * self.stiffness * stretches
        else:  # Eq. 4: the springs rest where this frame leaves them
            self.offsets = self._spans()
        return probabilities


def _rival(grid: ScoreGrid, box: Tensor) -> Tensor:
    boxes = windows.grid_boxes(grid, sides(box))
    return boxes[(grid.scores.flatten() - box_iou(boxes, box[None])[:, 0]).argmax(0, keepdim=True)]
