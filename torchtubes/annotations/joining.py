"""Several results of one video, made into one set of tubes in which each object has one box in a frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import torch
from torch import Tensor

from torchtubes.annotations.edits import Group
from torchtubes.annotations.review_file import Decision
from torchtubes.annotations.samples import REPEAT_IOU, Verdict, judge_tubes
from torchtubes.io.results import Request
from torchtubes.sparse import SparseBoxes, fill_gaps, overlapping_pairs
from torchtubes.tubes import Tubes

_SAME_OBJECT_SHARE = 0.5  # of a tube's boxes, which must repeat another's for the two to follow one object
_NEAR_MISS_IOU = 0.1  # boxes of two such tubes that overlap less have parted for different objects

Value = TypeVar("Value")


class Result(NamedTuple):
    name: str
    tubes: Tubes
    decisions: dict[int, Decision]  # by tube id
    stale: Sequence[Decision] = ()  # on tubes that it no longer has
    path: Path = Path()


class Origin(NamedTuple):
    result: int  # a place in ``results``
    tube_id: int  # in that result


@dataclass(frozen=True, kw_only=True)
class VideoTubes:
    """The tubes of all of a video's results, over all their frames. The dictionaries go by the ids of ``tubes``."""

    results: Sequence[Result]
    tubes: Tubes
    origins: dict[int, Origin]  # a tube that a person made has none
    verdicts: dict[int, Verdict]  # those that override the scores
    names: dict[int, str]  # the classes that a person gave
    groups: dict[int, Group]
    rejected_by_group: frozenset[int] = frozenset()  # those in ``verdicts`` that nobody judged singly
    named_by_group: frozenset[int] = frozenset()  # likewise in ``names``

    @classmethod
    def stack(cls, results: Sequence[Result]) -> Self:
        """Every tube as it is. The first result's keep their ids, and the others' are numbered on from there."""
        origins: dict[int, Origin] = {}
        verdicts: dict[int, Verdict] = {}
        names: dict[int, str] = {}
        notes: dict[int, str] = {}
        groups: dict[int, Group] = {}
        offset = 0
        for place, (_, tubes, decisions, *_) in enumerate(results):
            origins |= {i + offset: Origin(place, i) for i in tubes.ids.tolist()}
            verdicts |= {i + offset: d.verdict for i, d in decisions.items() if d.verdict}
            names |= {i + offset: d.class_name for i, d in decisions.items() if d.class_name}
            notes |= {i + offset: note for i, note in tubes.notes.items()}
            groups |= {i + offset: Group(tubes.settings["detector"], number) for i, number in tubes.groups.items()}
            following = results[place + 1].tubes.ids.tolist() if place + 1 < len(results) else []
            offset = max(origins, default=0) + 1 - min(following, default=1)
        tubes = results[0].tubes
        if len(results) > 1:
            stacked = _concatenate([result.tubes for result in results])
            tubes = replace(stacked, ids=tubes.ids.new_tensor(list(origins)), notes=notes)
        return cls(results=results, tubes=tubes, origins=origins, verdicts=verdicts, names=names, groups=groups)

    @property
    def saved_names(self) -> dict[Group, str]:
        """What the results themselves call the groups."""
        return {
            Group(tubes.settings["detector"], number): name
            for _, tubes, *_ in self.results
            if tubes.groups
            for number, name in enumerate(tubes.settings.get("group_names", ()))
            if name
        }

    def join(self, min_score: float | None) -> Self:
        """Where results repeat each other, one box is left, and a person's decision holds for all of them."""
        if len(self.results) == 1:
            return self
        video = self._share_decisions()
        ids = self.tubes.ids.tolist()
        verdicts = dict(zip(ids, judge_tubes(self.tubes, min_score), strict=True)) | video.verdicts
        kept = self.tubes.keep.new_tensor([verdicts[i] == "keep" for i in ids])
        objects = self.tubes.keep.new_tensor([verdicts[i] != "reject" for i in ids])

        # What a result would have boxed in the frames that it skipped must not become background in them.
        unseen = replace(self.tubes, sparse=self._between_frames(objects), ids=self.tubes.ids + max(ids, default=0) + 1)
        verdicts = video.verdicts | dict.fromkeys(unseen.ids.tolist(), "doubtful")
        return replace(video, tubes=_concatenate([video._without_repeats(kept), unseen]), verdicts=verdicts)

    @property
    def _owners(self) -> Tensor:
        """Tensor[K]: each tube's result, and one past the last for those that a person made."""
        made = Origin(len(self.results), 0)
        return self.tubes.ids.new_tensor([self.origins.get(i, made).result for i in self.tubes.ids.tolist()])

    def _share_decisions(self) -> Self:
        """A tube that nobody judged takes the decisions on the same object in another result, before its group's.

        A verdict holds only for the same command: people reject an extracted tube to let a discovered one replace it.
        """
        tubes, ids, owners = self.tubes, self.tubes.ids.tolist(), self._owners.tolist()
        if not self.verdicts and not self.names:
            return self
        commands = [*(Request.of(result.tubes.settings)[:2] for result in self.results), None]
        processed = [*(torch.isin(tubes.frames, result.tubes.frames) for result in self.results), tubes.frames >= 0]
        verdict_heirs, name_heirs = [], []
        for heir, judged, repeats in _tube_pairs(tubes.sparse, *_matches(tubes.sparse, self._owners)):
            if ids[judged] not in self.verdicts and ids[judged] not in self.names:
                continue
            if repeats >= _SAME_OBJECT_SHARE * int(processed[owners[judged]][tubes.of_tube(heir).columns].sum()):
                name_heirs.append((ids[heir], ids[judged]))
                if commands[owners[heir]] == commands[owners[judged]]:
                    verdict_heirs.append((ids[heir], ids[judged]))
        verdicts, rejected = _handed_on(self.verdicts, self.rejected_by_group, verdict_heirs)
        names, named = _handed_on(self.names, self.named_by_group, name_heirs)
        return replace(self, verdicts=verdicts, names=names, rejected_by_group=rejected, named_by_group=named)

    def _without_repeats(self, kept: Tensor) -> Tubes:
        """Of two kept boxes on one object, the better tube's stays. That tube takes over the rest of the other."""
        tubes, ranks = self.tubes, self._ranks()
        boxes = tubes.sparse[kept[tubes.sparse.rows]]
        worse, better = _with_near_misses(tubes, boxes, *_matches(boxes, self._owners))
        loses = ranks[boxes.rows[worse]] > ranks[boxes.rows[better]]
        worse, better = worse[loses], better[loses]
        rest = boxes[torch.ones_like(boxes.rows, dtype=torch.bool).index_fill_(0, worse, False)]

        columns = list(rest.columns.split(rest.rows.bincount(minlength=len(tubes)).tolist()))
        heirs = torch.arange(len(tubes), device=ranks.device)
        names = [self.names.get(i) for i in tubes.ids.tolist()]
        for row, other, _ in _tube_pairs(boxes, worse, better):
            heir = int(heirs[other])
            free = heirs[row] == row != heir and names[row] in (None, names[heir])
            if free and not torch.isin(columns[row], columns[heir]).any():
                columns[heir] = torch.cat([columns[heir], columns[row]])
                heirs[heirs == row] = heir
        others = tubes.sparse[~kept[tubes.sparse.rows]]
        return _with_boxes(tubes, [replace(rest, rows=heirs[rest.rows]), others])

    def _ranks(self) -> Tensor:
        """Tensor[K], 0 for the best: a tube that a person kept, then one that a person marked, then by score."""
        marked = {
            Origin(place, int(result.tubes.ids[0]))
            for place, result in enumerate(self.results)
            if len(result.tubes) and Request.of(result.tubes.settings).mark
        }
        ids = self.tubes.ids.tolist()
        bonus = [4 * (self.verdicts.get(i) == "keep") + 2 * (self.origins.get(i) in marked) for i in ids]
        return (self.tubes.scores + self.tubes.scores.new_tensor(bonus)).argsort(descending=True, stable=True).argsort()

    def _between_frames(self, chosen: Tensor) -> SparseBoxes:
        """The ``chosen`` tubes' boxes, interpolated into the frames that only other results processed."""
        tubes, parts, owners = self.tubes, [], self._owners
        for place, result in enumerate(self.results):
            own = tubes.sparse[(chosen & (owners == place))[tubes.sparse.rows]]
            steps = torch.searchsorted(result.tubes.frames, tubes.frames[own.columns], right=True)
            parts.append(fill_gaps(own, tubes.frames, steps.diff() == 1))
        return _with_boxes(tubes, parts).sparse


def _handed_on(
    decisions: dict[int, Value], by_group: frozenset[int], heirs: list[tuple[int, int]]
) -> tuple[dict[int, Value], frozenset[int]]:
    """The decisions with those that each heir takes from its partner, and the tubes whose decision is a group's."""
    singly = {i: decision for i, decision in decisions.items() if i not in by_group}
    taken_singly, taken = ({heir: own[i] for heir, i in reversed(heirs) if i in own} for own in (singly, decisions))
    shared = taken | decisions | taken_singly | singly
    return shared, frozenset(shared.keys() - taken_singly.keys() - singly.keys())


def _matches(boxes: SparseBoxes, owners: Tensor) -> tuple[Tensor, Tensor]:
    """The places of boxes from two results that are each other's closest, in both orders."""
    first, second, overlap = overlapping_pairs(boxes, boxes, REPEAT_IOU)
    first_owner, second_owner = owners[boxes.rows[first]], owners[boxes.rows[second]]
    mutual = first_owner != second_owner
    for box, other_result in (first, second_owner), (second, first_owner):
        _, groups = (other_result * len(boxes) + box).unique(return_inverse=True)
        mutual &= overlap == torch.zeros_like(overlap).scatter_reduce(0, groups, overlap, "amax")[groups]
    return first[mutual], second[mutual]


def _with_near_misses(tubes: Tubes, boxes: SparseBoxes, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs, and all other overlaps of two tubes that follow one object: either has a poor box now and then."""
    alike = [
        row * len(tubes) + other
        for row, other, repeats in _tube_pairs(boxes, first, second)
        if repeats >= _SAME_OBJECT_SHARE * torch.isin(tubes.of_tube(row).columns, tubes.of_tube(other).columns).sum()
    ]
    one, another, _ = overlapping_pairs(boxes, boxes, _NEAR_MISS_IOU)
    near = torch.isin(boxes.rows[one] * len(tubes) + boxes.rows[another], boxes.rows.new_tensor(alike))
    pairs = torch.cat([first * len(boxes) + second, (one * len(boxes) + another)[near]]).unique()
    return pairs // len(boxes), pairs % len(boxes)


def _tube_pairs(boxes: SparseBoxes, first: Tensor, second: Tensor) -> list[tuple[int, int, int]]:
    """The rows of each two tubes whose boxes are paired, with the number of those pairs, the highest first."""
    count = int(boxes.rows.max()) + 1 if len(boxes) else 1
    pairs, repeats = (boxes.rows[first] * count + boxes.rows[second]).unique(return_counts=True)
    order = repeats.argsort(descending=True, stable=True)
    return [(*divmod(pair, count), n) for pair, n in zip(pairs[order].tolist(), repeats[order].tolist(), strict=True)]


def _with_boxes(tubes: Tubes, parts: list[SparseBoxes]) -> Tubes:
    boxes = SparseBoxes.concatenate(parts)
    return replace(tubes, sparse=boxes[(boxes.rows * len(tubes.frames) + boxes.columns).argsort()])


def _concatenate(parts: list[Tubes]) -> Tubes:
    frames = torch.cat([part.frames for part in parts]).unique()
    boxes, rows_before, timestamps = [], 0, frames.new_zeros(len(frames), dtype=torch.float64)
    for part in parts:
        columns = torch.searchsorted(frames, part.frames)
        boxes.append(replace(part.sparse, rows=part.sparse.rows + rows_before, columns=columns[part.sparse.columns]))
        rows_before += len(part)
        if part.timestamps is not None:
            timestamps[columns] = part.timestamps
    damaged = tuple(sorted({span for part in parts for span in part.video.damaged}))
    tubes = replace(
        parts[0],
        scores=torch.cat([part.scores for part in parts]),
        keep=torch.cat([part.keep for part in parts]),
        ids=torch.cat([part.ids for part in parts]),
        frames=frames,
        timestamps=timestamps if all(part.timestamps is not None for part in parts) else None,
        video=replace(parts[0].video, frames=max(part.video.frames for part in parts), damaged=damaged),
    )
    return _with_boxes(tubes, boxes)
