"""Shot cuts."""

import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.images import box_blur, length, warp
from torchtubes.runtime.hot import hot


@hot
def is_cut(frames: Tensor, forward: Tensor, backward: Tensor) -> Tensor:
    """Whether each pair of frames belongs to two shots, as Tensor[T - 1].

    Across a cut, flow carries next to none of the detail, there and back, to like detail. Detail that stays in
    place is counted apart, because bars, logos and captions outlast a cut.
    """
    grey = F.avg_pool2d(frames.float().mean(1, keepdim=True), 4)
    detail = grey - box_blur(grey, 2)
    forward, backward = F.avg_pool2d(forward, 2) / 4, F.avg_pool2d(backward, 2) / 4
    returns = length(forward + warp(backward, forward)) < 0.5 + 0.1 * length(forward)
    stays = _correlation(detail[:-1], detail[1:], 2) > 0.5
    # Flow can match small patches of unrelated pictures, but not wide ones once it is smoothed.
    carried = returns & (_correlation(detail[:-1], warp(detail[1:], box_blur(forward, 2)), 4) > 0.7) & ~stays
    weight = box_blur(detail[:-1].abs(), 2).clamp(max=4)
    total, stayed, moved = ((weight * mask).sum((1, 2, 3)) for mask in (1, stays, carried))
    return (stayed < 0.5 * total) & (moved < 0.03 * (total - stayed))


def _correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Over small windows. It ignores gain, so a flash or a fade is no cut."""
    energy = box_blur(first**2, radius) * box_blur(second**2, radius)
    return box_blur(first * second, radius) / (energy + 1e-4).sqrt()
