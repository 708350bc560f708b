"""The true and found boxes of each annotated frame, side by side."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from torchtubes.io.truth import Truth
from torchtubes.ops.boxes import iou
from torchtubes.sparse import SparseBoxes
from torchtubes.tubes import Tubes


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameBoxes:
    """One annotated frame, with ``N`` true boxes and ``K`` found ones."""

    objects: Tensor  # [N], rows of the truth
    true: Tensor  # [N, 4]
    tubes: Tensor  # [K], rows of the result
    found: Tensor  # [K, 4]
    iou: Tensor  # [N, K]
    ignored: Tensor  # [R, 4]

    def with_found(self, chosen: Tensor) -> Self:
        return replace(self, tubes=self.tubes[chosen], found=self.found[chosen], iou=self.iou[:, chosen])

    @property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """Where ``iou`` lies in a table of all objects by all tubes."""
        return self.objects[:, None], self.tubes


def annotated_frames(tubes: Tubes, truth: Truth, every_frame: bool) -> list[FrameBoxes]:
    """With ``every_frame``, the processed frames that ``truth`` lacks are annotated too, as holding no object."""
    found = _by_frame(tubes.sparse, tubes.frames)
    true = _by_frame(SparseBoxes.from_dense(truth.boxes, truth.visible, truth.visible.float()), truth.frames)
    nothing = truth.ids[:0], truth.boxes.new_zeros(0, 4, dtype=torch.float64)
    frames = []
    for number in sorted(true.keys() | found.keys() if every_frame else true):
        (objects, true_boxes), (rows, boxes) = true.get(number, nothing), found.get(number, nothing)
        frames.append(
            FrameBoxes(
                objects=objects,
                true=true_boxes,
                tubes=rows,
                found=boxes,
                iou=iou(true_boxes[:, None], boxes),
                ignored=truth.ignored.get(number, nothing[1]),
            )
        )
    return frames


def _by_frame(sparse: SparseBoxes, frames: Tensor) -> dict[int, tuple[Tensor, Tensor]]:
    ordered = sparse[sparse.columns.argsort(stable=True)]
    counts = sparse.columns.bincount(minlength=len(frames)).tolist()
    parts = zip(ordered.rows.split(counts), ordered.boxes.double().split(counts), strict=True)
    return dict(zip(frames.tolist(), parts, strict=True))
