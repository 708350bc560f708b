"""A video's new tubes: what a person has settled stays as it is, and motion and the detector give the rest."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchtubes.annotations.labels import CorrectedVideo
from torchtubes.annotations.samples import DOUBTFUL_SCORE, REPEAT_IOU, judge_tubes
from torchtubes.learning.combining import combine
from torchtubes.learning.network import DetectorNetwork
from torchtubes.learning.result import MIN_TUBE_SCORE, ranked, tubes_of, with_all_looks
from torchtubes.learning.scale import SEARCHED_PATCHES, choose_patches
from torchtubes.learning.scanning import Look, scan
from torchtubes.learning.teaching import STILL_TUBES, Teaching
from torchtubes.learning.tracks import Tracks, is_covered, partners, row_means
from torchtubes.sparse import SparseBoxes, overlaps_any
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.window import KEEP_SCORE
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
    teaching: Teaching,
    reading: Reading,
    network: DetectorNetwork,
    settings: dict[str, Any],
    progress: Callable[[int], None],
) -> Tubes:
    video, old = teaching.video, teaching.video.tubes
    patches = choose_patches(reading.video, network, settings["patches"])
    shots = scan(reading, network, patches, progress, given=lambda number: _in_frame(old, number).boxes)
    frames = torch.tensor(reading.indices)
    earlier = _earlier_tracks(video, shots, frames)
    is_settled = old.keep.new_tensor([i in video.verdicts or i in video.handmade for i in old.ids.tolist()])
    is_guess = torch.isin(old.ids, old.ids.new_tensor([*teaching.guessed]))
    settled, unsettled, moving = map(earlier.only, (is_settled, ~is_settled, ~is_settled & ~is_guess))

    found, complete = combine(shots, moving, frames), torch.isin(frames, frames.new_tensor(video.complete_frames))
    found = found._replace(boxes=_allowed(found, settled, unsettled, complete))
    tracks = Tracks.join([settled, found])
    wanted = (tracks.lengths > 0) & torch.cat([is_settled, found.scores >= MIN_TUBE_SCORE])
    tracks = with_all_looks(tracks, wanted & (tracks.scores >= DOUBTFUL_SCORE), reading, network)
    tubes, new_ids = ranked(tubes_of(tracks, network.groups, reading, settings), wanted)
    copied = [[new_ids[place], i] for place, i in enumerate(old.ids.tolist(), 1) if place in new_ids]
    moves = is_covered(tubes.sparse, earlier.boxes_of(~is_guess & (earlier.scores >= KEEP_SCORE)))
    is_still = row_means(moves.float(), tubes.sparse.rows, len(tubes)) < _MOVING_SHARE
    still = tubes.ids[is_still | (tubes.scores <= DOUBTFUL_SCORE)].tolist()  # a leftover may enclose what moves
    return replace(tubes, settings=tubes.settings | {_COPIED: copied, STILL_TUBES: still, SEARCHED_PATCHES: patches})


def decisions_on(tubes: Tubes, teaching: Teaching) -> dict[str, Any]:
    """The review's decisions, for the ``tubes`` that :func:`relabel` gave: the arguments of ``carry_decisions``."""
    video, old, copied = teaching.video, teaching.video.tubes, dict(tubes.settings[_COPIED])
    names = {i: name for i, name in video.names.items() if i not in video.named_by_group}
    named = old[old.keep.new_tensor([i in names for i in old.ids.tolist()])]
    partner, times = partners(tubes.sparse, _boxes_among(named, tubes.frames), len(tubes))
    own, theirs = (part.sparse.rows.bincount(minlength=len(part) + 1) for part in (tubes, named))
    follows = 2 * times > torch.minimum(own[:-1], theirs[partner])
    heirs = dict(zip(tubes.ids[follows].tolist(), named.ids[partner[follows]].tolist(), strict=True))
    carried = {new: names[i] for new, i in heirs.items() if new not in copied}
    for new, i in copied.items():  # a settled tube keeps its class, even where its new group has another
        by_group = tubes.settings["group_names"][tubes.groups[new]] if new in tubes.groups else None
        if i in names or (video.names.get(i, by_group) != by_group and video.verdicts.get(i) != "reject"):
            carried[new] = video.names[i]
    return {
        "verdicts": {new: video.verdicts[i] for new, i in copied.items() if i in video.verdicts},
        "names": carried,
        "handmade": [new for new, i in copied.items() if i in video.handmade],
        "regions": video.regions,
        "complete_frames": video.complete_frames,
    }


def _in_frame(tubes: Tubes, number: int) -> SparseBoxes:
    """``number`` is one of ``tubes.frames``, as no others are read."""
    return tubes.in_frame(int(torch.searchsorted(tubes.frames, number)))


def _boxes_among(tubes: Tubes, frames: Tensor) -> SparseBoxes:
    """With places in ``frames`` for columns."""
    numbers = tubes.frames[tubes.sparse.columns]
    return replace(tubes.sparse, columns=torch.searchsorted(frames, numbers))[torch.isin(numbers, frames)]


def _earlier_tracks(video: CorrectedVideo, shots: list[list[Look]], frames: Tensor) -> Tracks:
    """The reviewed tubes, with scores that agree with what an export would do with each."""
    tubes, looks, scores = video.tubes, [look for shot in shots for look in shot], []
    for tube_id, score, verdict in zip(tubes.ids.tolist(), tubes.scores.tolist(), judge_tubes(tubes), strict=True):
        low, high = _SCORE_RANGES[verdict]
        if verdict == "keep" and tube_id in video.names and tube_id not in video.named_by_group:
            low = _NAMED_SCORE
        scores.append(
            _SETTLED_SCORES[video.verdicts[tube_id]] if tube_id in video.verdicts else min(max(score, low), high)
        )
    rows = torch.cat([_in_frame(tubes, look.number).rows for look in looks])
    mean_looks = row_means(torch.cat([look.given_looks for look in looks]), rows, len(tubes))
    return Tracks(_boxes_among(tubes, frames), torch.tensor(scores), mean_looks)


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
