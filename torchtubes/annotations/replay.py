"""A video's tubes as a person has corrected them: the edits, played over the extracted tubes in order."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache

import torch
from torch import Tensor

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import Edit, Group
from torchtubes.annotations.groups import decide
from torchtubes.annotations.ignoring import Region
from torchtubes.annotations.joining import Origin, VideoTubes
from torchtubes.annotations.journal import History
from torchtubes.annotations.review_file import tube_digests
from torchtubes.annotations.samples import Verdict
from torchtubes.tubes import Tubes, VideoInfo

_FRAME, _BOX, _BOX_SCORE = 0, slice(1, 5), 5  # the columns of a tube's table


@dataclass(frozen=True, kw_only=True)
class Corrected:
    stack: VideoTubes
    edited_keys: list[str] | None  # None where no edit needed them
    regions: dict[str, Region]
    misfits: dict[str, list[Edit]]  # edits whose tube or frames are gone, by the key of what is gone
    handmade: set[int] = field(default_factory=set)  # the ids of the tubes whose boxes a person made or changed
    complete_frames: set[int] = field(default_factory=set)  # in which an import gave all the objects

    @property
    def keys(self) -> list[str]:
        """What an edit calls each tube."""
        return tube_keys(self.stack.tubes) if self.edited_keys is None else self.edited_keys


@dataclass(kw_only=True)
class _Tube:
    id: int
    table: Tensor  # float64 [n, 6], in order of time
    score: float = 1.0
    keep: bool = True
    origin: Origin | None = None
    note: str | None = None
    verdict: Verdict | None = None
    name: str | None = None
    group: Group | None = None
    handmade: bool = False

    @property
    def frames(self) -> Tensor:
        return self.table[:, _FRAME]

    def overlay(self, table: Tensor) -> None:
        """Takes the rows of ``table``, in place of its own in those frames."""
        both = torch.cat([self.table[~torch.isin(self.frames, table[:, _FRAME])], table])
        self.table = both[both[:, _FRAME].argsort()]


def video_key(video: VideoInfo, result: str | os.PathLike[str]) -> str:
    """What an edit calls the video of a result file."""
    return video.fingerprint or hashlib.sha256(os.fsencode(video.path or os.path.realpath(result))).hexdigest()[:32]


def correct(stack: VideoTubes, history: History) -> Corrected:
    """Applies the video's edits, and then its groups'. One that does not fit is listed, never guessed at."""
    paths = [result.path for result in stack.results]
    video = video_key(stack.tubes.video, paths[0])
    if not (edits := [*_stale_decisions(stack, video), *history.edits(video)]):
        return Corrected(stack=_with_groups(stack, history), edited_keys=None, regions={}, misfits={})
    replay = _Replay(stack, {edit.target: edit.to for edit in edits if isinstance(edit, ops.Reassign)})
    for edit in edits:
        replay.apply(edit)
    for key in history.elsewhere(video, paths) if replay.misfits else ():
        replay.misfits.pop(key, None)
    corrected = replay.result()
    return replace(corrected, stack=_with_groups(corrected.stack, history))


def _with_groups(stack: VideoTubes, history: History) -> VideoTubes:
    """What was not decided on a tube itself is its group's to say."""
    saved = stack.saved_names
    decided = {group: decide(group, saved.get(group), history) for group in set(stack.groups.values())}
    rejected = [i for i, group in stack.groups.items() if decided[group].rejected and i not in stack.verdicts]
    names = {i: name for i, group in stack.groups.items() if (name := decided[group].name) and i not in stack.names}
    return replace(
        stack,
        verdicts=stack.verdicts | dict.fromkeys(rejected, "reject"),
        names=stack.names | names,
        rejected_by_group=frozenset(rejected),
        named_by_group=frozenset(names),
    )


def _stale_decisions(stack: VideoTubes, video: str) -> Iterator[Edit]:
    """The entries of ``review.json`` whose tubes are gone, as edits, so that they are settled in the same way."""
    for decision in (decision for result in stack.results for decision in result.stale):
        target, seen = decision.digest or f"id-{decision.tube_id}", ops.Sighting(id=decision.tube_id)
        if decision.verdict or not decision.class_name:
            yield ops.Judge(video=video, target=target, seen=seen, verdict=decision.verdict)
        if decision.class_name:
            yield ops.Name(video=video, target=target, seen=seen, name=decision.class_name)


@lru_cache(maxsize=1)  # the review app asks again after every edit
def tube_keys(tubes: Tubes) -> list[str]:
    keys, copies = [], Counter[str]()
    for digest in tube_digests(tubes):
        copies[digest] += 1
        keys.append(digest if copies[digest] == 1 else f"{digest}-{copies[digest]}")
    return keys


class _Replay:
    def __init__(self, stack: VideoTubes, heirs: dict[str, str | None]) -> None:
        self.stack, self.source, self.heirs = stack, stack.tubes, heirs
        source, sparse = stack.tubes, stack.tubes.sparse
        table = torch.column_stack([source.frames[sparse.columns].double(), sparse.boxes, sparse.box_scores])
        tables = table.split(sparse.rows.bincount(minlength=len(source)).tolist())
        facts = tube_keys(source), tables, source.ids.tolist(), source.scores.tolist(), source.keep.tolist()
        self.tubes = {
            key: _Tube(
                id=tube_id,
                table=own,
                score=score,
                keep=keep,
                origin=stack.origins[tube_id],
                note=source.notes.get(tube_id),
                verdict=stack.verdicts.get(tube_id),
                name=stack.names.get(tube_id),
                group=stack.groups.get(tube_id),
            )
            for key, own, tube_id, score, keep in zip(*facts, strict=True)
        }
        self.last_id = max(source.ids.tolist(), default=0)
        self.regions: dict[str, Region] = {}
        self.complete_frames: set[int] = set()
        self.misfits: dict[str, list[Edit]] = {}

    def apply(self, edit: Edit) -> None:
        match edit:
            case ops.Reassign():
                pass  # known from the start, as it speaks of earlier edits
            case ops.Ignore(box=None):
                self.regions.pop(edit.target, None)
            case ops.Ignore(box=list(box)):
                self.regions[edit.target] = Region(box, edit.first, edit.last)
            case ops.Draw():
                # Not marked ``keep``, so that where it meets an extracted tube on the same object, one box is exported.
                table = self._table(edit, edit)
                self.tubes[edit.target] = _Tube(
                    id=self._new_id(), table=table, keep=False, verdict="keep", name=edit.name, handmade=True
                )
            case ops.Relabel():
                self._relabel(edit)
            case ops.Complete():
                self.complete_frames.update(edit.frames)
            case _:
                if (key := self._find(edit.target, edit)) is not None:
                    self._change(self.tubes[key], edit)

    def _change(self, tube: _Tube, edit: Edit) -> None:
        tube.handmade |= not isinstance(edit, ops.Judge | ops.Name)
        match edit:
            case ops.Judge():
                tube.verdict = edit.verdict
            case ops.Name():
                tube.name = edit.name
            case ops.Erase():
                tube.table = tube.table[(tube.frames < edit.first) | (tube.frames > edit.last)]
            case ops.Split():
                later = tube.frames >= edit.frame
                self.tubes[edit.new] = replace(tube, id=self._new_id(), table=tube.table[later])
                tube.table = tube.table[~later]
            case ops.Join():
                if (key := self._find(edit.other, edit)) is not None and self.tubes[key] is not tube:
                    other, own = self.tubes.pop(key), tube.table
                    tube.table, tube.name, tube.group = other.table, tube.name or other.name, tube.group or other.group
                    tube.overlay(own)
            case ops.Place():
                tube.overlay(self._table(edit, edit))

    def _relabel(self, edit: ops.Relabel) -> None:
        self.complete_frames.update(edit.frames)
        frames = torch.tensor(edit.frames, dtype=torch.float64)
        for tube in map(self.tubes.__getitem__, self.tubes.keys() - edit.spared):
            tube.table = tube.table[~torch.isin(tube.frames, frames)]
        for labelled in edit.tubes:
            table = self._table(labelled, edit)
            if labelled.key not in self.tubes:
                self.tubes[labelled.key] = _Tube(id=self._new_id(), table=table)
            tube = self.tubes[labelled.key]
            tube.overlay(table)
            tube.keep, tube.verdict, tube.name, tube.handmade = True, "keep", labelled.name, True

    def _find(self, key: str, edit: Edit) -> str | None:
        """The key of the tube itself, or else of the one that its edits were handed to."""
        for _ in range(len(self.heirs)):  # bounded, as a script could write a circle
            if key not in self.tubes:
                key = self.heirs.get(key) or key
        if key in self.tubes:
            return key
        self._miss(key, edit)
        return None

    def _table(self, drawn: ops.Boxes, edit: Edit) -> Tensor:
        """The boxes in the frames that were processed. Other frames are never samples."""
        rows = [[frame, *box, 1.0] for frame, box in zip(drawn.frames, drawn.boxes, strict=True)]
        table = torch.tensor(rows, dtype=torch.float64).reshape(-1, 6)
        processed = torch.isin(table[:, _FRAME].long(), self.source.frames)
        if not processed.all():
            self._miss(edit.target, edit)
        return table[processed]

    def _miss(self, key: str, edit: Edit) -> None:
        set_aside = key in self.heirs and self.heirs[key] is None
        if not set_aside:
            self.misfits.setdefault(key, []).append(edit)

    def _new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def result(self) -> Corrected:
        left = {key: tube for key, tube in self.tubes.items() if len(tube.table)}
        table = torch.cat([torch.zeros(0, 6, dtype=torch.float64), *(tube.table for tube in left.values())])
        groups = {tube.id: tube.group for tube in left.values() if tube.group}
        tubes = Tubes.from_boxes(
            torch.repeat_interleave(torch.tensor([len(tube.table) for tube in left.values()], dtype=torch.int64)),
            torch.searchsorted(self.source.frames, table[:, _FRAME].long()),
            table[:, _BOX].float(),
            table[:, _BOX_SCORE].float(),
            scores=torch.tensor([tube.score for tube in left.values()]),
            keep=torch.tensor([tube.keep for tube in left.values()], dtype=torch.bool),
            ids=torch.tensor([tube.id for tube in left.values()], dtype=torch.int64),
            frames=self.source.frames,
            timestamps=self.source.timestamps,
            notes={tube.id: tube.note for tube in left.values() if tube.note is not None},
            groups={
                i: group.number for i, group in groups.items() if group.detector == self.source.settings.get("detector")
            },
            video=self.source.video,
            settings=self.source.settings,
        )
        stack = replace(
            self.stack,
            tubes=tubes,
            origins={tube.id: tube.origin for tube in left.values() if tube.origin},
            verdicts={tube.id: tube.verdict for tube in left.values() if tube.verdict},
            names={tube.id: tube.name for tube in left.values() if tube.name},
            groups=groups,
        )
        return Corrected(
            stack=stack,
            edited_keys=list(left),
            regions=self.regions,
            misfits=self.misfits,
            handmade={tube.id for tube in left.values() if tube.handmade},
            complete_frames=self.complete_frames & set(self.source.frames.tolist()),
        )
