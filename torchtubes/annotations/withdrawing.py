"""The boxes that a person has erased or moved away, which no edit records as such."""

from dataclasses import replace

import torch

from torchtubes.annotations.samples import REPEAT_IOU
from torchtubes.sparse import SparseBoxes, overlaps_any
from torchtubes.tubes import Tubes


def with_withdrawn(corrected: Tubes, original: Tubes, complete_frames: set[int]) -> tuple[Tubes, list[int]]:
    """Adds what is gone from each ``original`` tube as a tube of its own, and returns the ids of those too.

    Both have the same frames. Complete frames need none: all that has no box there is background.
    """
    boxes = original.sparse
    gone = ~torch.isin(original.frames[boxes.columns], original.frames.new_tensor([*complete_frames]))
    gone &= ~overlaps_any(boxes, corrected.sparse, REPEAT_IOU)
    owners, rows = boxes.rows[gone].unique(return_inverse=True)
    ids = max(corrected.ids.tolist(), default=0) + torch.arange(1, len(owners) + 1)
    tubes = replace(
        corrected,
        sparse=SparseBoxes.concatenate([corrected.sparse, replace(boxes[gone], rows=rows + len(corrected))]),
        scores=torch.cat([corrected.scores, torch.zeros(len(ids))]),
        keep=torch.cat([corrected.keep, torch.zeros_like(ids, dtype=torch.bool)]),
        ids=torch.cat([corrected.ids, ids]),
    )
    return tubes, ids.tolist()
