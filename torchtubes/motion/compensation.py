"""Flow, parted into the camera's motion and what is left."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import camera_flow, fit_cameras, periphery, shows_camera, texture
from torchtubes.ops.images import box_blur, halve, length, opponent_colours, pixel_grid, warp
from torchtubes.ops.kernels import grid_sample
from torchtubes.runtime.hot import hot, hot_on_gpu, map_chunks

MOTION_STRIDE = 4
_MATCH_CELL = 8  # flow pixels that give the camera fit one match
_FAINT_TEXTURE = 0.01
_COLOUR_NOISE = 0.1
_ROUND_TRIP_SHARE = 0.1  # of the flow, by which it may miss its start, beyond one pixel
_CENTRE_WEIGHT = 0.03  # against 1 at the border
_FLOW_NOISE = 0.3  # pixels
_RESIDUAL_SPREADS = 2.5  # times the residual that a third of the picture stays under
_CAMERA_ERROR = 0.05  # of the camera's flow


class Motion(NamedTuple):
    """Motion in one direction of time, for each pair of frames. Maps are a quarter of the frames' size."""

    cameras: Tensor  # [T - 1, 3, 3]
    flow: Tensor  # [T - 1, 2, h, w], in frame pixels
    residual: Tensor  # [T - 1, 2, h, w]: the flow less the camera's
    trust: Tensor  # [T - 1, 1, h, w]: near 1 where the flow returns to its start and colours match
    noise: Tensor  # [T - 1, 1, 1, 1]: a residual of this size could be flow error or parallax


@hot_on_gpu
def half_size_colours(frames: Tensor) -> Tensor:
    return opponent_colours(halve(frames)).contiguous()


def textured(colours: Tensor) -> Tensor:
    """Near 1 where there is detail for flow to hold on to."""
    return 1 - _FAINT_TEXTURE / (box_blur(texture(colours), 1) + _FAINT_TEXTURE)


def measure_motion(
    colours: Tensor, forward: Tensor, backward: Tensor, generator: torch.Generator, chunk: int
) -> tuple[Motion, Motion]:
    """Returns the motion from each frame to the next, and from each next frame back."""
    return map_chunks(_measure, chunk, colours[:-1], colours[1:], forward, backward, generator=generator)


def _measure(
    earlier: Tensor, later: Tensor, forward: Tensor, backward: Tensor, generator: torch.Generator
) -> tuple[Motion, Motion]:
    flow = torch.cat([forward, backward])
    trust, weights = _judge_flow(torch.cat([earlier, later]), flow)
    cameras = fit_cameras(flow, weights, _MATCH_CELL, generator)
    ahead, behind = zip(*(part.chunk(2) for part in (cameras, *_compensate(flow, trust, cameras))), strict=True)
    return Motion(*ahead), Motion(*behind)


@hot
def _judge_flow(source: Tensor, flow: Tensor) -> tuple[Tensor, Tensor]:
    """The batch holds one direction, then the other. Returns each pixel's trust, and its say in the camera's motion."""
    target, reverse = source.roll(len(flow) // 2, 0), flow.roll(len(flow) // 2, 0)
    step = flow / FLOW_STRIDE
    x, y = (pixel_grid(flow) + step).split(1, 1)
    inside = (x >= 0) & (x <= flow.shape[3] - 1) & (y >= 0) & (y <= flow.shape[2] - 1)
    round_trip = length(flow + warp(reverse, step)).square()
    mismatch = warp(target, step) - source
    mismatch = (mismatch - mismatch.mean((2, 3), keepdim=True)).abs().sum(1, keepdim=True)
    returns = 1 / (1 + round_trip / (1 + (_ROUND_TRIP_SHARE * length(flow)).square()))
    trust = inside * returns / (1 + (mismatch / _COLOUR_NOISE).square())
    # Favouring the border keeps a large object in the middle from passing for the scene.
    weights = textured(source) / (1 + round_trip) * (_CENTRE_WEIGHT + periphery(flow) ** 4)
    return trust, weights * shows_camera(texture(source))[:, None, None, None]


@hot
def _compensate(flow: Tensor, trust: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    flow, trust = F.avg_pool2d(flow, 2), F.avg_pool2d(trust, 2)
    camera = camera_flow(cameras, flow, MOTION_STRIDE)
    sizes = length(flow - camera)[..., ::2, ::2].flatten(1).sort().values
    noise = _FLOW_NOISE + _RESIDUAL_SPREADS * sizes[:, sizes.shape[1] // 3, None, None, None]
    return flow, flow - camera, trust, noise + _CAMERA_ERROR * length(camera).mean((2, 3), keepdim=True)


def along_flow(ahead: Tensor, behind: Tensor, forward: Motion, backward: Motion, decay: float) -> tuple[Tensor, Tensor]:
    """Sums ``ahead`` over each pixel's future and ``behind`` over its past, fading by ``decay`` and by distrust."""
    values = torch.stack([ahead.flip(0), behind], 1)  # both directions advance in one loop
    steps = torch.stack([forward.flow.flip(0), backward.flow], 1) / MOTION_STRIDE
    gains = decay * torch.stack([forward.trust.flip(0), backward.trust], 1)
    size = torch.stack([torch.full((), float(side), device=steps.device) for side in steps.shape[:-3:-1]])
    grids = ((pixel_grid(steps) + steps).movedim(2, -1) + 0.5) * (2 / size) - 1
    sums = [values[0]]
    for value, grid, gain in zip(values[1:], grids, gains, strict=True):
        sums.append(value.addcmul(gain, grid_sample(sums[-1], grid, "border")))
    ahead, behind = torch.stack(sums, 1)
    return ahead.flip(0), behind
