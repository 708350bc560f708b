"""Where something moves against the rigid scene."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion.compensation import Motion, along_flow, textured
from torchtubes.motion.parallax import scenery
from torchtubes.ops.images import box_blur, length, max_blur
from torchtubes.runtime.hot import hot, hot_on_gpu, map_chunks

_TRACK_MEMORY = 0.6  # of a residual, passed along its track to the next frame
_REST_MEMORY = 0.85  # the same for saliency
_EDGE_SHARE = 0.3  # of the fastest motion nearby
_FAINTEST_SHARE = 0.04  # of the fastest motion in the frame


def flow_cue(forward: Motion) -> Tensor:
    """Each frame's residual flow for selective search, scaled so that 1 is a clear motion: Tensor[T, 2, h, w]."""
    clear = torch.maximum(forward.noise, _EDGE_SHARE * length(forward.residual).amax((2, 3), keepdim=True))
    cue = forward.residual / clear
    return torch.cat([cue, cue[-1:]])


def motion_saliency(colours: Tensor, forward: Motion, backward: Motion, chunk: int) -> Tensor:
    """How surely each pixel moves on its own, in 0..1, as Tensor[T, 1, h, w]."""
    # Along a track, real motion adds up, while flow error, ripples and flutter cancel.
    ahead, behind = (_with_count(motion.residual) for motion in (forward, backward))
    nothing = torch.zeros_like(ahead[:1])
    ahead, behind = along_flow(
        torch.cat([ahead, nothing]), torch.cat([nothing, behind]), forward, backward, _TRACK_MEMORY
    )
    ahead, behind = _mean(ahead[:-1]), _mean(behind[1:])

    # Background about to be covered takes the object's flow in one direction of time only.
    onward, back = length(ahead) / forward.noise, length(behind) / backward.noise
    saliency = map_chunks(_saturate, chunk, torch.cat([onward, back[-1:]]), torch.cat([onward[:1], back]))
    near = map_chunks(_near_scenery, chunk, colours[:-1], saliency[:-1], ahead, forward.flow, forward.trust)
    saliency = _with_count(saliency * (1 - torch.cat([near, near[-1:]])))

    # A limb that rests for a moment inherits from the frames in which it moves.
    return _mean(sum(along_flow(saliency, saliency, forward, backward, _REST_MEMORY), -saliency))


def _with_count(maps: Tensor) -> Tensor:
    return torch.cat([maps, torch.ones_like(maps[:, :1])], 1)


def _mean(sums: Tensor) -> Tensor:
    return sums[:, :-1] / sums[:, -1:]


@hot_on_gpu
def _saturate(ahead: Tensor, behind: Tensor) -> Tensor:
    significance = (ahead * behind).sqrt()
    smooth = box_blur(significance, 1)
    # Flow blurs across an outline, so the edge of a fast object lies at a share of its speed, not at the noise.
    level = _EDGE_SHARE * box_blur(max_blur(smooth, 4), 2)
    level = torch.maximum(level, _FAINTEST_SHARE * smooth.amax((2, 3), keepdim=True))
    odds = (significance / level.clamp(min=1)).square()
    return odds / (1 + odds)


@hot
def _near_scenery(colours: Tensor, saliency: Tensor, residual: Tensor, flow: Tensor, trust: Tensor) -> Tensor:
    return scenery(residual, flow, trust * textured(F.avg_pool2d(colours, 2)) * (1 - max_blur(saliency, 2)).square())
