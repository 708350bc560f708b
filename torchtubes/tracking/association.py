"""Linking boxes into tracks: first the surest links between neighbouring frames, then ever longer ones.

Every round treats all frames at once. It measures each track's two ends, and joins ends to starts, the
cheapest pair first. So the velocity that short tracks reveal decides the links across crossings and occlusions.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torchtubes.ops.boxes import area, centres, iou, shift, sides
from torchtubes.ops.matching import greedy_pairs
from torchtubes.runtime.sharing import share
from torchtubes.sparse import expand_ranges

_END_BOXES = 6  # from which an end's size, look and velocity are taken
_FAR_BOXES = 18  # among which the last whole one is looked for
_WHOLE = 0.8  # of their median area
_CLEAR = 0.7  # of their best quality
_POSITION_NOISE = 0.15  # of a box's side
_SIZE_NOISE = 0.14  # of a box's side
_GROWTH_NOISE = 0.05  # of a box's side, for each frame
_PIXEL_NOISE = 1.0
_SPEED_NOISE = 0.3  # of the distance travelled
_LOOK_NOISE = 0.12
_MIN_SPEED_SPREAD, _MAX_SPEED_SPREAD = 0.1, 1.0  # box sizes for each frame
_FAST_SHARE = 0.9  # of the boxes move less than the speed spread
_SURE_COST = 2.0
_GAP_COST = 0.7  # for each e-fold of a gap's length
_SHORT_GAP = 4  # frames. Only tracks of full length may be linked over more: scraps would match anything
_NO_OVERLAP_COST = 5.0
# Each round's shares of the longest gap and of the highest cost.
_ROUNDS = ((0.0, 0.4), (0.0, 0.6), (0.15, 0.7), (1.0, 0.8), (1.0, 1.0), (1.0, 1.0))
# What is left of tracks of full length, where one ends just as another begins, is most likely one object.
_LAST_ROUND, _LAST_ROUND_WITH_FLOW = (0.15, 1.2), (0.15, 3.0)
_FAR_APART = 2**32  # frames between shots that are linked in one batch


class Detections(NamedTuple):
    """D boxes, in order of frame."""

    frames: Tensor  # [D]
    boxes: Tensor  # [D, 4]
    quality: Tensor  # [D], in 0..1
    looks: Tensor  # [D, C], in 0..1: values that stay about the same for one object
    velocities: Tensor | None  # [D, 2], in pixels for each frame, if flow has measured them


class _Shot(NamedTuple):
    detections: Detections
    max_gap: int | Tensor
    spread: Tensor  # []: how fast a box may be going, in its own sizes for each frame
    known: Tensor  # [2, L]


class _Ends(NamedTuple):
    """One end of each of K tracks."""

    rows: Tensor  # [K]: its detection
    frames: Tensor  # [K]
    times: Tensor  # [K]: the frame of the box that it is measured at
    full_length: Tensor  # [K]: whether the track has enough boxes to measure it well
    boxes: Tensor  # [K, 4]
    sides: Tensor  # [K, 2]
    velocities: Tensor  # [K, 2]
    speed_variances: Tensor  # [K, 2]
    looks: Tensor  # [K, C]

    def at(self, index: Tensor | slice) -> "_Ends":
        return _Ends(*(part[index] for part in self))


def link_detections(
    detections: Detections, max_gap: int | Tensor, max_cost: float, known: Tensor | None = None
) -> Tensor:
    """Numbers each detection's track from 0, as Tensor[D].

    Args:
        max_gap: the most frames between two linked boxes.
        max_cost: the highest cost of a link, which is about its negative log-likelihood.
        known (Tensor[2, L]): pairs of an earlier and a later detection that a tracker has linked already.
    """
    with_flow = detections.velocities is not None
    speeds_show = with_flow or known is not None
    spread = detections.boxes.new_full((), _MIN_SPEED_SPREAD) if speeds_show else _speed_spread(detections)
    shot = _Shot(detections, max_gap, spread, detections.frames.new_empty(2, 0) if known is None else known)
    return share(_link_shots, shot, max_cost, kind=(with_flow, detections.looks.shape[1]))


def _link_shots(shots: list[_Shot], max_cost: float) -> list[Tensor]:
    """Lays the shots end to end in time, too far apart for any link."""
    counts = [len(shot.detections.frames) for shot in shots]
    parts = [shot.detections._replace(frames=shot.detections.frames + _FAR_APART * n) for n, shot in enumerate(shots)]
    detections = tree_map(lambda *fields: None if fields[0] is None else torch.cat(fields), *parts)
    max_gaps = torch.cat([torch.zeros_like(shot.detections.frames) + shot.max_gap for shot in shots])
    spreads = torch.cat([shot.spread.expand(count) for shot, count in zip(shots, counts, strict=True)])
    known = torch.cat([shot.known + sum(counts[:n]) for n, shot in enumerate(shots)], 1)
    return [labels - labels[:1] for labels in _link(detections, max_gaps, spreads, max_cost, known).split(counts)]


def _link(detections: Detections, max_gaps: Tensor, spreads: Tensor, max_cost: float, known: Tensor) -> Tensor:
    rows = torch.arange(len(detections.frames), device=detections.frames.device)
    following, preceding = rows.clone(), rows.clone()  # an end points to itself
    following[known[0]], preceding[known[1]] = known[1], known[0]
    with_flow = detections.velocities is not None
    for gap_share, cost_share in (*_ROUNDS, _LAST_ROUND_WITH_FLOW if with_flow else _LAST_ROUND):
        ends, starts = _both_ends(detections, following, preceding, spreads, cost_share >= 1 or gap_share == 1)
        reach, limit = (gap_share * max_gaps[ends.rows].double()).round().long().clamp(min=1), cost_share * max_cost
        earlier, later, taken = _best_links(ends, starts, reach, limit, with_flow, full_only=cost_share > 1)
        # Links point onward in the list, so a pair that is not taken changes nothing.
        following.scatter_reduce_(0, earlier, torch.where(taken, later, earlier), "amax")
        preceding.scatter_reduce_(0, later, torch.where(taken, earlier, later), "amin")
    first = preceding
    for _ in range(len(rows).bit_length()):
        first = first[first]
    return ((first == rows).cumsum(0) - 1)[first]


def _both_ends(
    detections: Detections, following: Tensor, preceding: Tensor, spreads: Tensor, from_whole: bool
) -> tuple[_Ends, _Ends]:
    """Each track's end and start, measured in one batch. A start is numbered as its detection plus D."""
    count = len(following)
    outward, inward = torch.cat([following, preceding + count]), torch.cat([preceding, following + count])
    tips = (outward == torch.arange(2 * count, device=outward.device)).nonzero()[:, 0]
    both, tracks = _measure(detections, tips, inward, spreads, from_whole), len(tips) // 2
    return both.at(slice(tracks)), both.at(slice(tracks, None))


def _speed_spread(detections: Detections) -> Tensor:
    """How fast a box may be going before anything is known of it, from a trial round. Time-lapse objects leap."""
    rows = torch.arange(len(detections.frames), device=detections.frames.device)
    single = _measure(detections, rows, rows, torch.full_like(detections.quality, _MAX_SPEED_SPREAD))
    *pairs, taken = _best_links(single, single, torch.ones_like(rows), _SURE_COST, False)
    earlier, later = (single.at(index) for index in torch.stack(pairs)[:, taken])
    distances = (centres(later.boxes) - centres(earlier.boxes)).norm(dim=1) / area(earlier.boxes).sqrt()
    speeds = torch.cat([distances / (later.frames - earlier.frames), detections.boxes.new_zeros(1)]).sort().values
    return speeds[int(_FAST_SHARE * len(speeds))].clamp(_MIN_SPEED_SPREAD, _MAX_SPEED_SPREAD)


def _measure(detections: Detections, tips: Tensor, inward: Tensor, spreads: Tensor, from_whole: bool = False) -> _Ends:
    """``from_whole`` passes over the last boxes of an object that is going behind something: they shrink and slow."""
    count = len(detections.frames)
    rows = tips % count
    near = _walk(_last_whole(detections, tips, inward) if from_whole else tips, inward, _END_BOXES) % count
    boxes, times = detections.boxes[near], detections.frames[near]
    size = sides(boxes).sort(1).values[:, _END_BOXES // 2].clamp(min=1)

    # The velocity weighs the track's own travel against what was expected of it.
    expected = 0 if detections.velocities is None else detections.velocities[near].mean(1)
    prior = 1 / (spreads[rows, None].square() * size[:, :1] * size[:, 1:])
    span, travel = times[:, :1] - times[:, -1:], centres(boxes[:, 0]) - centres(boxes[:, -1])
    noise = 2 * _position_variance(size)
    variances = 1 / (prior + span.square() / noise)
    return _Ends(
        rows=rows,
        frames=detections.frames[rows],
        times=times[:, 0],
        full_length=near[:, -1] != near[:, -2],
        boxes=boxes[:, 0],
        sides=size,
        velocities=variances * (prior * expected + span * travel / noise),
        speed_variances=variances,
        looks=detections.looks[near].mean(1),
    )


def _walk(rows: Tensor, inward: Tensor, count: int) -> Tensor:
    """``count`` detections of each track from ``rows`` on, as Tensor[K, count]. A short track repeats its far end."""
    members = [rows]
    for _ in range(count - 1):
        members.append(inward[members[-1]])
    return torch.stack(members, 1)


def _last_whole(detections: Detections, tips: Tensor, inward: Tensor) -> Tensor:
    far = _walk(tips, inward, _FAR_BOXES)
    rows = far % len(detections.frames)
    areas, quality = area(detections.boxes[rows]), detections.quality[rows]
    whole = areas >= _WHOLE * areas.sort(1).values[:, _FAR_BOXES // 2, None]
    whole &= quality >= _CLEAR * quality.amax(1, keepdim=True)
    return far.gather(1, whole.byte().argmax(1, keepdim=True))[:, 0]


def _position_variance(size: Tensor) -> Tensor:
    return (_POSITION_NOISE * size + _PIXEL_NOISE).square()


def _best_links(
    ends: _Ends, starts: _Ends, max_gaps: Tensor, max_cost: float, with_flow: bool, full_only: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The detections of each end and start within reach, and whether they are linked: one to one, cheapest first."""
    # Starts are in order of time, so each end's possible partners are one range of them.
    reach = torch.where(ends.full_length, max_gaps, max_gaps.clamp(max=0 if full_only else _SHORT_GAP))
    first, stop = (torch.searchsorted(starts.frames, ends.frames + ahead, right=True) for ahead in (0, reach))
    end, start = expand_ranges(first, stop)
    if not len(end):
        return end, start, end.bool()

    costs, order = _link_costs(ends.at(end), starts.at(start), with_flow).sort(stable=True)
    end, start, usable = end[order], start[order], costs < max_cost
    if full_only:
        usable &= starts.full_length[start]
    return ends.rows[end], starts.rows[start], greedy_pairs(end, start, usable, len(ends.rows))


def _link_costs(ends: _Ends, starts: _Ends, with_flow: bool) -> Tensor:
    gap = (starts.times - ends.times)[:, None]
    size, resized = (ends.sides + starts.sides) / 2, (starts.sides - ends.sides).square()
    variance = 1 / (1 / ends.speed_variances + 1 / starts.speed_variances)
    velocity = variance * (ends.velocities / ends.speed_variances + starts.velocities / starts.speed_variances)
    wander = (_SPEED_NOISE * velocity.norm(dim=1, keepdim=True)).square()
    expected = shift(ends.boxes, gap * velocity)

    # Each is a squared error over its variance. When one edge of a box moves, its centre goes half as far.
    missed = (centres(starts.boxes) - centres(expected)).square()
    position = missed / (2 * _position_variance(size) + resized / 4 + gap.square() * (2 * variance + wander))
    turn = (starts.velocities - ends.velocities).square() / (ends.speed_variances + starts.speed_variances + 2 * wander)
    growth = resized / ((_SIZE_NOISE * size + _PIXEL_NOISE).square() + (_GROWTH_NOISE * gap * size).square() + wander)
    look = (starts.looks - ends.looks).square().mean(1) / _LOOK_NOISE**2
    # Turns and changes of shape have long tails: animals dart, and parts get hidden.
    turning = turn.sum(1).log1p() / 2
    costs = position.sum(1) / 2 + turning + 2 * (growth.sum(1) / 4).log1p() + look

    gap = starts.frames - ends.frames
    if with_flow:  # flow says where a box went, however it changed its shape
        by_overlap = _NO_OVERLAP_COST * (1 - iou(expected, starts.boxes)) + turning
        costs = torch.where(gap == 1, torch.minimum(costs, by_overlap), costs)
    too_far = (gap > _SHORT_GAP) & ~starts.full_length
    return (costs + _GAP_COST * gap.log()).masked_fill(too_far, torch.inf)
