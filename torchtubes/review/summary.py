"""What is remembered of every video, so that a whole collection can be listed without reading it again."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchtubes.annotations.edits import Group, Verdict
from torchtubes.annotations.samples import spread
from torchtubes.ops.boxes import sides
from torchtubes.review.video import ReviewedVideo, rounded
from torchtubes.tubes import Tubes

SIGHTINGS = 7  # boxes of each tube, spread over its life
_COVERS = 12  # the gallery shows 4 or 12 samples of each video, and the 4 are among the 12


class TubeSummary(NamedTuple):
    key: str
    row: int
    id: int
    result: str
    score: float
    verdict: Verdict
    reviewed: bool
    name: str
    named: bool
    note: str | None
    group: Group | None
    own_verdict: Verdict | None
    own_name: str | None
    accepted_name: str | None
    group_name: str | None
    trusted: bool  # whether its result marks it ``keep``
    first: int
    last: int
    boxes: int
    exported: int  # of its boxes
    unsure: int  # of its boxes
    share: float  # of its video's labels, if it is kept
    box_width: float  # in the middle of its life
    box_height: float

    @property
    def apart(self) -> bool:
        """Whether it was named or rejected singly, whatever becomes of its group."""
        return self.own_verdict == "reject" or bool(self.own_name or self.accepted_name)

    @property
    def effect(self) -> float:
        """The share of its video's labels that a decision is likely to change. `learn` weighs all videos alike."""
        if self.reviewed:
            return -1.0
        right = self.score**2  # a score overrates the chance that a tube both is on an object and fits it
        return self.share * (1 - right if self.verdict == "keep" else right)

    @property
    def atypical(self) -> tuple[bool, bool]:
        """Lowest for the tubes that best show what a decision on their group is about."""
        return self.apart, not self.trusted


@dataclass(frozen=True, kw_only=True, eq=False)
class VideoSummary:
    key: str
    name: str
    results: list[Tubes]  # with no tube left in them: they lead to the video
    result_names: list[str]
    frames: Tensor  # [T], those processed
    tubes: dict[str, TubeSummary]
    groups: dict[Group, list[TubeSummary]]  # the typical ones first, and of those the longest
    saved_names: dict[Group, str | None]  # of those groups, in the results
    sighted_frames: Tensor  # [K, SIGHTINGS], by a tube's row
    sighted_boxes: Tensor  # [K, SIGHTINGS, 4]
    covers: Tensor  # the frames that lists show first: the middle of each tube, and a few of the samples
    images: int
    blocked: int
    boxes_by_class: Counter[str]
    misfits: list[str]  # the keys of the edited tubes that are gone
    states: list[str]  # what calls for a look

    @classmethod
    def of(cls, video: ReviewedVideo) -> Self:
        tubes, sparse = video.tubes, video.tubes.sparse
        counts = sparse.rows.bincount(minlength=len(tubes))
        rows = counts.nonzero()[:, 0]
        steps = torch.linspace(0, 1, SIGHTINGS) * (counts[rows, None] - 1)
        sighted = sparse[(counts.cumsum(0) - counts)[rows, None] + steps.round().long()]
        frames = tubes.frames[sighted.columns]
        exported = sparse.rows[video.has_role("label") & video.exported[sparse.columns]].bincount(minlength=len(tubes))
        unsure = sparse.rows[video.has_role("unsure")].bincount(minlength=len(tubes))
        labels = sparse.rows[video.has_role("label")].bincount(minlength=len(tubes))
        added = unsure + sparse.rows[video.has_role("rejected")].bincount(minlength=len(tubes))

        trusted, shares = tubes.keep.tolist(), ((labels + added) / (labels.sum() + added).clamp(min=1)).tolist()
        summaries = {}
        figures = (tubes.ids, tubes.scores, counts, exported, unsure)
        table = rows, *(each[rows] for each in figures), frames[:, [0, -1]], sides(sighted.boxes[:, SIGHTINGS // 2])
        for place, facts in enumerate(zip(*(column.tolist() for column in table), strict=True)):
            row, tube_id, score, box_count, exported_count, unsure_count, (first, last), (width, height) = facts
            known = video.table.rows[row]
            summaries[known.key] = TubeSummary(
                key=known.key,
                row=place,
                id=tube_id,
                result=video.table.results[known.result].name,
                score=round(score, 4),
                verdict=video.verdicts[row],
                reviewed=known.verdict is not None,
                name=video.names[row],
                named=known.name is not None,
                note=known.note,
                group=known.group,
                own_verdict=known.own_verdict,
                own_name=known.own_name,
                accepted_name=known.accepted_name,
                group_name=known.group_name,
                trusted=trusted[row],
                first=first,
                last=last,
                boxes=box_count,
                exported=exported_count,
                unsure=unsure_count,
                share=round(shares[row], 6),
                box_width=width,
                box_height=height,
            )
        groups, saved_names = defaultdict(list), {row.group: row.group_name for row in video.source.rows}
        for tube in sorted(summaries.values(), key=lambda tube: (tube.atypical, -tube.boxes)):
            if tube.group:
                groups[tube.group].append(tube)
        images = int(video.exported.sum())
        states = {"changed": video.table.misfits, "damaged": tubes.video.damaged, "empty": not images}
        return cls(
            key=video.key,
            name=video.name,
            results=[result.head for result in video.table.results],
            result_names=[result.name for result in video.table.results],
            frames=tubes.frames,
            tubes=summaries,
            groups=dict(groups),
            saved_names={group: saved_names.get(group) for group in groups},
            sighted_frames=frames,
            sighted_boxes=sighted.boxes,
            covers=torch.cat([frames[:, SIGHTINGS // 2], tubes.frames[video.exported][spread(images, _COVERS)]]),
            images=images,
            blocked=int(video.blocked.sum()),
            boxes_by_class=video.labelled.boxes_by_class(),
            misfits=list(video.table.misfits),
            states=[state for state, holds in states.items() if holds],
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.results[0].video.width, self.results[0].video.height

    @property
    def identity(self) -> dict[str, Any]:
        """What the page needs to name the video and to lay boxes over it."""
        return {"video": self.key, "videoName": self.name, "width": self.size[0], "height": self.size[1]}

    def sightings(self, tube: TubeSummary) -> list[dict[str, Any]]:
        pairs = zip(self.sighted_frames[tube.row].tolist(), rounded(self.sighted_boxes[tube.row]), strict=True)
        return [{"frame": frame, "box": box} for frame, box in pairs]

    def mentions(self, search: str) -> bool:
        return any(search.casefold() in text.casefold() for text in (self.name, *self.boxes_by_class))
