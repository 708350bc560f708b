"""How likely the boxes of one of the detector's tracks are to be right."""

import torch
from torch import Tensor

from torchtubes.learning.inference.searching import SearchedFrame
from torchtubes.ops.boxes import area, centres
from torchtubes.sparse import SparseBoxes
from torchtubes.tracking.tracks import row_means

# Log-odds for each unit of a term.
WEIGHTS = {"bias": -2.9, "score": 8.0, "moving": 2.2, "sightings": 0.5, "staying": -1.2, "smallness": -2.0}
_EXPECTED_MOTION = 0.2  # where motion has been asked, less support than this counts against a track
_SURE_SIGHTINGS = 20  # more say nothing new
_CLEAR_PATCHES = 1.5  # across an object. A smaller one is hard to tell from a speck, unless it moves


def track_terms(seen: SparseBoxes, support: Tensor | None, shot: list[SearchedFrame]) -> dict[str, Tensor]:
    """What is known of each row of ``seen``, as Tensor[K] each.

    Args:
        support (Tensor[N]): the score that motion gave to each box, if it was asked.
    """
    tracks, counts = seen.rows, seen.rows.bincount()
    moves = row_means(0 * seen.box_scores if support is None else support, tracks, len(counts))
    size = row_means(area(seen.boxes).sqrt(), tracks, len(counts)).clamp(min=1e-3)
    travelled = (_travel(seen.boxes, tracks, len(counts)) / size).clamp(max=1)
    # Specks drift too, so a track's own travel speaks for a small object only where motion has not been asked.
    unmoved = 1 - (travelled if support is None else moves)
    return {
        "bias": torch.ones(len(counts)),
        "score": row_means(seen.box_scores, tracks, len(counts)),
        "moving": moves if support is None else moves - _EXPECTED_MOTION,
        # Few sightings count against a track only as far as the shot had room for more.
        "sightings": (counts / min(len(shot), _SURE_SIGHTINGS)).clamp(max=1).log(),
        # Scenery that the detector mistakes for an object stays where it is.
        "staying": (1 - moves) * (counts > 1) * (1 - travelled),
        "smallness": unmoved * _smallness(size, shot),
    }


def box_terms(seen: SparseBoxes, shot: list[SearchedFrame]) -> dict[str, Tensor]:
    """What is known of each box in its own picture alone."""
    smallness = _smallness(area(seen.boxes).sqrt().clamp(min=1e-3), shot)
    return {"bias": torch.ones(len(seen)), "score": seen.box_scores, "smallness": smallness}


def log_odds(terms: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS.get(name, 0) * term for name, term in terms.items()]).sum(0)


def _smallness(size: Tensor, shot: list[SearchedFrame]) -> Tensor:
    return (_CLEAR_PATCHES * shot[0].patch / size).log().clamp(min=0)


def _travel(boxes: Tensor, tracks: Tensor, count: int) -> Tensor:
    """The diagonal of the rectangle that each track's centres span."""
    ends = torch.cat([centres(boxes), -centres(boxes)], 1)
    ends = ends.new_zeros(count, 4).scatter_reduce(0, tracks[:, None].expand(-1, 4), ends, "amax", include_self=False)
    return (ends[:, :2] + ends[:, 2:]).norm(dim=1)
