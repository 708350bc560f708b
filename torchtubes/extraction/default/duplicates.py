"""Dropping the tubes that are another reading of a better tube's object."""

import torch
from torch import Tensor

from torchtubes.extraction.default.evidence import PART_OVERLAP
from torchtubes.ops.boxes import iom
from torchtubes.ops.components import pad_groups
from torchtubes.ops.linking import masked_mean
from torchtubes.streaming.window import KEEP_SCORE, WindowTubes

_MOSTLY = 0.5  # of a tube's boxes


def is_duplicate(tubes: WindowTubes) -> Tensor:
    """Whether most of each tube's boxes are part or whole of those of better tubes, as Tensor[K]."""
    # The number of right boxes to expect, less for a tube that would bring wrong ones too.
    merit = (tubes.box_scores * tubes.visible).sum(1) * tubes.scores.square()
    merit = merit + tubes.visible.shape[1] * (tubes.scores >= KEEP_SCORE)  # no kept tube gives way to one that is not
    frames, rows = tubes.visible.T.nonzero().T
    boxes = tubes.boxes[rows, frames]
    rivals = pad_groups(torch.cat([boxes, merit[rows, None]], 1), frames, tubes.visible.shape[1])[frames]
    beaten = ((iom(boxes[:, None], rivals[..., :4]) > PART_OVERLAP) & (rivals[..., 4] > merit[rows, None])).any(1)
    return masked_mean(torch.zeros_like(tubes.visible).index_put((rows, frames), beaten), tubes.visible) >= _MOSTLY
