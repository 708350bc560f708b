"""One video as a person sees it: its corrected tubes, and what an export makes of every box and frame."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from torchtubes.annotations.edits import Verdict
from torchtubes.annotations.joining import join
from torchtubes.annotations.journal import History
from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.painting import Painting
from torchtubes.annotations.replay import correct
from torchtubes.annotations.samples import Samples, sort_boxes
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.errors import InputError
from torchtubes.ops.boxes import clip
from torchtubes.sparse import SparseBoxes, overlapping_pairs

# A label is exported if its frame is. Unsure and ignored boxes are painted out. A repeat is on another's object.
Role = Literal["label", "unsure", "ignored", "repeat", "rejected"]
ROLES: tuple[Role, ...] = get_args(Role)

_SAME_BOX_IOU = 0.999


class ReviewedVideo:
    """All of a video's results, with the edits applied.

    Attributes:
        source: the results before any edit.
        table: the tubes that can be edited, each with its own boxes, and with what joining decides for it.
        keys, verdicts, names: for each of those, as an export takes it.
        roles (Tensor[N]): for each box of ``tubes.sparse``, a place in ``ROLES``.
        exported, unsure, blocked (Tensor[T]): whether each frame is a sample, has an unsure box, and is too unsure.
        unsure_boxes: the doubtful boxes, and the guesses in tubes' gaps.
    """

    def __init__(self, source: Annotations, history: History, selection: Selection) -> None:
        self.source, self.name, self.key = source, source.name, source.key
        self.edits, corrected = history.edits(self.key), correct(source, history)
        joined = join(corrected, selection.min_score)
        self.labelled = LabelledVideo.of(joined, selection)

        editable = int(corrected.where(lambda row: row.key).sum())  # they come first
        self.table = replace(corrected[:editable], rows=joined.rows[:editable])
        self.tubes, self.keys = self.table.tubes, [row.key for row in self.table.rows]
        self.verdicts = self.table.verdicts(selection.min_score)
        self.names = [selection.class_in(self.table, row) for row in self.table.rows]

        found = sort_boxes(joined, selection)
        self.roles = torch.full_like(self.tubes.sparse.rows, ROLES.index("repeat"))
        self.roles[self._among(found.labels, "keep")] = ROLES.index("label")
        self.roles[self._among(found.doubts, "doubtful")] = ROLES.index("unsure")
        self.roles[self._among(found.ignored, "keep", "doubtful")] = ROLES.index("ignored")
        self.roles[self._judged("reject")] = ROLES.index("rejected")
        # Joining adds doubts where one result skipped a frame that another has.
        self._guesses = SparseBoxes.concatenate([found.doubts[found.doubts.rows >= len(self.tubes)], found.gaps])
        self.exported = torch.isin(self.tubes.frames, self.labelled.samples.images)
        self.unsure_boxes, self.ignored_boxes = found.unsure, found.ignored
        self.unsure = torch.zeros_like(self.exported).index_fill_(0, self.unsure_boxes.columns, True)
        self.blocked = found.blocked(joined.tubes, selection)

    def sample(self, frame: int) -> Samples:
        """What an export holds of the frame."""
        samples = self.labelled.samples
        if not (own := samples.only(samples.images.new_tensor([frame]))).images.numel():
            raise InputError(f"Frame {frame} of {self.name} would not be exported.")
        return own

    def painting(self, frame: int) -> Painting:
        """What an export does to the frame."""
        own = self.sample(frame)
        return own.painting(own.places()[0])

    def _judged(self, *verdicts: Verdict) -> Tensor:
        """The places in ``tubes.sparse`` of the boxes whose tubes have one of ``verdicts``."""
        chosen = self.tubes.keep.new_tensor([own in verdicts for own in self.verdicts])
        return chosen[self.tubes.sparse.rows].nonzero()[:, 0]

    def _among(self, others: SparseBoxes, *verdicts: Verdict) -> Tensor:
        """Those of them that are in ``others``. They go by where they lie, as joining hands boxes between tubes."""
        places, video = self._judged(*verdicts), self.tubes.video
        own = self.tubes.sparse[places]
        clipped = replace(own, boxes=clip(own.boxes, video.height, video.width))
        return places[overlapping_pairs(clipped, others, _SAME_BOX_IOU)[0]]

    def has_role(self, role: Role) -> Tensor:
        return self.roles == ROLES.index(role)

    def boxes(self, columns: range) -> list[list[dict[str, Any]]]:
        """For each of the frames, its boxes with their tubes and roles."""
        frames: list[list[dict[str, Any]]] = [[] for _ in columns]
        ids, sparse = self.tubes.ids.tolist(), self.tubes.sparse
        chosen = (sparse.columns >= columns.start) & (sparse.columns < columns.stop)
        for (row, column, box), role in zip(_listed(sparse[chosen]), self.roles[chosen].tolist(), strict=True):
            tube = {"key": self.keys[row], "id": ids[row], "verdict": self.verdicts[row], "name": self.names[row]}
            frames[column - columns.start].append(tube | {"box": box, "role": ROLES[role]})
        chosen = (self._guesses.columns >= columns.start) & (self._guesses.columns < columns.stop)
        for row, column, box in _listed(self._guesses[chosen]):
            owner = {"key": self.keys[row], "id": ids[row], "gap": True} if row < len(ids) else {}
            frames[column - columns.start].append(owner | {"verdict": "doubtful", "box": box, "role": "unsure"})
        return frames

    def boxes_by_frame(self, key: str) -> dict[int, list[float]]:
        if key not in self.keys:
            raise InputError("That tube is gone.")
        own = self.tubes.of_tube(self.keys.index(key))
        return dict(zip(self.tubes.frames[own.columns].tolist(), rounded(own.boxes), strict=True))

    def column_of(self, frame: int) -> int | None:
        found = (self.tubes.frames == frame).nonzero()
        return int(found) if len(found) else None


def rounded(boxes: Tensor) -> Any:
    return boxes.double().round(decimals=2).tolist()


def _listed(boxes: SparseBoxes) -> Iterable[tuple[int, int, list[float]]]:
    return zip(boxes.rows.tolist(), boxes.columns.tolist(), rounded(boxes.boxes), strict=True)
