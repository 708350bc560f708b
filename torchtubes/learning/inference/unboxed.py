"""What looks like the objects and has no box, as a far queue does. Exports must not show it as background."""

from einops import einsum
from torch import Tensor

from torchtubes.appearance.dino import PATCH
from torchtubes.learning.model.network import Found, apply_probe
from torchtubes.ops.boxes import coverage, enlarge
from torchtubes.ops.components import component_boxes

_ALIKE = 0.4  # of the linear probe, which gives about 1 on the objects
_BOXED = 0.25  # the score from which a box accounts for its patches
_SPILL = PATCH / 4  # pixels. The tokens beside an object tell of it too
_COVER = 0.25  # of a patch
_MIN_PATCHES = 2


def find_unboxed(found: Found, probe: Tensor) -> Tensor:
    """Boxes round the patches that pass the ``probe`` and lie in no clear box, as zero-padded Tensor[B, N, 4]."""
    rows, columns = found.tokens.shape[2:]
    left, top, right, bottom = (enlarge(found.boxes, 1, _SPILL) / PATCH).unbind(2)
    down = coverage(top, bottom, rows) * (found.scores > _BOXED)[..., None]
    boxed = einsum(down, coverage(left, right, columns), "b n y, b n x -> b y x") > _COVER
    # A fine-tuned detector's probe has no weights, and passes everything.
    alike = (apply_probe(found.tokens, probe)[:, 0] > _ALIKE) & ~boxed & probe[:-1].any()
    return PATCH * component_boxes(alike, alike, _MIN_PATCHES)
