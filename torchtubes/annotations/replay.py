"""A video's table as a person has corrected it: the edits, played over the extracted tubes in order."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import Edit
from torchtubes.annotations.groups import with_group_decisions
from torchtubes.annotations.ignoring import Region
from torchtubes.annotations.journal import History
from torchtubes.annotations.table import Annotations, Row
from torchtubes.sparse import SparseBoxes, overlaps_any
from torchtubes.tracking.tracks import REPEAT_IOU

_FRAME, _BOX, _BOX_SCORE = 0, slice(1, 5), 5  # the columns of a draft's boxes
_NO_BOXES = torch.zeros(0, 6, dtype=torch.float64, device="cpu")
_WITHDRAWN = Row(origin="withdrawn", own_verdict="reject")


def correct(table: Annotations, history: History) -> Annotations:
    """Applies the edits of the video and of its groups. One that does not fit is listed, never guessed at."""
    table, video = with_group_decisions(table, history), table.key
    if not (table.misfits or history.steps.get(video)):
        return table
    replay = _play(table, history)
    for key in history.elsewhere(video, [result.path for result in table.results]) if replay.misfits else ():
        replay.misfits.pop(key, None)
    return replay.result()


def numbered(edits: list[Edit], table: Annotations, history: History) -> list[Edit]:
    """The video's next ``edits``, in which each new tube has a number that no other has had."""
    replay = _play(table, history)
    replay.last_id = max(replay.last_id, history.last_number(table.key))
    return [replay.apply_numbered(edit) for edit in edits]


def _play(table: Annotations, history: History) -> "_Replay":
    edits = [*(edit for own in table.misfits.values() for edit in own), *history.edits(table.key)]
    replay = _Replay(table, {edit.target: edit.to for edit in edits if isinstance(edit, ops.Reassign)})
    for edit in edits:
        replay.apply(edit)
    return replay


@dataclass
class _Draft:
    """A tube while it is being edited."""

    row: Row
    id: int
    boxes: Tensor  # float64 [n, 6], in order of time
    score: float = 1.0
    keep: bool = True

    @property
    def frames(self) -> Tensor:
        return self.boxes[:, _FRAME]

    def decide(self, **facts: Any) -> None:
        self.row = replace(self.row, **facts)

    def take(self, chosen: Tensor) -> Tensor:
        """Removes the ``chosen`` boxes (bool Tensor[n]), and returns them."""
        taken, self.boxes = self.boxes[chosen], self.boxes[~chosen]
        return taken

    def overlay(self, boxes: Tensor) -> Tensor:
        """Puts ``boxes`` in place of its own in those frames, and returns the latter."""
        replaced = self.take(torch.isin(self.frames, boxes[:, _FRAME]))
        both = torch.cat([self.boxes, boxes])
        self.boxes = both[both[:, _FRAME].argsort()]
        return replaced

    def gaps(self, frames: Tensor) -> set[int]:
        """Those of ``frames`` in which it has no box, between two that it has."""
        after = torch.searchsorted(self.frames.contiguous(), frames)
        return set(frames[(after > 0) & (after < len(self.boxes)) & ~torch.isin(frames, self.frames)].long().tolist())


class _Replay:
    def __init__(self, table: Annotations, heirs: dict[str, str | None]) -> None:
        self.table, self.heirs = table, heirs
        tubes, sparse = table.tubes, table.tubes.sparse
        listed = torch.column_stack([tubes.frames[sparse.columns].double(), sparse.boxes, sparse.box_scores])
        boxes = listed.split(sparse.rows.bincount(minlength=len(tubes)).tolist())
        facts = zip(table.rows, tubes.ids.tolist(), boxes, tubes.scores.tolist(), tubes.keep.tolist(), strict=True)
        self.drafts = {own[0].key: _Draft(*own) for own in facts}
        self.used_ids = set(tubes.ids.tolist())
        self.last_id = max(self.used_ids, default=0)
        self.withdrawn: dict[int, _Draft] = {}  # by the id of the tube that they were taken from
        self.regions: dict[str, Region] = {}
        self.complete_frames: set[int] = set()
        self.misfits: dict[str, list[Edit]] = {}

    def apply(self, edit: Edit) -> None:
        match edit:
            case ops.Reassign():
                pass  # known from the start, as it speaks of earlier edits
            case ops.Dismiss():
                pass
            case ops.Ignore(box=None):
                self.regions.pop(edit.target, None)
            case ops.Ignore(box=list(box)):
                self.regions[edit.target] = Region(box, edit.first, edit.last)
            case ops.Draw():
                self._vouch(self._add(edit.target, self._boxes(edit, edit), edit.number), edit.name)
            case ops.Relabel():
                self._relabel(edit)
            case ops.Complete():
                self.complete_frames.update(edit.frames)
                if draft := self.drafts.get(edit.target):
                    draft.decide(absent=draft.row.absent.union(edit.frames))
            case _:
                if (key := self._find(edit.target, edit)) is not None:
                    self._change(self.drafts[key], edit)

    def apply_numbered(self, edit: Edit) -> Edit:
        """Applies the edit, and returns it with the numbers that its new tubes got."""
        known = set(self.drafts)
        self.apply(edit)

        def number(key: str) -> dict[str, int]:
            return {"number": self.drafts[key].id} if key in self.drafts and key not in known else {}

        match edit:
            case ops.Draw(target=key) | ops.Split(new=key):
                return edit.model_copy(update=number(key))
            case ops.Relabel():
                return edit.model_copy(update={"tubes": [own.model_copy(update=number(own.key)) for own in edit.tubes]})
        return edit

    def _change(self, draft: _Draft, edit: Edit) -> None:
        if not isinstance(edit, ops.Judge | ops.Name):
            draft.decide(handmade=True)
        match edit:
            case ops.Judge():
                draft.decide(own_verdict=edit.verdict)
            case ops.Name(suggested=True):
                draft.decide(accepted_name=edit.name)
            case ops.Name():
                draft.decide(own_name=edit.name, accepted_name=None)
            case ops.Erase():
                self._withdraw_found(draft, draft.take((draft.frames >= edit.first) & (draft.frames <= edit.last)))
            case ops.Place():
                self._withdraw_found(draft, draft.overlay(self._boxes(edit, edit)))
            case ops.Split():
                row, later = replace(draft.row, key=edit.new), draft.take(draft.frames >= edit.frame)
                self.drafts[edit.new] = replace(draft, row=row, id=self._new_id(edit.number), boxes=later)
            case ops.Join():
                if (key := self._find(edit.other, edit)) is not None and self.drafts[key] is not draft:
                    self._join(draft, self.drafts.pop(key))

    def _join(self, draft: _Draft, other: _Draft) -> None:
        self._withdraw_found(other, other.overlay(draft.boxes))
        draft.boxes, grouped = other.boxes, draft.row if draft.row.group else other.row
        draft.row = replace(draft.row.named_after(other.row), absent=draft.row.absent | other.row.absent)
        draft.decide(group=grouped.group, group_name=grouped.group_name, group_rejected=grouped.group_rejected)

    def _relabel(self, edit: ops.Relabel) -> None:
        frames, spared = torch.tensor(edit.frames, dtype=torch.float64), set(edit.spared)
        newly = frames.new_tensor([*set(edit.frames) - self.complete_frames])
        for draft in self.withdrawn.values():  # those may have been painted out, and so not seen
            draft.take(torch.isin(draft.frames, newly))
        self.complete_frames.update(edit.frames)

        unseen = {key: draft.gaps(frames) for key, draft in self.drafts.items()}
        for draft in (draft for key, draft in self.drafts.items() if key not in spared):
            shown = draft.take(torch.isin(draft.frames, frames))
            if draft.row.judge(draft.score, draft.keep) != "reject":
                self._withdraw(draft, shown)
        for labelled in edit.tubes:
            draft = self.drafts.get(labelled.key) or self._add(labelled.key, _NO_BOXES, labelled.number)
            draft.overlay(self._boxes(labelled, edit))
            self._vouch(draft, labelled.name)
        for key, draft in self.drafts.items():
            draft.decide(absent=draft.row.absent | (draft.gaps(frames) - unseen.get(key, set())))

    def _add(self, key: str, boxes: Tensor, number: int | None) -> _Draft:
        draft = self.drafts[key] = _Draft(Row(origin="person", key=key), self._new_id(number), boxes)
        return draft

    def _vouch(self, draft: _Draft, name: str | None) -> None:
        draft.keep = True
        draft.decide(own_verdict="keep", own_name=name, handmade=True)

    def _withdraw_found(self, draft: _Draft, boxes: Tensor) -> None:
        """A person who takes back a box of their own says nothing of what lay under it."""
        if draft.row.origin != "person":
            self._withdraw(draft, boxes)

    def _withdraw(self, draft: _Draft, boxes: Tensor) -> None:
        """Of several that a tube has lost in one frame, the first counts."""
        earlier = self.withdrawn.get(draft.id)
        self.withdrawn[draft.id] = _Draft(_WITHDRAWN, draft.id, boxes)
        self.withdrawn[draft.id].overlay(earlier.boxes if earlier else _NO_BOXES)

    def _find(self, key: str, edit: Edit) -> str | None:
        """The key of the tube itself, or else of the one that its edits were handed to."""
        for _ in range(len(self.heirs)):  # bounded, as a script could write a circle
            if key not in self.drafts:
                key = self.heirs.get(key) or key
        if key in self.drafts:
            return key
        self._miss(key, edit)
        return None

    def _boxes(self, drawn: ops.Boxes, edit: Edit) -> Tensor:
        """Those in the frames that were processed. Other frames are never samples."""
        listed = [[frame, *box, 1.0] for frame, box in zip(drawn.frames, drawn.boxes, strict=True)]
        boxes = torch.tensor(listed, dtype=torch.float64).reshape(-1, 6)
        processed = torch.isin(boxes[:, _FRAME].long(), self.table.tubes.frames)
        if not processed.all():
            self._miss(edit.target, edit)
        return boxes[processed]

    def _miss(self, key: str, edit: Edit) -> None:
        set_aside = key in self.heirs and self.heirs[key] is None
        if not set_aside:
            self.misfits.setdefault(key, []).append(edit)

    def _new_id(self, wanted: int | None) -> int:
        tube_id = self.last_id + 1 if wanted is None or wanted in self.used_ids else wanted  # a new extraction's, say
        self.used_ids.add(tube_id)
        self.last_id = max(self.last_id, tube_id)
        return tube_id

    def result(self) -> Annotations:
        left = [draft for draft in self.drafts.values() if len(draft.boxes)]
        tubes = replace(
            self.table.tubes,
            sparse=self._sparse(left),
            scores=torch.tensor([draft.score for draft in left]),
            keep=torch.tensor([draft.keep for draft in left], dtype=torch.bool),
            ids=torch.tensor([draft.id for draft in left], dtype=torch.int64),
        )
        table = replace(
            self.table,
            tubes=tubes,
            rows=[draft.row for draft in left],
            regions=self.regions,
            complete_frames=frozenset(self.complete_frames).intersection(tubes.frames.tolist()),
            misfits=self.misfits,
        )
        # Another tube may still show the object, but in a complete frame only a label does.
        standing = tubes.sparse[table.judged("keep")[tubes.sparse.rows] | ~table.complete[tubes.sparse.columns]]
        gone = self._sparse([self.withdrawn[tube_id] for tube_id in sorted(self.withdrawn)])
        return table.with_derived(gone[~overlaps_any(gone, standing, REPEAT_IOU)], [_WITHDRAWN] * len(self.withdrawn))

    def _sparse(self, drafts: list[_Draft]) -> SparseBoxes:
        boxes = torch.cat([_NO_BOXES, *(draft.boxes for draft in drafts)])
        return SparseBoxes(
            torch.repeat_interleave(torch.tensor([len(draft.boxes) for draft in drafts], dtype=torch.int64)),
            torch.searchsorted(self.table.tubes.frames, boxes[:, _FRAME].long()),
            boxes[:, _BOX].float(),
            boxes[:, _BOX_SCORE].float(),
        )
