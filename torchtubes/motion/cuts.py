"""Shot cuts."""

import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.hot import hot
from torchtubes.ops.images import box_blur, length, warp


@hot
def is_cut(frames: Tensor, forward: Tensor, backward: Tensor) -> Tensor:
    """Whether each pair of frames belongs to two shots, as Tensor[T - 1]."""
    return continuity(frames, forward, backward) < 0.1


def continuity(frames: Tensor, forward: Tensor, backward: Tensor) -> Tensor:
    """The share of a frame's detail that flow carries, there and back, to like detail in the next frame."""
    grey = F.avg_pool2d(frames.float().mean(1, keepdim=True), 4)
    detail = grey - box_blur(grey, 2)
    forward, backward = F.avg_pool2d(forward, 2) / 4, F.avg_pool2d(backward, 2) / 4
    returns = length(forward + warp(backward, forward)) < 0.5 + 0.1 * length(forward)
    source, target = detail[:-1], warp(detail[1:], forward)
    # Correlation ignores gain, so a flash or a fade is no cut.
    correlation = box_blur(source * target, 2) / (box_blur(source**2, 2) * box_blur(target**2, 2) + 1e-4).sqrt()
    weight = box_blur(source.abs(), 2).clamp(max=4)
    return (weight * (returns & (correlation > 0.7))).sum((1, 2, 3)) / weight.sum((1, 2, 3)).clamp(min=1e-3)
