"""Which objects move with the marked one."""

import torch.nn.functional as F
from torch import Tensor

MIN_COSINE = 0.5


def moves_with_marked(displacements: Tensor, still: float | Tensor = 1.0) -> Tensor:
    """Eq. 7: whether each of ``displacements`` (Tensor[..., K, 2]) points the way of the first, as Tensor[..., K].

    A displacement shorter than ``still`` has no direction. All objects agree with a marked object that is still,
    and a still object agrees with no other.
    """
    moving = displacements.norm(dim=-1) >= still
    directions = F.normalize(displacements, dim=-1)
    aligned = (directions * directions[..., :1, :]).sum(-1) > MIN_COSINE
    return ~moving[..., :1] | (moving & aligned)
