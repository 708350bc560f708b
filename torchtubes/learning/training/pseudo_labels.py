"""The boxes that one video's results and review give to train on."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from torchtubes.annotations.joining import join
from torchtubes.annotations.samples import sort_boxes
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.appearance.dino import PATCH
from torchtubes.learning.model.loss import Labels
from torchtubes.ops.boxes import area
from torchtubes.sparse import SparseBoxes

MIN_PATCHES, MAX_PATCHES = 1000, 2000  # of a frame
_SMALL_SHARE, _SMALL_PIXELS = 0.2, 24  # frames are enlarged until all but this share of the objects are this large


def patches_for(boxes: Tensor, width: int, height: int) -> int:
    """How finely frames with such ``boxes`` (Tensor[N, 4]) must be looked at."""
    if not len(boxes):
        return MIN_PATCHES
    small = float(area(boxes).kthvalue(1 + int(_SMALL_SHARE * len(boxes))).values)
    wanted = width * height / small * (_SMALL_PIXELS / PATCH) ** 2
    return round(min(max(wanted, MIN_PATCHES), MAX_PATCHES))


@dataclass(frozen=True, kw_only=True)
class PseudoLabels:
    """Boxes are in source pixels, and their columns are places in ``table.tubes.frames``."""

    table: Annotations  # joined, and every tube has a box
    trusted: SparseBoxes  # in frame order. A box that a person vouched for scores 1
    unsure: SparseBoxes
    rejected: SparseBoxes  # by a person

    @classmethod
    def of(cls, table: Annotations) -> Self:
        # A detector that learns from its own guesses grows sure of its mistakes.
        table = join(table, apart=lambda row: row.is_guess)
        table = table[table.tubes.sparse.rows.unique()]
        judged = zip(table.rows, table.verdicts(), strict=True)
        rows = [replace(row, own_verdict="doubtful") if row.is_guess and own == "keep" else row for row, own in judged]
        found = sort_boxes(replace(table, rows=rows), Selection())
        vouched = table.where(lambda row: row.is_vouched_for)[found.labels.rows]
        return cls(
            table=table,
            trusted=replace(found.labels, box_scores=found.labels.box_scores.masked_fill(vouched, 1)),
            unsure=SparseBoxes.concatenate([found.unsure, found.ignored]),
            rejected=table.boxes_of(table.where(lambda row: row.verdict == "reject")),
        )

    @property
    def digest(self) -> str:
        """Changes with the video, its tubes and the decisions on them, but not when any of them moves."""
        table, tubes = self.table, self.table.tubes
        rows = list(zip(tubes.ids.tolist(), table.rows, strict=True))
        decided: list[Any] = [
            [(tube_id, row.verdict) for tube_id, row in rows if row.verdict],
            [(tube_id, row.name) for tube_id, row in rows if row.name],
            table.regions.items(),
            [tube_id for tube_id, row in rows if row.handmade],
            table.complete_frames,
        ]
        digest = hashlib.sha256(repr([tubes.video.fingerprint, *map(sorted, decided)]).encode())
        for values in (tubes.frames, tubes.scores, tubes.keep, *vars(tubes.sparse).values()):
            digest.update(values.numpy().tobytes())
        return digest.hexdigest()[:16]

    @property
    def is_reviewed(self) -> bool:
        table = self.table
        return bool(table.complete_frames) or any(r.own_verdict or r.own_name or r.handmade for r in table.rows)

    @property
    def patches(self) -> int:
        return patches_for(self.trusted.boxes, self.table.video.width, self.table.video.height)

    def labels(self, column: int) -> tuple[Labels, list[str | None]]:
        """Those of one frame, and the name that each trusted box has been given."""
        trusted, unsure, rejected = (own[own.columns == column] for own in (self.trusted, self.unsure, self.rejected))
        frame = self.table.tubes.frames[column]
        regions: list[Tensor] = [
            torch.tensor([region.box], dtype=torch.float32)
            for region in self.table.regions.values()
            if region.covers(frame)
        ]
        names = [self.table.rows[row].name for row in trusted.rows.tolist()]
        return Labels(trusted.boxes, trusted.box_scores, torch.cat([unsure.boxes, *regions]), rejected.boxes), names
