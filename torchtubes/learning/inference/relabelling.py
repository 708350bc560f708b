"""A video's new tubes: what a person has settled stays as it is, and motion and the detector give the rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchtubes.annotations.table import DOUBTFUL_SCORE, Annotations
from torchtubes.learning.inference.combining import combine
from torchtubes.learning.inference.detecting import SEPARATE_PICTURES
from torchtubes.learning.inference.naming import inherited_names, split_between_names
from torchtubes.learning.inference.result import MIN_TUBE_SCORE, ranked, tubes_of, with_all_embeddings
from torchtubes.learning.inference.scale import SEARCHED_PATCHES
from torchtubes.learning.inference.scanning import patches_for_video, scan
from torchtubes.learning.inference.searching import SearchedFrame
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.result_file import STILL_TUBES
from torchtubes.sparse import SparseBoxes, fill_gaps, overlaps_any
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tracking.arena import close_arena
from torchtubes.tracking.tracks import REPEAT_IOU, Tracks, is_covered, partners, row_means
from torchtubes.tubes import Tubes

_COPIED = "copied_tubes"  # in a result's settings: pairs of a tube's id and the id that it had in the review
_MOVING_SHARE = 0.3  # of a tube's boxes, that motion must have found too
_SCORE_RANGES = {
    "keep": (KEEP_SCORE, 1),
    "doubtful": (DOUBTFUL_SCORE, 0.99 * KEEP_SCORE),
    "reject": (0, 0.99 * DOUBTFUL_SCORE),
}
_NAMED_SCORE = 0.95  # a person took it for an object, so it stays kept if the detector passes over it
_SETTLED_SCORES = {"keep": 1.0, "doubtful": DOUBTFUL_SCORE, "reject": 0.0}


def relabel(
    pseudo_labels: PseudoLabels,
    reading: Reading,
    network: DetectorNetwork,
    settings: dict[str, Any],
    progress: Callable[[int], None],
    checkpoint: Checkpoint | None = None,
) -> Tubes:
    table, old = pseudo_labels.table, pseudo_labels.table.tubes
    patches = patches_for_video(reading.video, network, settings["patches"], checkpoint)
    search = partial(scan, reading, network, patches, progress, given=lambda number: _in_frame(old, number).boxes)
    search = partial(search, checkpoint=checkpoint)
    if any(result.head.settings.get(SEPARATE_PICTURES) for result in table.results):  # they may be hours apart
        shots = [[frame] for shot in search(longest_step_seconds=0) for frame in shot]
        settings = settings | {SEPARATE_PICTURES: True}
    else:
        shots = search()
    frames = torch.tensor(reading.indices)
    earlier = _earlier_tracks(table, shots, frames)
    is_settled, is_guess = table.where(lambda row: row.is_settled), table.where(lambda row: row.is_guess)
    settled, unsettled, moving = map(earlier.only, (is_settled, ~is_settled, ~is_settled & ~is_guess))

    found, complete = combine(shots, moving, frames), torch.isin(frames, frames.new_tensor([*table.complete_frames]))
    found = found._replace(boxes=_allowed(found, settled, unsettled, complete))
    if count := settings.get("objects"):
        # What a person has kept counts among the objects, and a box that fills a gap obeys the review like any other.
        pieces = Tracks.join([settled.only(settled.scores >= KEEP_SCORE), found.only(found.scores >= MIN_TUBE_SCORE)])
        found = close_arena(pieces, count, len(frames), KEEP_SCORE, torch.arange(len(pieces.scores)) < len(table))
        found = found._replace(boxes=_allowed(found, settled, unsettled, complete))
    found = split_between_names(found, earlier.boxes, table)
    tracks = Tracks.join([settled, found])
    wanted = (tracks.lengths > 0) & torch.cat([is_settled, found.scores >= MIN_TUBE_SCORE])
    tracks = with_all_embeddings(tracks, wanted & (tracks.scores >= DOUBTFUL_SCORE), reading, network)

    # A named object joins a group of its name, so that it keeps the name, and follows when that group is renamed.
    donors = [*table.rows, *inherited_names(found.boxes, len(found.scores), earlier.boxes, table)]
    open_groups = [[name == donor.name for name in settings["group_names"]] for donor in donors]
    preferred = wanted.new_tensor(open_groups).reshape(len(donors), len(settings["group_names"]))
    preferred &= wanted.new_tensor([donor.name is not None for donor in donors])[:, None]
    tubes, new_ids = ranked(tubes_of(tracks, network.groups, reading, settings, preferred), wanted)
    copied = [[new_ids[place], i] for place, i in enumerate(old.ids.tolist(), 1) if place in new_ids]
    moves = is_covered(tubes.sparse, earlier.boxes_of(~is_guess & (earlier.scores >= KEEP_SCORE)))
    is_still = row_means(moves.float(), tubes.sparse.rows, len(tubes)) < _MOVING_SHARE
    still = tubes.ids[is_still].tolist()
    return replace(tubes, settings=tubes.settings | {_COPIED: copied, STILL_TUBES: still, SEARCHED_PATCHES: patches})


def with_decisions(new: Annotations, pseudo_labels: PseudoLabels) -> Annotations:
    """The table of a result that :func:`relabel` gave, with the decisions that the review has for its tubes."""
    old, tubes = pseudo_labels.table, new.tubes
    old_rows = dict(zip(old.tubes.ids.tolist(), old.rows, strict=True))
    copied = {new_id: old_rows[old_id] for new_id, old_id in new.results[0].head.settings[_COPIED]}
    donors = inherited_names(tubes.sparse, len(tubes), _among(old.tubes.sparse, old.tubes.frames, tubes.frames), old)
    new = replace(new, regions=old.regions, complete_frames=old.complete_frames)

    # In a complete frame, a gap may hide an object only where the person saw paint.
    gaps = fill_gaps(tubes.sparse, tubes.frames)
    gaps = gaps[
        new.complete[gaps.columns] & ~is_covered(gaps, _among(pseudo_labels.unsure, old.tubes.frames, tubes.frames))
    ]
    absent = tubes.frames[gaps.columns].split(gaps.rows.bincount(minlength=len(tubes)).tolist())

    rows = []
    for tube_id, row, donor, frames in zip(tubes.ids.tolist(), new.rows, donors, absent, strict=True):
        if tube_id in copied:
            donor = copied[tube_id]
            row = replace(row, own_verdict=donor.verdict, handmade=donor.handmade)
        # It has no group of its name if no video with that name could be read, or if it was never looked at.
        needs_name = donor.own_name or (donor.name != row.group_name and donor.verdict != "reject")
        if needs_name:
            row = row.named_after(donor) if donor.accepted_name else replace(row, own_name=donor.name)
        rows.append(replace(row, absent=frozenset(frames.tolist())))
    return replace(new, rows=rows)


def _in_frame(tubes: Tubes, number: int) -> SparseBoxes:
    """``number`` is one of ``tubes.frames``, as no others are read."""
    return tubes.in_frame(int(torch.searchsorted(tubes.frames, number)))


def _among(boxes: SparseBoxes, own_frames: Tensor, frames: Tensor) -> SparseBoxes:
    """With places in ``frames`` for columns."""
    numbers = own_frames[boxes.columns]
    return replace(boxes, columns=torch.searchsorted(frames, numbers))[torch.isin(numbers, frames)]


def _earlier_tracks(table: Annotations, shots: list[list[SearchedFrame]], frames: Tensor) -> Tracks:
    """The reviewed tubes, with scores that agree with what an export would do with each."""
    tubes, searched, scores = table.tubes, [frame for shot in shots for frame in shot], []
    for row, score, verdict in zip(table.rows, tubes.scores.tolist(), table.verdicts(), strict=True):
        low, high = _SCORE_RANGES[verdict]
        if verdict == "keep" and row.own_name:
            low = _NAMED_SCORE
        scores.append(_SETTLED_SCORES[verdict] if row.verdict else min(max(score, low), high))
    rows = torch.cat([_in_frame(tubes, frame.number).rows for frame in searched])
    mean_embeddings = row_means(torch.cat([frame.given_embeddings for frame in searched]), rows, len(tubes))
    return Tracks(_among(tubes.sparse, tubes.frames, frames), torch.tensor(scores), mean_embeddings)


def _allowed(found: Tracks, settled: Tracks, unsettled: Tracks, complete: Tensor) -> SparseBoxes:
    """The boxes that repeat no settled tube, follow no rejected one, and add nothing to a ``complete`` frame."""
    # What was doubtful was painted out, so the person who completed a frame has not seen it.
    boxes, doubtful = found.boxes, (unsettled.scores >= DOUBTFUL_SCORE) & (unsettled.scores < KEEP_SCORE)
    refuted = complete[boxes.columns] & ~is_covered(boxes, unsettled.boxes_of(doubtful))

    # An object is seldom two: a track that mostly follows a settled tube adds nothing in that tube's frames.
    objects, length = settled.boxes_of(settled.scores >= DOUBTFUL_SCORE), len(complete)
    partner, times = partners(boxes, objects, len(found.scores))
    is_taken = torch.isin(partner[boxes.rows] * length + boxes.columns, objects.rows * length + objects.columns)
    barred = refuted | (is_taken & (2 * times > found.lengths)[boxes.rows])

    # Rejecting a duplicate leaves its object to the other tube.
    rejected = settled.boxes_of(settled.scores < DOUBTFUL_SCORE)
    rejected = rejected[~overlaps_any(rejected, unsettled.boxes_of(unsettled.scores >= KEEP_SCORE), REPEAT_IOU)]
    barred |= (2 * partners(boxes, rejected, len(found.scores))[1] > found.lengths)[boxes.rows]

    # A doubt that a person has answered goes whole, or an export would paint its gaps.
    answered = row_means((refuted & ~is_covered(boxes, objects)).float(), boxes.rows, len(found.scores)) > 0
    answered |= row_means(is_covered(boxes, rejected).float(), boxes.rows, len(found.scores)) > 0.5
    barred |= (answered & (found.scores < KEEP_SCORE))[boxes.rows]
    return boxes[~(barred | overlaps_any(boxes, objects, REPEAT_IOU) | overlaps_any(boxes, rejected, REPEAT_IOU))]
