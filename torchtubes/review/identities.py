"""Where a video's tubes may have lost an object's identity: an end near a start, or a crossing that could be a swap."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchtubes.annotations.edits import Dismiss, Edit, Join, Split
from torchtubes.export.format import digest
from torchtubes.ops.boxes import area, centres, iom, sides
from torchtubes.review.video import ReviewedVideo, rounded
from torchtubes.sparse import best_of_each, expand_ranges, overlapping_pairs

MAX_LISTED = 100
_MAX_GAP_SECONDS = 2.0
_MAX_OVERLAP = 5  # processed frames by which a start may come before its end
_SPAN = 8  # boxes over which a velocity is taken
_CLEAR = 3  # boxes to either side of a crossing, from which its tubes are compared
_LONGEST_BREAK = 10  # processed frames without touching, within one crossing
_MAX_JOIN_MISMATCH = 2.0  # between two kept tubes of some length
_TOUCHING = 0.3  # of the smaller box
_SWAP_MARGIN = 0.5  # a swap that fits at most this much worse than the tubes as they are is worth a look


class _Fault(NamedTuple):
    kind: str  # "join" or "swap"
    key: str  # from its frames and boxes, so that it outlasts edits elsewhere in its tubes
    column: int
    rows: tuple[int, int]
    evidence: list[list[int]]  # for each tube that a yes would make, the places of a box before and of one after


class _Paths:
    """The boxes of the tubes that are not rejected, by tube and then by time. Each is known by its place."""

    def __init__(self, video: ReviewedVideo) -> None:
        self.sparse = video.tubes.sparse[video.has_role("label") | video.has_role("unsure") | video.has_role("repeat")]
        self.rows, self.boxes = self.sparse.rows, self.sparse.boxes
        self.frames = video.tubes.frames[self.sparse.columns]
        self.first = torch.searchsorted(self.rows, self.rows)  # of each box's tube
        self.last = torch.searchsorted(self.rows, self.rows, right=True) - 1
        self.kept = torch.tensor([verdict == "keep" for verdict in video.verdicts], dtype=torch.bool)[self.rows]

    def along(self, places: Tensor, steps: int) -> Tensor:
        return (places + steps).clamp(self.first[places], self.last[places])

    def tolerance(self, earlier: Tensor, later: Tensor) -> Tensor:
        """The most mismatch of a join worth asking about. A scrap or a doubtful tube is seldom on an object."""
        shorter = torch.minimum(earlier - self.first[earlier], self.last[later] - later) + 1
        kept = (self.kept[earlier].float() + self.kept[later]) / 2
        return _MAX_JOIN_MISMATCH * ((shorter / _SPAN).clamp(max=1) * kept).square()

    def mismatch(self, earlier: Tensor, later: Tensor) -> Tensor:
        """How badly the paths up to the ``earlier`` boxes go on as those from the ``later`` ones, in box sides."""
        tips = torch.stack([earlier, later])
        inner = torch.stack([self.along(earlier, -_SPAN), self.along(later, _SPAN)])
        boxes, durations = self.boxes[tips], (self.frames[tips] - self.frames[inner])[..., None]  # [2, N, 4], [2, N, 1]
        velocities = (centres(boxes - self.boxes[inner]) / durations).nan_to_num(0)
        velocities = velocities.where(durations != 0, velocities.flip(0))  # a lone box takes the other side's
        expected = velocities * (self.frames[later] - self.frames[earlier])[:, None]
        offsets = (centres(boxes[1] - boxes[0]) - expected) / sides(boxes).mean(0).clamp(min=1)
        return offsets.norm(dim=2).mean(0) + area(boxes).clamp(min=1).log().diff(dim=0)[0].abs() / 2

    def sighting(self, place: int) -> dict[str, Any]:
        return {"frame": int(self.frames[place]), "box": rounded(self.boxes[place])}

    def key(self, *places: int) -> str:
        return digest(str(sorted(str(self.sighting(place)) for place in places)))


def likely_faults(video: ReviewedVideo) -> list[dict[str, Any]]:
    """In order of time, without those that a person has settled."""
    paths, settled = _Paths(video), {edit.target for edit in video.edits if isinstance(edit, Dismiss)}
    max_gap = round(_MAX_GAP_SECONDS * (video.tubes.video.fps or 25))
    rows = {key: row for row, key in enumerate(video.keys)}
    parted = {(rows[one], rows[other]) for one, other in _split_apart(video.edits) if one in rows and other in rows}
    faults = [*_ends_near_starts(paths, max_gap, settled, parted), *_doubtful_crossings(paths, settled)]
    return [
        {
            "kind": fault.kind,
            "key": fault.key,
            "column": fault.column,
            "tubes": [video.keys[row] for row in fault.rows],
            "evidence": [[paths.sighting(place) for place in places] for places in fault.evidence],
        }
        for fault in sorted(faults, key=lambda fault: fault.column)[:MAX_LISTED]
    ]


def _split_apart(edits: list[Edit]) -> list[tuple[str, str]]:
    """The keys of the tubes that now hold the two sides of each split."""
    pairs: list[tuple[str, str]] = []
    for edit in edits:
        if isinstance(edit, Split):
            pairs = [(edit.new if one == edit.target else one, other) for one, other in pairs]
            pairs.append((edit.target, edit.new))
        elif isinstance(edit, Join):
            heir = {edit.other: edit.target}
            pairs = [(heir.get(one, one), heir.get(other, other)) for one, other in pairs]
    return pairs


def _ends_near_starts(paths: _Paths, max_gap: int, settled: set[str], parted: set[tuple[int, int]]) -> list[_Fault]:
    """The best fits first, with each end and start in at most one. ``parted`` has the rows that a person split."""
    ends, starts = paths.last.unique(), paths.first.unique()
    starts, columns = starts[paths.frames[starts].argsort(stable=True)], paths.sparse.columns
    earliest = torch.searchsorted(columns[starts], columns[ends] - _MAX_OVERLAP + 1)
    latest = torch.searchsorted(paths.frames[starts], paths.frames[ends] + max_gap, right=True)
    own, theirs = expand_ranges(earliest, latest)
    ends, starts = ends[own], starts[theirs]
    goes_on = (columns[paths.first[ends]] < columns[starts]) & (columns[ends] < columns[paths.last[starts]])
    mismatch = paths.mismatch(ends, starts) + (paths.frames[starts] - paths.frames[ends]).abs() / (2 * max_gap + 1)
    likely = (goes_on & (mismatch < paths.tolerance(ends, starts))).nonzero()[:, 0]
    faults, used_ends, used_starts = [], set(), set()
    for end, start in torch.stack([ends, starts], 1)[likely[mismatch[likely].argsort()]].tolist():
        if end in used_ends or start in used_starts:
            continue
        rows = int(paths.rows[end]), int(paths.rows[start])
        if rows not in parted and (key := paths.key(end, start)) not in settled:
            used_ends.add(end)
            used_starts.add(start)
            shown = [max(end - _CLEAR, int(paths.first[end])), min(start + _CLEAR, int(paths.last[start]))]
            faults.append(_Fault("join", key, int(columns[start]), rows, [shown]))
    return faults


def _doubtful_crossings(paths: _Paths, settled: set[str]) -> list[_Fault]:
    """For each time that two kept tubes touch, the frame from which swapping them would fit best."""
    kept = paths.kept.nonzero()[:, 0]
    one, other = (kept[own] for own in overlapping_pairs(paths.sparse[kept], paths.sparse[kept], 1e-6)[:2])
    touching = (one < other) & (iom(paths.boxes[one], paths.boxes[other]) >= _TOUCHING)
    order = paths.rows[other[touching]].argsort(stable=True)
    pairs = torch.stack([one, other])[:, touching][:, order]  # [2, N], by the two tubes and then by time
    goes_on = (paths.rows[pairs].diff() == 0).all(0) & (paths.sparse.columns[pairs[0]].diff() <= _LONGEST_BREAK)
    begins = torch.cat([goes_on.new_ones(min(pairs.shape[1], 1)), ~goes_on])
    crossings = begins.cumsum(0) - 1

    before, after = paths.along(pairs, -_CLEAR), paths.along(pairs, _CLEAR)
    arrives, leaves = pairs > paths.first[pairs], pairs < paths.last[pairs]

    def mean_mismatch(later: Tensor, counts: Tensor) -> Tensor:
        each = paths.mismatch(before.flatten(), later.flatten()).view_as(later)
        return (each * counts).sum(0) / counts.sum(0)

    gain = mean_mismatch(after, arrives & leaves) - mean_mismatch(after.flip(0), arrives & leaves.flip(0))
    gain = gain.nan_to_num(-torch.inf)  # one ends just as the other starts, or both do
    best = best_of_each(crossings, gain)
    # A person judges by boxes well clear of the crossing. Each row is a tube's way in, and the other's way out.
    evidence = torch.stack([paths.along(before, -_SPAN), paths.along(after, _SPAN).flip(0)], 2)
    is_shown = arrives & leaves.flip(0)
    faults = []
    for place, first in torch.stack([best, begins.nonzero()[:, 0]], 1)[gain[best] > -_SWAP_MARGIN].tolist():
        if (key := paths.key(*pairs[:, first].tolist())) not in settled:
            rows, column = paths.rows[pairs[:, place]].tolist(), int(paths.sparse.columns[pairs[0, place]])
            shown = evidence[is_shown[:, place], place]
            faults.append(_Fault("swap", key, column + 1, (rows[0], rows[1]), shown.tolist()))
    return faults
