"""Boxes that are another reading of a better track's object: a part of it, or it together with its neighbour."""

import torch
from torch import Tensor

from torchtubes.ops.boxes import iom
from torchtubes.sparse import SparseBoxes, overlapping_pairs
from torchtubes.tracking.tracks import row_means

PART_OVERLAP = 0.6  # IoM: two boxes that overlap this much are two readings of one thing
_MOSTLY = 0.5  # of a track's boxes


def mostly_lie_on_better(boxes: SparseBoxes, merits: Tensor) -> tuple[Tensor, Tensor]:
    """Whether most of each track's boxes are part or whole of those of tracks with higher ``merits`` (Tensor[K]).

    Also returns which boxes are, as Tensor[N].
    """
    own, theirs, _ = overlapping_pairs(boxes, boxes, 1e-6)
    beaten = iom(boxes.boxes[own], boxes.boxes[theirs]) > PART_OVERLAP
    beaten &= merits[boxes.rows[theirs]] > merits[boxes.rows[own]]
    beaten = torch.zeros_like(boxes.rows).index_add(0, own, beaten.long()) > 0
    return row_means(beaten.float(), boxes.rows, len(merits)) >= _MOSTLY, beaten


def are_duplicates(boxes: SparseBoxes) -> Tensor:
    """Tensor[N]: the boxes that lie on a better track, unless their own is apart before, after and most of the time."""
    rows, lengths = boxes.rows, boxes.rows.bincount()
    mostly, beaten = mostly_lie_on_better(boxes, lengths * row_means(boxes.box_scores, rows, len(lengths)).square())
    apart = boxes[~beaten]
    first, last = (
        torch.zeros_like(lengths).scatter_reduce(0, apart.rows, apart.columns, end, include_self=False)[rows]
        for end in ("amin", "amax")
    )
    return beaten & (mostly[rows] | (boxes.columns < first) | (boxes.columns > last))
