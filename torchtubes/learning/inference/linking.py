"""From the detector's boxes in some frames to scored tracks with a box in every frame."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.annotations.table import DOUBTFUL_SCORE
from torchtubes.learning.inference.scoring import box_terms, log_odds, track_terms
from torchtubes.learning.inference.searching import SearchedFrame, mean_overlap
from torchtubes.ops.boxes import centres, sides
from torchtubes.sparse import SparseBoxes, best_of_each, fill_gaps
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tracking.association import Detections, link_detections
from torchtubes.tracking.duplicates import are_duplicates
from torchtubes.tracking.links import EVEN_COST, USUAL_MAX_GAP
from torchtubes.tracking.tracks import Tracks, best_overlaps, row_means

MIN_LINKED = 0.2  # the score of a box that motion does not confirm
_PIECE, _MARGIN = 256, 2 * USUAL_MAX_GAP  # searched frames
_PERSISTENT = 3  # sightings
_STAYS = 0.5  # of the term "staying": with no motion, half a size travelled
_MAX_FILLED_SECONDS = 0.35  # an object that is unseen for longer is hidden
_BOX_WEIGHT = 4.0  # log-odds for each unit of a box's score above its track's mean
_CONTINUOUS = 1 / 3  # the IoU of a box that has moved by half its side. Objects in unrelated pictures overlap less


def listed(shot: list[SearchedFrame]) -> tuple[SparseBoxes, Tensor]:
    """The detector's boxes, with places in ``shot`` for rows, and their embeddings."""
    parts = [frame.objects for frame in shot]
    times = torch.repeat_interleave(torch.tensor([len(part.scores) for part in parts]))
    boxes, scores, embeddings, _ = map(torch.cat, zip(*parts, strict=True))
    return SparseBoxes(times, torch.tensor([frame.row for frame in shot])[times], boxes, scores), embeddings


def detections_in(shot: list[SearchedFrame], seen: SparseBoxes, embeddings: Tensor) -> Detections:
    """The ``listed`` boxes for the tracker. Embeddings tell kinds apart, and with colours, individuals."""
    appearance = torch.cat([embeddings, torch.cat([frame.objects.colours for frame in shot])], 1)
    return Detections(seen.rows, seen.boxes, seen.box_scores, appearance, None)


def link_shot(shot: list[SearchedFrame], frames: Tensor, moving: SparseBoxes | None = None) -> Tracks:
    """Links one shot's boxes. One that meets a box of ``moving``, which motion found, is surer by its score."""
    seen, embeddings = listed(shot)
    moves = torch.zeros_like(seen.box_scores)
    if moving is not None:
        theirs, confirmed = best_overlaps(moving, seen)
        moves.scatter_reduce_(0, confirmed, moving.box_scores[theirs], "amax")
    usable = ((seen.box_scores > MIN_LINKED) | (moves >= KEEP_SCORE)).nonzero()[:, 0]
    detections = detections_in(shot, seen, embeddings)
    # Parts and merged boxes show only beside whole tracks, and may have taken those tracks' links.
    tracks = _link_in_pieces(detections.at(usable))
    usable = usable[~are_duplicates(replace(seen[usable], rows=tracks))]
    tracks = _link_in_pieces(detections.at(usable))
    times, seen, counts = seen.rows[usable], replace(seen[usable], rows=tracks), tracks.bincount()
    terms = track_terms(seen, None if moving is None else moves[usable], shot)
    odds, embeddings = log_odds(terms), row_means(embeddings[usable], tracks, len(counts))
    box_scores = (odds[tracks] + _BOX_WEIGHT * (seen.box_scores - terms["score"][tracks])).sigmoid()

    order = tracks.argsort(stable=True)
    known, times = _steadied(replace(seen, box_scores=box_scores)[order]), times[order]
    seconds = torch.tensor([frame.seconds for frame in shot])[times]
    filled = fill_gaps(known, frames, (times.diff() == 1) | (seconds.diff() <= _MAX_FILLED_SECONDS))
    # What is seen to go somewhere may be an object, whatever else speaks against it.
    persists = (counts >= min(len(shot), _PERSISTENT)) & (terms["staying"] < _STAYS)
    scores = odds.sigmoid().clamp(min=DOUBTFUL_SCORE * persists)
    return Tracks(SparseBoxes.concatenate([known, filled]), scores, embeddings)


def link_pictures(shot: list[SearchedFrame], class_of: Callable[[Tensor], Tensor]) -> Tracks:
    """For pictures with no clock, which may be hours apart. ``shot`` holds every one.

    Each box keeps the place, verdict and class that it has in its picture alone, and no track has a gap. So a wrong
    link costs only an identity. ``class_of`` gives a number (Tensor[N]) for each of some embeddings (Tensor[N, C]).
    """
    seen, embeddings = listed(shot)
    usable = seen.box_scores > MIN_LINKED
    seen, embeddings = seen[usable], embeddings[usable]
    own = replace(seen, box_scores=log_odds(box_terms(seen, shot)).sigmoid())
    scores = own.box_scores.clamp(min=DOUBTFUL_SCORE)

    tracks = torch.arange(len(own))
    if len(shot) > 1 and mean_overlap(shot) >= _CONTINUOUS:
        # Each class and verdict has a stretch of time to itself, too far from the next for a link.
        kinds = 2 * class_of(embeddings) + (scores >= KEEP_SCORE)
        times, order = (own.rows + (len(shot) + 1) * kinds).sort(stable=True)
        detections = Detections(times, own.boxes[order], scores[order], embeddings[order], None)
        tracks[order] = link_detections(detections, 1, EVEN_COST)
    best = best_of_each(tracks, scores)  # a mean of embeddings could be of a class that none of them is
    return Tracks(replace(own, rows=tracks), row_means(scores, tracks, len(best)), embeddings[best])


def _link_in_pieces(detections: Detections) -> Tensor:
    """As ``link_detections``, which takes tens of kilobytes for each box. Each piece is linked with a margin."""
    times, tracks, count = detections.frames, torch.empty_like(detections.frames), 0
    for piece in (times // _PIECE).unique().tolist():
        bounds = piece * _PIECE + torch.tensor([-_MARGIN, 0, _PIECE, _PIECE + _MARGIN])
        first, start, stop, last = torch.searchsorted(times, bounds).tolist()
        own = link_detections(detections.at(torch.arange(first, last)), USUAL_MAX_GAP, EVEN_COST)
        before, inside = own[: start - first], own[start - first : stop - first]
        # A track goes on from its latest box in the piece before, unless another has a later box of that track.
        latest = best_of_each(before, torch.arange(len(before)))
        latest = latest[torch.isin(before[latest], inside)]
        latest = latest[best_of_each(tracks[first + latest], latest)]
        numbers = torch.arange(count, count + len(own)).index_put((before[latest],), tracks[first + latest])
        tracks[start:stop], count = numbers[inside], count + len(own)
    return tracks.unique(return_inverse=True)[1]


def _steadied(boxes: SparseBoxes) -> SparseBoxes:
    """Takes the jitter out of each track's sizes."""
    inner = ((boxes.rows.roll(1) == boxes.rows) & (boxes.rows.roll(-1) == boxes.rows))[:, None]
    inner[:1] = inner[-1:] = False
    size, middles = sides(boxes.boxes), centres(boxes.boxes)
    size = torch.where(inner, (size.roll(1, 0) + size + size.roll(-1, 0)) / 3, size)
    return replace(boxes, boxes=torch.cat([middles - size / 2, middles + size / 2], 1))
