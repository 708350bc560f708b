"""What one video's result and review have to teach."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from torchtubes.annotations.labels import CorrectedVideo
from torchtubes.annotations.samples import Selection, Verdict, judge_tubes, sort_boxes
from torchtubes.appearance.dino import PATCH
from torchtubes.learning.loss import Labels
from torchtubes.ops.boxes import area
from torchtubes.sparse import SparseBoxes

STILL_TUBES = "still_tubes"  # in a result's settings: the ids of the tubes that appearance alone has found
MIN_PATCHES, MAX_PATCHES = 1000, 2000  # of a frame
_SMALL_SHARE, _SMALL_PIXELS = 0.2, 24  # frames are enlarged until all but this share of the objects are this large


@dataclass(frozen=True, kw_only=True)
class Teaching:
    """Boxes are in source pixels, and their columns are places in ``video.tubes.frames``."""

    video: CorrectedVideo
    trusted: SparseBoxes  # in frame order. A box that a person vouched for scores 1
    unsure: SparseBoxes
    rejected: SparseBoxes  # by a person
    guessed: set[
        int
    ]  # the ids of the tubes that an earlier detector found, with neither motion nor a person behind them

    @classmethod
    def of(cls, video: CorrectedVideo) -> Self:
        tubes, ids = video.tubes, video.tubes.ids.tolist()
        attended = {*video.verdicts, *video.handmade, *(video.names.keys() - video.named_by_group)}
        guessed = set(tubes.settings.get(STILL_TUBES, ())) - attended
        # A detector that learns from its own guesses grows sure of its mistakes.
        judged = zip(ids, judge_tubes(tubes), strict=True)
        doubts: dict[int, Verdict] = {i: "doubtful" for i, verdict in judged if i in guessed and verdict == "keep"}
        found = sort_boxes(tubes, Selection(), video.verdicts | doubts, [*video.regions.values()])
        vouched = tubes.keep.new_tensor([video.verdicts.get(i) == "keep" or i in video.handmade for i in ids])
        rejected = tubes.keep.new_tensor([video.verdicts.get(i) == "reject" for i in ids])
        labels = found.labels
        return cls(
            video=video,
            trusted=SparseBoxes(
                labels.rows, labels.columns, labels.boxes, labels.box_scores.masked_fill(vouched[labels.rows], 1)
            ),
            unsure=SparseBoxes.concatenate([found.unsure, found.ignored]),
            rejected=tubes.sparse[rejected[tubes.sparse.rows]],
            guessed=guessed,
        )

    @property
    def digest(self) -> str:
        """Changes with the video, its tubes and the decisions on them, but not when any of them moves."""
        video, tubes = self.video, self.video.tubes
        decided: list[Any] = [video.verdicts.items(), video.names.items(), video.regions.items(), video.handmade]
        digest = hashlib.sha256(repr([tubes.video.fingerprint, *map(sorted, decided), video.complete_frames]).encode())
        for values in (tubes.frames, tubes.scores, tubes.keep, *vars(tubes.sparse).values()):
            digest.update(values.numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def is_reviewed(self) -> bool:
        video = self.video
        singly = (video.verdicts.keys() - video.rejected_by_group) | (video.names.keys() - video.named_by_group)
        return bool(singly or video.handmade or video.complete_frames)

    @property
    def patches(self) -> int:
        """How finely the frames must be looked at."""
        if not len(self.trusted):
            return MIN_PATCHES
        info, areas = self.video.tubes.video, area(self.trusted.boxes)
        small = float(areas.kthvalue(1 + int(_SMALL_SHARE * len(areas))).values)
        wanted = info.width * info.height / small * (_SMALL_PIXELS / PATCH) ** 2
        return round(min(max(wanted, MIN_PATCHES), MAX_PATCHES))

    def labels(self, column: int) -> tuple[Labels, list[str | None]]:
        """Those of one frame, and the name that each trusted box has been given."""
        trusted, unsure, rejected = (own[own.columns == column] for own in (self.trusted, self.unsure, self.rejected))
        frame = self.video.tubes.frames[column]
        regions: list[Tensor] = [
            torch.tensor([region.box], dtype=torch.float32)
            for region in self.video.regions.values()
            if region.covers(frame)
        ]
        names = [self.video.names.get(tube_id) for tube_id in self.video.tubes.ids[trusted.rows].tolist()]
        return Labels(trusted.boxes, trusted.box_scores, torch.cat([unsure.boxes, *regions]), rejected.boxes), names
