"""How far a tube can be trusted, on one scale for every video."""

from torch import Tensor

from torchtubes.extraction.default.paths import Paths
from torchtubes.ops.boxes import area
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
