"""Minimum spanning trees, and exact inference on trees of springs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_ELEMENTS_AT_ONCE = 2**24


class ScoreGrid(NamedTuple):
    """How well one node fits at each point of a rectilinear grid. Every node may have a grid of its own."""

    scores: Tensor  # [H, W]
    xs: Tensor  # [W]
    ys: Tensor  # [H]

    def point(self, index: Tensor) -> Tensor:
        """The (x, y), as Tensor[..., 2], of flat indices ``index`` into ``scores``."""
        return torch.stack([self.xs.take(index % len(self.xs)), self.ys.take(index // len(self.xs))], -1)


def minimum_spanning_tree(points: Tensor) -> list[tuple[int, int]]:
    """Prim's tree over ``points`` (Tensor[K, 2]), as (parent, child) edges: node 0 is the root, parents come first."""
    distances = (points[:, None] - points).square().sum(-1)
    nodes = torch.arange(len(points), device=points.device)
    joined = nodes == 0
    edges = nodes.new_zeros(len(points) - 1)
    for step in range(len(edges)):
        edges[step] = distances.masked_fill(~joined[:, None] | joined, torch.inf).argmin()
        joined = joined | (nodes == edges[step] % len(points))
    return [divmod(edge, len(points)) for edge in edges.tolist()]


def best_configuration(
    grids: Sequence[ScoreGrid], edges: Sequence[tuple[int, int]], offsets: Tensor, stiffness: float
) -> Tensor:
    """The points x (Tensor[K, 2]) that maximise Σ score_i(x_i) − stiffness · Σ ‖x_child − x_parent − offset‖².

    Args:
        edges: (parent, child) pairs in the order of :func:`minimum_spanning_tree`.
        offsets (Tensor[K - 1, 2]): each edge's offset at rest.
    """
    totals = [grid.scores for grid in grids]
    for (parent, child), offset in reversed(list(zip(edges, offsets, strict=True))):
        rows = _spread(totals[child], grids[child].xs, grids[parent].xs + offset[0], stiffness)
        message = _spread(rows.T, grids[child].ys, grids[parent].ys + offset[1], stiffness).T
        totals[parent] = totals[parent] + message

    points = {0: grids[0].point(totals[0].argmax())}
    for (parent, child), offset in zip(edges, offsets, strict=True):
        grid, (x, y) = grids[child], points[parent] + offset
        stretch = (grid.xs - x).square() + (grid.ys - y).square()[:, None]
        points[child] = grid.point((totals[child] - stiffness * stretch).argmax())
    return torch.stack([points[node] for node in range(len(grids))])


def _spread(scores: Tensor, sources: Tensor, targets: Tensor, stiffness: float) -> Tensor:
    """The quadratic distance transform of each row: a dense maximum, as the parabola envelope is sequential."""
    costs = stiffness * (targets[:, None] - sources).square()  # [targets, sources]
    step = max(1, _ELEMENTS_AT_ONCE // costs.numel())
    return torch.cat([(rows[:, None] - costs).amax(-1) for rows in scores.contiguous().split(step)])
