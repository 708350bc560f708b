"""Telling true background from places that may hold an object which motion missed.

A parked car has no box, and a head would learn that parked cars are background. A linear probe on tokens is too weak
for that distinction, so what it takes for an object is left out of the loss.
"""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.learning.model.loss import box_weights
from torchtubes.learning.model.network import apply_probe
from torchtubes.learning.training.views import Views

# A probe that is fitted to few videos can tell their boxed cars from their other cars, unless it is held back more.
_RIDGE_OF_ONE_VIDEO, _LEAST_RIDGE = 16.0, 1.0
_REFITS = 2
_SURELY_BACKGROUND = -0.4  # where objects score 1 and background -1. From 0 up, background counts for nothing


def fit_object_probe(batches: Callable[[], Iterable[Views]], videos: int) -> Tensor:
    """Returns weights and a bias (Tensor[C + 1]). Each refit leaves more of a crowd out of the background."""
    ridge = max(_LEAST_RIDGE, _RIDGE_OF_ONE_VIDEO / videos)
    probe = _regress(batches(), ridge)
    for _ in range(_REFITS):
        probe = _regress((with_sure_background(views, probe) for views in batches()), ridge)
    return probe


def _regress(batches: Iterable[Views], strength: float) -> Tensor:
    """Ridge regression, in which all objects weigh as much as all background."""
    moments = sum((_moments(views) for views in batches), torch.zeros(()))  # [object or background, C + 1, C + 1]
    moments = moments / moments[:, -1:, -1:].clamp(min=1e-6)
    ridge = strength * torch.eye(moments.shape[1], device=moments.device)
    ridge[-1, -1] = 0
    return torch.linalg.solve(moments.sum(0) + ridge, moments[0, -1] - moments[1, -1])


def _moments(views: Views) -> Tensor:
    tokens = F.pad(rearrange(views.tokens.float(), "b c h w -> (b h w) c"), (0, 1), value=1.0)
    weights = F.avg_pool2d(torch.stack([box_weights(views.targets), views.targets.background]), 2).flatten(1)
    return (tokens.T * weights[:, None]) @ tokens


def with_sure_background(views: Views, probe: Tensor) -> Views:
    """The ``views``, with what looks like an object taken out of their background."""
    scores = F.interpolate(apply_probe(views.tokens.float(), probe), scale_factor=2, mode="bilinear")[:, 0]
    sure = (scores / _SURELY_BACKGROUND).clamp(0, 1).masked_fill(views.complete[:, None, None], 1)
    return views._replace(targets=views.targets._replace(background=views.targets.background * sure))
