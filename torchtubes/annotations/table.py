"""One table for all that is known of a video: a row for each tube, with its source and what was decided on it."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor

from torchtubes.annotations.edits import Edit, Group, Verdict
from torchtubes.annotations.ignoring import Region
from torchtubes.io.results import Request
from torchtubes.result_file import STILL_TUBES
from torchtubes.sparse import SparseBoxes
from torchtubes.tubes import Tubes, VideoInfo

DOUBTFUL_SCORE = 0.25

Origin = Literal[
    "motion",  # or `discover`
    "appearance",  # a detector found it, and motion did not
    "person",  # drawn or imported
    "withdrawn",  # the boxes that a person took from another tube
    "interpolated",  # another tube's object, in the frames that its result skipped
]


class Result(NamedTuple):
    """A result file that rows came from."""

    name: str
    path: Path
    head: Tubes  # with no tube left in it, so that thousands fit in memory


@dataclass(frozen=True, kw_only=True)
class Row:
    """What is known of one tube, beside its boxes and score.

    Attributes:
        key: what edits call it. Withdrawn and interpolated tubes have none, as they follow from others.
        result, source_id: a place in ``results``, and its id there, if it has one.
        marked: it is the object that a person marked for `discover`.
        own_verdict, own_name: what a person decided on this tube.
        accepted_name: a suggestion that they accepted. Like a group's name, it does not vouch for the tube.
        group_rejected, group_name: what holds otherwise.
        handmade: a person drew, moved, trimmed, split, joined or imported boxes of it.
        absent: the frames of its gaps in which a person saw that the object is not there.
    """

    origin: Origin
    key: str = ""
    result: int = 0
    source_id: int | None = None
    note: str | None = None
    marked: bool = False
    group: Group | None = None
    own_verdict: Verdict | None = None
    own_name: str | None = None
    accepted_name: str | None = None
    group_rejected: bool = False
    group_name: str | None = None
    handmade: bool = False
    absent: frozenset[int] = frozenset()

    @property
    def verdict(self) -> Verdict | None:
        """A person's, which overrides the score."""
        return self.own_verdict or ("reject" if self.group_rejected else None)

    @property
    def name(self) -> str | None:
        return self.own_name or self.accepted_name or self.group_name

    @property
    def is_vouched_for(self) -> bool:
        return self.verdict == "keep" or self.handmade

    @property
    def is_settled(self) -> bool:
        return self.verdict is not None or self.handmade

    @property
    def is_guess(self) -> bool:
        """Whether neither motion nor a person is behind it."""
        return self.origin == "appearance" and not (self.is_settled or self.own_name)

    def named_after(self, other: "Row") -> Self:
        """With the names that were given to the tube ``other``, where it has none."""
        own_name, accepted_name = self.own_name or other.own_name, self.accepted_name or other.accepted_name
        return replace(self, own_name=own_name, accepted_name=accepted_name)

    def judge(self, score: float, keep: bool, min_score: float | None = None) -> Verdict:
        """A person's verdict, or else that of the tube's ``score`` and its mark ``keep``."""
        if self.verdict:
            return self.verdict
        if not keep and self.note is not None:  # a real object, set aside for a reason other than its score
            return "doubtful"
        if keep if min_score is None else score >= min_score:
            return "keep"
        return "doubtful" if keep or score >= DOUBTFUL_SCORE else "reject"


@dataclass(frozen=True, kw_only=True, eq=False)
class Annotations:
    """The ``K`` tubes of one video, on the CPU. Indexing selects tubes, each with its row.

    Attributes:
        tubes: the boxes, scores and ids. Notes and groups are in ``rows``, and settings in ``results``.
        regions: to ignore, by the key that edits know them by.
        complete_frames: those in which an import gave all the objects, but for what was painted out.
        misfits: the edits whose tube or frames are gone, by the key of what is gone.
    """

    tubes: Tubes
    rows: Sequence[Row]
    results: Sequence[Result]
    regions: dict[str, Region] = field(default_factory=dict)
    complete_frames: frozenset[int] = frozenset()
    misfits: dict[str, list[Edit]] = field(default_factory=dict)

    @classmethod
    def of(cls, tubes: Tubes, name: str = "", path: Path = Path()) -> Self:
        """One result, before any review."""
        tubes = tubes.to("cpu")
        still, rows = set(tubes.settings.get(STILL_TUBES, ())), []
        group_names = dict(enumerate(tubes.settings.get("group_names", ()))) if tubes.groups else {}
        for tube_id, key in zip(tubes.ids.tolist(), _distinct(tube_digests(tubes)), strict=True):
            origin: Origin = "appearance" if tube_id in still else "motion"
            row = Row(origin=origin, key=key, source_id=tube_id, note=tubes.notes.get(tube_id))
            if (number := tubes.groups.get(tube_id)) is not None:
                row = replace(row, group=Group(tubes.settings["detector"], number), group_name=group_names.get(number))
            rows.append(row)
        if rows and Request.of(tubes.settings).mark:
            rows[0] = replace(rows[0], marked=True)
        bare = replace(tubes, notes={}, groups={})
        return cls(tubes=replace(bare, settings={}), rows=rows, results=[Result(name, path, bare[:0])])

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Single results of one video, over all their frames. The first one's ids stay, and the others follow on."""
        if len(parts) == 1:
            return parts[0]
        ids: list[int] = []
        misfits: dict[str, list[Edit]] = {}
        for place, part in enumerate(parts):
            own = part.tubes.ids.tolist()
            shift = max(ids, default=0) + 1 - min(own, default=1) if place else 0
            ids += [tube_id + shift for tube_id in own]
            misfits |= {key: misfits.get(key, []) + edits for key, edits in part.misfits.items()}
        rows = [replace(row, result=place) for place, part in enumerate(parts) for row in part.rows]
        keys = _distinct(row.key.partition("-")[0] for row in rows)
        tubes = _concatenate([part.tubes for part in parts])
        return cls(
            tubes=replace(tubes, ids=tubes.ids.new_tensor(ids)),
            rows=[replace(row, key=key) for row, key in zip(rows, keys, strict=True)],
            results=[result for part in parts for result in part.results],
            misfits=misfits,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Tensor) -> Self:
        places = torch.arange(len(self), device="cpu")[index]
        return replace(self, tubes=self.tubes[places], rows=[self.rows[place] for place in places.tolist()])

    @property
    def name(self) -> str:
        return self.results[0].name

    @property
    def video(self) -> VideoInfo:
        return self.tubes.video

    @property
    def key(self) -> str:
        return video_key(self.video, self.results[0].path)

    @property
    def complete(self) -> Tensor:
        """Tensor[T]: whether each frame is among ``complete_frames``."""
        return torch.isin(self.tubes.frames, self.tubes.frames.new_tensor([*self.complete_frames]))

    def where(self, holds: Callable[[Row], object]) -> Tensor:
        """Tensor[K]: the tubes of whose rows something ``holds``."""
        return self.tubes.keep.new_tensor([bool(holds(row)) for row in self.rows])

    def verdicts(self, min_score: float | None = None) -> list[Verdict]:
        facts = zip(self.rows, self.tubes.scores.tolist(), self.tubes.keep.tolist(), strict=True)
        # As a float32, or a score could miss a threshold that was written with the same digits.
        threshold = None if min_score is None else float(self.tubes.scores.new_tensor(min_score))
        return [row.judge(score, keep, threshold) for row, score, keep in facts]

    def judged(self, *verdicts: Verdict, min_score: float | None = None) -> Tensor:
        """Tensor[K]: the tubes that have one of ``verdicts``."""
        return self.tubes.keep.new_tensor([verdict in verdicts for verdict in self.verdicts(min_score)])

    def boxes_of(self, chosen: Tensor) -> SparseBoxes:
        """Those of the ``chosen`` tubes (bool Tensor[K])."""
        return self.tubes.sparse[chosen[self.tubes.sparse.rows]]

    def with_rows(self, change: Callable[[Row], Row]) -> Self:
        return replace(self, rows=[change(row) for row in self.rows])

    def with_boxes(self, *parts: SparseBoxes) -> Self:
        """The same tubes with other boxes, in any order."""
        return replace(self, tubes=_with_boxes(self.tubes, parts))

    def with_derived(self, boxes: SparseBoxes, rows: Sequence[Row]) -> Self:
        """Adds a tube that scores 0 for each of ``rows`` that has any of ``boxes``."""
        used, places = boxes.rows.unique(return_inverse=True)
        tubes, count = self.tubes, len(used)
        tubes = replace(
            tubes,
            scores=torch.cat([tubes.scores, tubes.scores.new_zeros(count)]),
            keep=torch.cat([tubes.keep, tubes.keep.new_zeros(count)]),
            ids=torch.cat([tubes.ids, max(tubes.ids.tolist(), default=0) + torch.arange(1, count + 1, device="cpu")]),
        )
        table = replace(self, tubes=tubes, rows=[*self.rows, *(rows[place] for place in used.tolist())])
        return table.with_boxes(tubes.sparse, replace(boxes, rows=places + len(self)))


def video_key(video: VideoInfo, result: str | os.PathLike[str]) -> str:
    """What an edit calls the video of a result file."""
    return video.fingerprint or hashlib.sha256(os.fsencode(video.path or os.path.realpath(result))).hexdigest()[:32]


def tube_digests(tubes: Tubes) -> list[str]:
    """For each tube, a name that changes when its boxes do. An id alone can mean another object after a new run."""
    frames, boxes = tubes.frames[tubes.sparse.columns].numpy(), tubes.sparse.boxes.numpy()
    video, ends = str(tubes.video.fingerprint).encode(), tubes.sparse.rows.bincount(minlength=len(tubes)).cumsum(0)
    spans = map(slice, [0, *ends.tolist()], ends.tolist())
    return [hashlib.sha256(video + frames[span].tobytes() + boxes[span].tobytes()).hexdigest()[:16] for span in spans]


def _distinct(digests: Iterable[str]) -> list[str]:
    keys, copies = [], Counter[str]()
    for digest in digests:
        copies[digest] += 1
        keys.append(digest if copies[digest] == 1 else f"{digest}-{copies[digest]}")
    return keys


def _with_boxes(tubes: Tubes, parts: Sequence[SparseBoxes]) -> Tubes:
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
