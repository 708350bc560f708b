"""Dropping the tubes that are another reading of a better tube's object."""

from torch import Tensor

from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.window import KEEP_SCORE, WindowTubes
from torchtubes.tracking.duplicates import mostly_lie_on_better


def is_duplicate(tubes: WindowTubes) -> Tensor:
    """Whether most of each tube's boxes are part or whole of those of better tubes, as Tensor[K]."""
    # The number of right boxes to expect, less for a tube that would bring wrong ones too.
    merit = (tubes.box_scores * tubes.visible).sum(1) * tubes.scores.square()
    merit = merit + tubes.visible.shape[1] * (tubes.scores >= KEEP_SCORE)  # no kept tube gives way to one that is not
    return mostly_lie_on_better(SparseBoxes.from_dense(tubes.boxes, tubes.visible, tubes.box_scores), merit)[0]
