"""Structure-preserving object tracking (Zhang and van der Maaten, PAMI 2014)."""

import torch
from torch import Tensor

from torchtubes.discovery.paper.surroundings import Surroundings, cells_for, describe
from torchtubes.discovery.paper.windows import random_windows
from torchtubes.discovery.patches import boxes_at, extent_of
from torchtubes.ops.boxes import area, centres, iou, sides, take
from torchtubes.ops.svm import train_svms
from torchtubes.ops.trees import ScoreGrid, best_configuration, minimum_spanning_tree

NEGATIVES = 50
MIN_PROBABILITY = 0.4  # below this an object counts as occluded and is not learned from
INERTIA = 5.0  # the cost of moving by an object's own size. It grows with the square


class Spot:
    """Objects of fixed size, each with a linear HOG model. Those in ``tied`` are joined by a tree of springs."""

    def __init__(
        self, grey: Tensor, boxes: Tensor, stiffness: float, learn_offsets: bool, generator: torch.Generator
    ) -> None:
        self.boxes, self.stiffness, self.learn_offsets = boxes, stiffness, learn_offsets
        self.cells = cells_for(*sides(boxes[0]).tolist())
        samples = (torch.cat([box[None], random_windows(grey, box, NEGATIVES, 0.1, generator)]) for box in boxes)
        features = torch.stack([describe(grey, sample, self.cells) for sample in samples])
        costs = -boxes.new_ones(len(boxes), 1 + NEGATIVES)
        costs[:, 0] = 1
        self.weights, self.biases = train_svms(features, costs, bias_scale=1.0)
        self.tie(list(range(len(boxes))))

    def tie(self, rows: list[int]) -> None:
        """Builds a new tree of these objects. Each of the others goes on alone."""
        self.tied = torch.tensor(rows, device=self.boxes.device)
        self.edges = minimum_spanning_tree(centres(self.boxes[self.tied]))
        self.ends = self.tied[self.tied.new_tensor(self.edges).view(-1, 2)]
        self.offsets = self._spans()

    def step(self, grey: Tensor) -> Tensor:
        """Moves ``boxes`` to the next frame, learns from it, and returns each object's probability."""
        near = Surroundings(grey, self.boxes, self.cells)
        scores, points = near.scores(self.weights), near.points()
        moves = (points - centres(self.boxes)[:, None]).square().sum(2) / area(self.boxes)[:, None]
        outside = ((points < 0) | (points > extent_of(grey))).any(2)
        merits = (scores.flatten(1) - INERTIA * moves).masked_fill(outside, -torch.inf)

        places = merits.argmax(1)
        grids = map(ScoreGrid, merits.view_as(scores)[self.tied], near.xs[self.tied], near.ys[self.tied])
        chosen = best_configuration(list(grids), self.edges, self.offsets, self.stiffness)
        places[self.tied] = (points[self.tied] - chosen[:, None]).abs().sum(2).argmin(1)

        windows = boxes_at(points, sides(self.boxes)[:, None])
        self.boxes = take(windows, places[:, None])[:, 0]
        margins = 1 - iou(windows, self.boxes[:, None])
        rivals = (scores.flatten(1) + margins).argmax(1)
        return self._update(near.features(places), near.features(rivals), take(margins, rivals[:, None])[:, 0])

    def _spans(self) -> Tensor:
        parents, children = centres(self.boxes)[self.ends].unbind(1)
        return children - parents

    def _update(self, own: Tensor, rival: Tensor, margins: Tensor) -> Tensor:
        """The passive-aggressive step away from each object's most violating rival. The tree takes it as one."""
        direction, stretches = rival - own, self._spans() - self.offsets
        losses, lengths = (self.weights * direction).sum(1) + margins, direction.square().sum(1)
        losses[self.tied] = losses[self.tied].sum() + self.stiffness * stretches.square().sum()
        lengths[self.tied] = lengths[self.tied].sum() + (2 * self.stiffness * stretches).square().sum()
        probabilities = ((self.weights * own).sum(1) + self.biases).sigmoid()
        step = losses.clamp(min=0) / (lengths + 0.5) * (probabilities > MIN_PROBABILITY)
        self.weights = self.weights - step[:, None] * direction
        if self.learn_offsets:
            self.offsets = self.offsets + step[self.ends].amin(1, keepdim=True) * 2 * self.stiffness * stretches
        else:  # Eq. 4: the springs rest where this frame leaves them
            self.offsets = self._spans()
        return probabilities
