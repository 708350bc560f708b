"""Joining two finished tracks where one takes over the other's object.

The tracker cannot link tracks that share a frame, and it seldom links an object's sliver at the picture's edge.
"""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.ops.boxes import iom
from torchtubes.ops.matching import greedy_pairs
from torchtubes.sparse import best_of_each, expand_ranges
from torchtubes.tracking.tracks import COVERED, Tracks, row_means

_SLACK = 2  # frames between the end of one track and the start of the next, either way


def join_handovers(tracks: Tracks, least_score: float, shot_starts: Tensor) -> Tracks:
    """Each chain of tracks that reach ``least_score`` takes the place of its first. The others lose their boxes.

    Args:
        shot_starts (Tensor[S]): ascending columns. No track is joined to one of another shot.
    """
    boxes = tracks.boxes_of(tracks.scores >= least_score)
    first, last = (boxes[best_of_each(boxes.rows, way * boxes.columns)] for way in (-1, 1))
    starts, order = first.columns.sort(stable=True)
    bounds = torch.maximum(last.columns - _SLACK - 1, first.columns), last.columns + _SLACK
    before, after = expand_ranges(*(torch.searchsorted(starts, bound, right=True) for bound in bounds))
    overlaps, best = iom(last.boxes[before], first.boxes[order[after]]).sort(descending=True, stable=True)
    before, after = before[best], order[after][best]

    shots = torch.bucketize(torch.stack([last.columns[before], first.columns[after]]), shot_starts, right=True)
    usable = (overlaps >= COVERED) & (last.columns[after] > last.columns[before]) & (shots[0] == shots[1])
    taken, count = greedy_pairs(before, after, usable, len(first)), len(tracks.scores)
    heads = torch.arange(count, device=starts.device).index_put((first.rows[after[taken]],), first.rows[before[taken]])
    for _ in range(count.bit_length()):
        heads = heads[heads]

    boxes, is_chain = tracks.boxes, heads.bincount(minlength=count) > 1
    rows = heads[boxes.rows]
    scores, embeddings = (row_means(values[boxes.rows], rows, count) for values in (tracks.scores, tracks.embeddings))
    places = best_of_each(boxes.columns * count + rows, boxes.box_scores)
    return Tracks(
        replace(boxes, rows=rows)[places],
        scores.where(is_chain, tracks.scores),
        embeddings.where(is_chain[:, None], tracks.embeddings),
    )
