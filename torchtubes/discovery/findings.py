"""The boxes that a method has found, and the tubes that they add up to."""

from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.ops.boxes import area, clip
from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.feed import Reading
from torchtubes.tracking.tracks import row_means
from torchtubes.tubes import Tubes

# Why a tube stops, forwards (1) and backwards (-1).
LEFT = {1: "ends where it leaves the frame", -1: "begins where it enters the frame"}
LOST = {1: "ends where it is lost from sight", -1: "begins where it comes into sight"}
AT_CUT = {1: "ends at a cut or at damage", -1: "begins at a cut or after damage"}


class Findings:
    """Row 0 is the marked object. Columns are the video's frame numbers."""

    def __init__(self) -> None:
        self.parts: list[SparseBoxes] = []
        self.last_row = 0  # that has been given to a look-alike of some shot
        self.endings: dict[int, dict[int, str]] = defaultdict(dict)
        self.rejections: dict[int, str] = {}  # why a row is not kept

    def add(self, numbers: list[int], boxes: Tensor, scores: Tensor) -> None:
        """Gives the first K rows their ``boxes`` (Tensor[K, n, 4]) in the frames ``numbers``."""
        part = SparseBoxes.from_dense(boxes, torch.ones_like(scores, dtype=torch.bool), scores).to("cpu")
        self.parts.append(replace(part, columns=part.columns.new_tensor(numbers)[part.columns]))

    def prune(self, row: int, frame: int) -> None:
        self.rejections.setdefault(row, f"pruned at frame {frame}: it does not move with the marked object")

    def to_tubes(self, reading: Reading, span: range) -> Tubes:
        """The marked object's tube, then the kept ones, then the rest, over the frames of ``reading`` in ``span``."""
        info, found = reading.video.info, SparseBoxes.concatenate(self.parts)
        found = replace(
            found, boxes=clip(found.boxes, info.height, info.width), box_scores=found.box_scores.clamp(0, 1)
        )
        found = found[area(found.boxes) >= 1]
        present, rows = found.rows.unique(return_inverse=True)
        scores = row_means(found.box_scores.double(), rows, len(present)).float()
        keep = torch.tensor([row not in self.rejections for row in present.tolist()], device="cpu")
        order = (scores + 2 * keep).masked_fill(present == 0, torch.inf).argsort(descending=True, stable=True)

        frames = rows.new_tensor(reading.indices)
        processed = (frames >= span.start) & (frames < span.stop)
        timestamps = (
            scores.new_tensor(reading.timestamps, dtype=torch.float64)[processed] if reading.timestamps else None
        )
        return Tubes.from_boxes(
            order.argsort()[rows],
            torch.searchsorted(frames[processed], found.columns),
            found.boxes,
            found.box_scores,
            scores=scores[order],
            keep=keep[order],
            ids=torch.arange(1, len(order) + 1, device="cpu"),
            frames=frames[processed],
            timestamps=timestamps,
            notes={rank: note for rank, row in enumerate(present[order].tolist(), 1) if (note := self._note(row))},
            video=info,
        )

    def _note(self, row: int) -> str:
        endings = self.endings[row]
        return "; ".join(filter(None, [endings.get(-1), endings.get(1), self.rejections.get(row)]))
