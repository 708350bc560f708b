"""What a witness says of a window: which pixels show objects."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Reading(NamedTuple):
    """One way to read blobs out of a foreground map."""

    threshold: float
    reach_down: int  # pixels by which blobs grow up and down, so that the pieces of one object join
    reach_across: int


class Evidence(NamedTuple):
    witness: str  # "background", "flow", "outline" or "appearance"
    probability: Tensor  # [T, 1, H / stride, W / stride]: that a pixel shows an object
    solid: Tensor  # the same less halos and blur, which leaves holes in objects but opens the gaps between them
    stride: int
    readings: tuple[Reading, ...]
    cameras: Tensor  # [T - 1, 3, 3]: the homography from each frame to the next
    flows: Tensor | None = None  # [T, 4, H/2, W/2]: to the next frame, and to the one before
    proposals: Tensor | None = None  # [T, N, 4]: boxes that lie on edges
    doubt: Tensor | None = None  # [1, 1, H, W] in 0..1: where another witness knows better

    @property
    def frame_size(self) -> tuple[int, int]:
        return self.stride * self.probability.shape[2], self.stride * self.probability.shape[3]


LastResort = Callable[[], Evidence]  # called only if the witnesses before it gave no tube to keep
