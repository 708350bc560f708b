"""Linear probes of the patches of close-ups."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.appearance.dino import PATCH
from torchtubes.discovery.patches import crop, extent_of
from torchtubes.ops.boxes import coverage, sides

SIDE = 12  # patches of a close-up
GRID = SIDE, SIDE
_ZOOM = 4  # outlines are read at this many points a patch


class Probe(NamedTuple):
    weights: Tensor  # [..., C, 1]
    origin: Tensor  # [..., 1, C]

    def __call__(self, tokens: Tensor) -> Tensor:
        return ((tokens - self.origin) @ self.weights)[..., 0]


def fit_probe(tokens: Tensor, positive: Tensor, negative: Tensor, shrinkage: float) -> Probe:
    """Fisher's discriminant of ``tokens`` (Tensor[..., N, C]), scaled so that the classes' means score 1 and 0."""
    positive, negative = (F.normalize(weights + 1e-6, p=1, dim=-1)[..., None, :] for weights in (positive, negative))
    origin = negative @ tokens
    centred = tokens - origin
    covariance, difference = (centred.mT * negative) @ centred, positive @ centred
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    variances += shrinkage * variances.mean(-1, keepdim=True) + 1e-7
    weights = torch.linalg.solve_ex(covariance, difference.mT).result
    return Probe(weights / (difference @ weights).clamp(min=1e-6), origin)


def patches_inside(box: Tensor, windows: Tensor, grid: tuple[int, int] = GRID) -> Tensor:
    """How much of each patch of ``windows`` (Tensor[N, 4]) lies in ``box``, as Tensor[N, *grid]."""
    left, top, right, bottom = ((box - windows[:, :2].repeat(1, 2)) / sides(windows).repeat(1, 2)).T
    rows, columns = grid
    return (
        coverage(rows * top, rows * bottom, rows)[..., None]
        * coverage(columns * left, columns * right, columns)[:, None]
    )


def close_ups(image: Tensor, windows: Tensor) -> Tensor:
    """The pictures in ``windows`` (Tensor[N, 4]), of ``GRID`` patches each."""
    return crop(image[:3], windows, (SIDE * PATCH,) * 2, oversample=2)


def fine_masks(scores: Tensor, level: float, windows: Tensor, image: Tensor) -> Tensor:
    """Where the ``scores`` of the patches of ``windows`` are over ``level`` within ``image``, as Tensor[N, S, S]."""
    fine = F.interpolate(scores.view(-1, 1, *GRID), scale_factor=float(_ZOOM), mode="bicubic")[:, 0]
    return (fine > level) & (patches_inside(F.pad(extent_of(image), (2, 0)), windows, (_ZOOM * SIDE,) * 2) > 0.5)
