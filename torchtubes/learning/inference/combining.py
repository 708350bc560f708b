"""One set of tracks from two witnesses: the detector, and the motion that it learned from."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.annotations.table import DOUBTFUL_SCORE
from torchtubes.learning.inference.linking import link_shot
from torchtubes.learning.inference.searching import SearchedFrame
from torchtubes.ops.boxes import area, intersection
from torchtubes.sparse import SparseBoxes, best_of_each, overlapping_pairs
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tracking.handovers import join_handovers
from torchtubes.tracking.links import END_BOXES
from torchtubes.tracking.tracks import Tracks, best_overlaps, is_covered, partners

_PARTNER_SHARE = 0.3  # of a moving track's boxes fit one of the detector's tracks, if both follow one object
_FILLED, _LASTING = 1 / 3, 10  # a share of a box's area, and frames
_DOUBT = 2.0  # log-odds against a moving track that the detector passes over, if it sees all the others


def combine(shots: list[list[SearchedFrame]], moving: Tracks, frames: Tensor) -> Tracks:
    """The detector's tracks, and what is left of the ``moving`` ones."""
    witness = replace(moving.boxes, box_scores=moving.scores[moving.boxes.rows])
    trusted = moving.boxes_of(moving.scores >= KEEP_SCORE)
    found = Tracks.join([link_shot(shot, frames, witness) for shot in shots])
    found = found.only(~_are_scraps(found, trusted, len(moving.scores)))

    kept = found.boxes_of(found.scores >= KEEP_SCORE)
    rest = moving.boxes[~is_covered(moving.boxes, kept)]
    # Motion goes on where the detector has lost an object, or has not yet seen it.
    own, theirs = best_overlaps(trusted, kept)
    shared = trusted[own]
    goes_on = (shared.rows.bincount(minlength=len(moving.scores)) >= _PARTNER_SHARE * moving.lengths)[rest.rows]
    # Motion's tracks change objects at crossings, so each box goes to the partner that is nearest in time.
    nearest = kept.rows[theirs][_nearest_in_time(rest[goes_on], shared, len(frames))]
    widened = replace(kept[theirs], boxes=_halfway_round(kept.boxes[theirs], shared.boxes))
    boxes = SparseBoxes.concatenate([widened, found.boxes, replace(rest[goes_on], rows=nearest)])
    boxes = boxes[best_of_each(boxes.rows * len(frames) + boxes.columns, -torch.arange(len(boxes)))]

    # In a video whose kind it has not learned, the detector's silence says nothing.
    familiarity = is_covered(trusted, kept).sum() / max(1, len(trusted))
    scores = (moving.scores.logit(1e-3) - _DOUBT * familiarity).sigmoid()
    # A track that mostly lies on the detector's boxes followed a part, and so does what is left of it.
    scores = scores * rest.rows.bincount(minlength=len(scores)) / moving.lengths.clamp(min=1)
    own_tracks = Tracks(rest[~goes_on], scores, moving.embeddings)
    both = Tracks.join([found._replace(boxes=boxes), own_tracks, _unexplained(moving._replace(boxes=trusted), kept)])
    return join_handovers(both, KEEP_SCORE, torch.tensor([shot[0].row for shot in shots]))


def _are_scraps(found: Tracks, trusted: SparseBoxes, count: int) -> Tensor:
    """Tensor[K]: short tracks on an object that motion follows on into another track, as when it enters the frame."""
    kept = found.boxes_of(found.scores >= KEEP_SCORE)
    (theirs, times), (main, _) = partners(kept, trusted, len(found.scores)), partners(trusted, kept, max(1, count))
    return (found.lengths < END_BOXES) & (2 * times > found.lengths) & (main[theirs] != torch.arange(len(theirs)))


def _unexplained(moving: Tracks, kept: SparseBoxes) -> Tracks:
    """Doubts where the ``kept`` boxes within motion's fill little of it. More moves there, such as a bus among cars."""
    boxes = moving.boxes[is_covered(moving.boxes, kept)]
    own, theirs, _ = overlapping_pairs(boxes, kept, 1e-6)
    filled = torch.zeros(len(boxes)).index_add(0, own, intersection(boxes.boxes[own], kept.boxes[theirs]))
    scores = torch.full_like(moving.scores, DOUBTFUL_SCORE)
    doubts = Tracks(boxes[filled < _FILLED * area(boxes.boxes)], scores, moving.embeddings)
    return doubts.only(doubts.lengths >= _LASTING)


def _halfway_round(boxes: Tensor, moving: Tensor) -> Tensor:
    """The detector cuts off limbs, and motion takes in shadows. Where motion reaches further, the edge goes between."""
    middle = (boxes + moving) / 2
    return torch.cat([boxes.minimum(middle)[:, :2], boxes.maximum(middle)[:, 2:]], 1)


def _nearest_in_time(boxes: SparseBoxes, others: SparseBoxes, length: int) -> Tensor:
    """For each box, the place of the nearest of ``others`` in its row, which must have one."""
    keys, order = (others.rows * 2 * length + others.columns).sort()
    wanted = boxes.rows * 2 * length + boxes.columns
    return order[torch.searchsorted(keys[:-1] + keys[1:], 2 * wanted)]
