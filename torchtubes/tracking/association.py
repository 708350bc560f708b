"""Linking boxes into tracks: first the links that have no rival, then ever longer and less certain ones.

Every round treats all frames at once. It measures each track's two ends, and joins the ends and starts that most
likely belong together. So the velocity and appearance that short tracks reveal decide the links across crossings and
occlusions. Halfway, each link is judged again from both sides, and the weak ones are undone.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchtubes.ops.boxes import area, centres, iom, sides
from torchtubes.ops.matching import greedy_pairs, pair_chances
from torchtubes.runtime.sharing import share
from torchtubes.sparse import expand_ranges
from torchtubes.tracking.appearance import whiten
from torchtubes.tracking.duplicates import PART_OVERLAP
from torchtubes.tracking.links import END_BOXES, LINK_WEIGHTS, Shot, link_costs, link_terms, measure_ends

_MIN_SPEED_SPREAD, _MAX_SPEED_SPREAD = 0.1, 1.0  # box sizes for each frame
_FAST_SHARE = 0.9  # of the boxes move less than the speed spread
_TRIAL_DISTANCE = 2.0  # box sizes
_SHORT_GAP = 4  # frames. Only tracks of full length may be linked over more: scraps would match anything
# Each round's share of the longest gap, and the chance that a link must have.
_FIRST_ROUNDS = ((0.0, 0.97), (0.15, 0.9), (1.0, 0.75), (1.0, 0.5), (1.0, 0.0))
_LAST_ROUNDS = ((1.0, 0.9), (1.0, 0.75), (1.0, 0.5), (1.0, 0.0), (1.0, 0.0))
_FIRM = 4.0  # the log-odds of a link that is not undone
_FAR_APART = 2**32  # frames between shots that are linked in one batch


class Detections(NamedTuple):
    """D boxes, in order of frame."""

    frames: Tensor  # [D]
    boxes: Tensor  # [D, 4]
    quality: Tensor  # [D], in 0..1
    embeddings: Tensor  # [D, C], each within about 0..1: values that stay about the same for one object
    velocities: Tensor | None  # [D, 2], in pixels for each frame, if flow has measured them

    def at(self, index: Tensor) -> "Detections":
        return tree_map_only(Tensor, lambda part: part[index], self)


class Links(NamedTuple):
    """P links that could be made."""

    earlier: Tensor  # [P]: the last box of a track
    later: Tensor  # [P]: the first box of another
    allowed: Tensor  # [P]
    terms: dict[str, Tensor]  # [P] each


def link_detections(
    detections: Detections, max_gap: int | Tensor, max_cost: float, known: Tensor | None = None
) -> Tensor:
    """Numbers each detection's track from 0, as Tensor[D].

    Args:
        max_gap: the most frames between two linked boxes.
        max_cost: the highest cost of a link. Less its cost, this is its log-odds.
        known (Tensor[2, L]): pairs of an earlier and a later detection that a tracker has linked already.
    """
    shot = study_shot(detections, max_gap, speeds_show=known is not None or detections.velocities is not None)
    known = shot.frames.new_empty(2, 0) if known is None else known
    return share(_link_shots, (shot, known), max_cost, kind=shot.embeddings.shape[1])


def study_shot(detections: Detections, max_gap: int | Tensor, speeds_show: bool = False) -> Shot:
    """Learns from a trial how fast this shot's objects go, and which changes of appearance mean nothing."""
    frames, boxes, quality, embeddings, velocities = detections
    has_flow = torch.full_like(frames, velocities is not None, dtype=torch.bool)
    velocities = torch.zeros_like(boxes[:, :2]) if velocities is None else velocities
    pairs = _trial_links(frames, boxes, velocities)
    spread = boxes.new_full((), _MIN_SPEED_SPREAD) if speeds_show else _speed_spread(*boxes[pairs])
    spreads, max_gaps = spread.expand(len(frames)), torch.zeros_like(frames) + max_gap
    steps = (pairs[1] - pairs[0]) * (iom(*boxes[pairs]) > PART_OVERLAP)
    nested = frames.new_zeros(2, len(frames)).scatter(1, pairs.flip(0), torch.stack([-steps, steps])).T
    return Shot(frames, boxes, quality, whiten(embeddings, pairs), velocities, has_flow, spreads, max_gaps, nested)


def _trial_links(frames: Tensor, boxes: Tensor, velocities: Tensor) -> Tensor:
    """Pairs the boxes of neighbouring frames, the nearest first, as Tensor[2, L]."""
    earlier, later = expand_ranges(*(torch.searchsorted(frames, frames + ahead, right=True) for ahead in (0, 1)))
    before, after = boxes[earlier], boxes[later]
    change = torch.cat([centres(after) - centres(before) - velocities[earlier], sides(after) - sides(before)], 1)
    distances, order = (change.norm(dim=1) / torch.minimum(area(before), area(after)).sqrt()).sort(stable=True)
    pairs = torch.stack([earlier, later])[:, order]
    return pairs[:, greedy_pairs(pairs[0], pairs[1], distances < _TRIAL_DISTANCE, len(frames))]


def _speed_spread(before: Tensor, after: Tensor) -> Tensor:
    """How fast a box may be going before anything is known of it. Time-lapse objects leap."""
    speeds = (centres(after) - centres(before)).norm(dim=1) / area(before).sqrt()
    speeds = torch.cat([speeds, speeds.new_zeros(1)]).sort().values
    return speeds[int(_FAST_SHARE * len(speeds))].clamp(_MIN_SPEED_SPREAD, _MAX_SPEED_SPREAD)


def _link_shots(items: list[tuple[Shot, Tensor]], max_cost: float) -> list[Tensor]:
    """Lays the shots end to end in time, too far apart for any link."""
    shots = [shot._replace(frames=shot.frames + _FAR_APART * n) for n, (shot, _) in enumerate(items)]
    counts = [len(shot.frames) for shot in shots]
    known = torch.cat([pairs + sum(counts[:n]) for n, (_, pairs) in enumerate(items)], 1)
    labels = Linker(Shot(*map(torch.cat, zip(*shots, strict=True))), max_cost).run(known)
    return [own - own[:1] for own in labels.split(counts)]


class Linker:
    """Each box points to the ones before and after it in its track, and a tip to itself."""

    def __init__(self, shot: Shot, max_cost: float, weights: Mapping[str, float] = LINK_WEIGHTS) -> None:
        self.shot, self.max_cost, self.weights = shot, max_cost, weights
        self.rows = torch.arange(len(shot.frames), device=shot.frames.device)
        self.following, self.preceding = self.rows.clone(), self.rows.clone()

    def run(self, known: Tensor) -> Tensor:
        self._join(known[0], known[1])
        for gap_share, least_chance in _FIRST_ROUNDS:
            self.choose(self._open_links(gap_share), least_chance)
        self._undo_weak_links()
        self._join(known[0], known[1])
        for gap_share, least_chance in _LAST_ROUNDS:
            self.choose(self._open_links(gap_share), least_chance)
        first = self.preceding
        for _ in range(len(first).bit_length()):
            first = first[first]
        for neighbours in self.rows + self.shot.nested.T:
            first = self._take_in_scraps(first, neighbours)
        first = torch.zeros_like(first).scatter_reduce(0, first, self.rows, "amin", include_self=False)[first]
        return ((first == self.rows).cumsum(0) - 1)[first]

    def choose(self, links: Links, least_chance: float) -> None:
        """Makes links one to one, the likeliest first."""
        odds = self._log_odds(links.terms).masked_fill(~links.allowed, -torch.inf)
        chances, order = pair_chances(links.earlier, links.later, odds, len(self.rows)).sort(
            descending=True, stable=True
        )
        earlier, later = links.earlier[order], links.later[order]
        taken = greedy_pairs(earlier, later, (chances >= least_chance) & (odds[order] > 0), len(self.rows))
        # Links point onward in the list, so a pair that is not taken changes nothing.
        self.following.scatter_reduce_(0, earlier, torch.where(taken, later, earlier), "amax")
        self.preceding.scatter_reduce_(0, later, torch.where(taken, earlier, later), "amin")

    def _join(self, earlier: Tensor, later: Tensor) -> None:
        self.following[earlier], self.preceding[later] = later, earlier

    def _log_odds(self, terms: dict[str, Tensor]) -> Tensor:
        return self.max_cost - link_costs(terms, self.weights)

    @property
    def _inward(self) -> Tensor:
        return torch.cat([self.preceding, self.following + len(self.rows)])

    def _open_links(self, gap_share: float) -> Links:
        tips = torch.cat([self.following == self.rows, self.preceding == self.rows]).nonzero()[:, 0]
        tracks, rows = len(tips) // 2, tips % len(self.rows)
        # The ends and starts as they are, and then both again from their last whole boxes.
        from_whole = torch.arange(4 * tracks, device=tips.device) >= 2 * tracks
        measured = measure_ends(self.shot, tips.repeat(2), self._inward, from_whole)
        frames, full_length = measured.frames, measured.full_length

        # Starts are in order of time, so each end's possible partners are one range of them.
        reach = (gap_share * measured.max_gaps[:tracks].double()).round().long().clamp(min=1)
        reach = torch.where(full_length[:tracks], reach, reach.clamp(max=_SHORT_GAP))
        bounds = torch.stack([frames[:tracks], frames[:tracks] + reach])
        end, start = expand_ranges(*(tracks + torch.searchsorted(frames[tracks : 2 * tracks], bounds, right=True)))
        hidden = frames[start] - frames[end] > _SHORT_GAP
        terms = link_terms(measured.at(end + 2 * tracks * hidden), measured.at(start + 2 * tracks * hidden))
        return Links(rows[end], rows[start], full_length[start] | ~hidden, terms)

    def _undo_weak_links(self) -> None:
        """A track can slip from one object to another by small steps, as through a box that holds both."""
        count = len(self.rows)
        measured = measure_ends(self.shot, torch.cat([self.rows, self.following + count]), self._inward)
        firm = self._log_odds(link_terms(measured.at(slice(count)), measured.at(slice(count, None)))) >= _FIRM
        self.preceding = torch.where(firm[self.preceding], self.preceding, self.rows)
        self.following = torch.where(firm, self.following, self.rows)

    def _take_in_scraps(self, tracks: Tensor, neighbours: Tensor) -> Tensor:
        """A link over a gap passes over the slivers that show as its object hides or returns. They join that track."""
        is_scrap = torch.zeros_like(tracks).index_add(0, tracks, torch.ones_like(tracks))[tracks] < END_BOXES
        anchors = self.rows
        for _ in range(END_BOXES):
            anchors = torch.where(is_scrap[anchors], neighbours[anchors], anchors)
        times = torch.searchsorted(self.shot.frames, self.shot.frames)  # in order as the frames are, but below D
        lower, upper = times[self.preceding[anchors]], times[self.following[anchors]]
        fits = is_scrap & ~is_scrap[anchors] & (lower < times) & (times < upper)
        wanted = torch.where(fits, tracks[anchors], tracks)
        places, order = (2 * (wanted * len(tracks) + times) + fits).sort(stable=True)
        taken = torch.zeros_like(fits).scatter(0, order[1:], (places // 2).diff() == 0)
        return torch.where(taken, tracks, wanted)
