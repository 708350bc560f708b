"""From the detector's boxes in some frames to scored tracks with a box in every frame."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.learning.scanning import Look
from torchtubes.learning.tracks import Tracks, best_overlaps, row_means
from torchtubes.ops.boxes import centres, sides
from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tracking.association import Detections, link_detections
from torchtubes.unsure import fill_gaps

_MIN_LINKED = 0.2  # the score of a box that motion does not confirm
_MAX_GAP, _MAX_COST = 12, 4.5  # in looks
_LOOK_WEIGHT = 0.7  # where all objects are alike, their looks are mostly noise
_MAX_FILLED_SECONDS = 0.35  # an object that is unseen for longer is hidden
# Log-odds for each unit of a term.
_WEIGHTS = {"bias": -2.9, "score": 8.0, "moving": 1.5, "sightings": 0.5}
_SURE_SIGHTINGS = 20  # more say nothing new
_BOX_WEIGHT = 4.0  # log-odds for each unit of a box's score above its track's mean


def sightings_of(looks: list[Look]) -> SparseBoxes:
    """Their rows are places in ``looks``."""
    times = torch.repeat_interleave(torch.tensor([len(look.scores) for look in looks]))
    boxes, scores = torch.cat([look.boxes for look in looks]), torch.cat([look.scores for look in looks])
    return SparseBoxes(times, torch.tensor([look.row for look in looks])[times], boxes, scores)


def link_shot(shot: list[Look], frames: Tensor, moving: SparseBoxes | None = None) -> Tracks:
    """Links one shot's boxes. One that meets a box of ``moving``, which motion found, is surer by its score."""
    seen, looks = sightings_of(shot), torch.cat([look.looks for look in shot])
    moves = torch.zeros_like(seen.box_scores)
    if moving is not None:
        theirs, confirmed = best_overlaps(moving, seen)
        moves.scatter_reduce_(0, confirmed, moving.box_scores[theirs], "amax")
    usable = (seen.box_scores > _MIN_LINKED) | (moves >= KEEP_SCORE)
    seen, looks, moves = seen[usable], looks[usable], moves[usable]

    detections = Detections(seen.rows, seen.boxes, seen.box_scores, _LOOK_WEIGHT * looks, None)
    tracks = link_detections(detections, _MAX_GAP, _MAX_COST) if len(seen) else seen.rows
    counts = tracks.bincount()
    moves, looks = (row_means(values, tracks, len(counts)) for values in (moves, looks))
    terms = {
        "bias": torch.ones(len(counts)),
        "score": row_means(seen.box_scores, tracks, len(counts)),
        "moving": moves,
        # Few sightings count against a track only as far as the shot had room for more.
        "sightings": (counts / min(len(shot), _SURE_SIGHTINGS)).clamp(max=1).log(),
    }
    odds = torch.stack([_WEIGHTS[name] * term for name, term in terms.items()]).sum(0)
    box_scores = (odds[tracks] + _BOX_WEIGHT * (seen.box_scores - terms["score"][tracks])).sigmoid()

    order = tracks.argsort(stable=True)
    known, times = _steadied(SparseBoxes(tracks, seen.columns, seen.boxes, box_scores)[order]), seen.rows[order]
    seconds = torch.tensor([look.seconds for look in shot])[times]
    filled = fill_gaps(known, frames, (times.diff() == 1) | (seconds.diff() <= _MAX_FILLED_SECONDS))
    return Tracks(SparseBoxes.concatenate([known, filled]), odds.sigmoid(), looks)


def _steadied(boxes: SparseBoxes) -> SparseBoxes:
    """Takes the jitter out of each track's sizes."""
    inner = ((boxes.rows.roll(1) == boxes.rows) & (boxes.rows.roll(-1) == boxes.rows))[:, None]
    inner[:1] = inner[-1:] = False
    size, middles = sides(boxes.boxes), centres(boxes.boxes)
    size = torch.where(inner, (size.roll(1, 0) + size + size.roll(-1, 0)) / 3, size)
    return replace(boxes, boxes=torch.cat([middles - size / 2, middles + size / 2], 1))
