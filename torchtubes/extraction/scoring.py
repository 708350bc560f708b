"""How far a tube can be trusted, on one scale for every video."""

import torch
from torch import Tensor

from torchtubes.extraction.paths import Paths
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import area, centres
from torchtubes.ops.linking import masked_mean


def tube_scores(paths: Paths) -> Tensor:
    """Scores in 0..1 (Tensor[K]), which pass one half about when the boxes' expected overlap with the object does.

    A few frames of good boxes can be chance, so the mean quality is shrunk as if three more had none.
    """
    count = paths.known.sum(1)
    confidence = (20 * (paths.quality.sum(1) / (count + 3) - 0.5)).sigmoid()
    # Among sure tubes, large and lasting ones lead: they make the better samples.
    side = masked_mean(area(paths.boxes).sqrt(), paths.known)
    return confidence * (0.7 + 0.3 * side / (side + 50) * count / (count + 10))


def is_overlay(paths: Paths, cameras: Tensor, height: int, width: int) -> Tensor:
    """Whether each path (Tensor[K]) is a logo or caption: fixed off the picture's centre while the scene moves.

    An object that the camera follows is also still in the picture, but near the centre, and never this still.
    """
    known, middle = paths.known[:, None], centres(paths.boxes).mT  # [K, 2, T]
    place = masked_mean(middle, known)
    wander = masked_mean((middle - place[..., None]).norm(dim=1), paths.known)
    scene = (project(cameras, place.T) - place.T).norm(dim=1).T  # [K, T - 1]
    travel = (scene * paths.known[:, 1:]).sum(1)
    off_centre = torch.maximum((place[:, 0] / width - 0.5).abs(), (place[:, 1] / height - 0.5).abs()) > 0.25
    return off_centre & (wander < (0.05 * travel).clamp(max=4))
