"""Where something moves against the camera."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.recipe import Recipe
from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import camera_flow, fit_homographies, flow_matches, periphery, shows_camera, texture
from torchtubes.ops.images import box_blur, geodesic_distance, length, max_blur, opponent_colours, pixel_grid, warp
from torchtubes.ops.kernels import grid_sample
from torchtubes.runtime.hot import hot, map_chunks
from torchtubes.streaming.window import Stages, Window

MOTION_STRIDE = 4


class Motion(NamedTuple):
    """Motion in one direction of time, for each pair of frames. Maps are a quarter of the frames' size."""

    cameras: Tensor  # [T - 1, 3, 3]
    flow: Tensor  # [T - 1, 2, h, w], in frame pixels
    residual: Tensor  # [T - 1, 2, h, w]: the flow less the camera's
    trust: Tensor  # [T - 1, 1, h, w]: near 1 where the flow returns to its start and colours match
    noise: Tensor  # [T - 1, 1, 1, 1]: a residual of this size could be flow error or parallax


@hot
def half_size_colours(frames: Tensor) -> Tensor:
    return opponent_colours(F.avg_pool2d(frames.float(), FLOW_STRIDE)).contiguous()


def measure_motion(window: Window, colours: Tensor, stages: Stages) -> tuple[Motion, Motion]:
    """Returns the motion from each frame to the next, and from each next frame back."""

    def measure(earlier: Tensor, later: Tensor, forward: Tensor, backward: Tensor) -> tuple[Motion, Motion]:
        flow = torch.cat([forward, backward])
        trust, matches, identifiable = _match(torch.cat([earlier, later]), flow)
        cameras, _ = fit_homographies(*matches, stages.generator)
        cameras = torch.where(identifiable[:, None, None], cameras, torch.eye(3, device=flow.device))
        ahead, behind = zip(*(part.chunk(2) for part in (cameras, *_compensate(flow, trust, cameras))), strict=True)
        return Motion(*ahead), Motion(*behind)

    return map_chunks(measure, stages.chunk, colours[:-1], colours[1:], window.forward, window.backward)


@hot
def _match(source: Tensor, flow: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor], Tensor]:
    """The batch holds one direction, then the other. Returns trust, matches, and whether the camera shows."""
    target, reverse = source.roll(len(flow) // 2, 0), flow.roll(len(flow) // 2, 0)
    step = flow / FLOW_STRIDE
    x, y = (pixel_grid(flow) + step).split(1, 1)
    inside = (x >= 0) & (x <= flow.shape[3] - 1) & (y >= 0) & (y <= flow.shape[2] - 1)
    round_trip = length(flow + warp(reverse, step))
    mismatch = warp(target, step) - source
    mismatch = (mismatch - mismatch.mean((2, 3), keepdim=True)).abs().sum(1, keepdim=True)
    trust = inside / (1 + round_trip**2 / (1 + (0.1 * length(flow)) ** 2)) / (1 + (mismatch / 0.1) ** 2)
    # Favouring the border keeps a large object in the middle from passing for the scene.
    detail = texture(source)
    quality = (1 - 0.01 / (box_blur(detail, 1) + 0.01)) / (1 + round_trip**2) * (0.03 + periphery(flow) ** 4)
    return trust, flow_matches(flow, quality, FLOW_STRIDE, 8), shows_camera(detail)


@hot
def _compensate(flow: Tensor, trust: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    flow, trust = F.avg_pool2d(flow, 2), F.avg_pool2d(trust, 2)
    camera = camera_flow(cameras, flow, MOTION_STRIDE)
    sizes = length(flow - camera)[..., ::2, ::2].flatten(1).sort().values
    noise = 0.3 + 2.5 * sizes[:, sizes.shape[1] // 3, None, None, None]
    return flow, flow - camera, trust, noise + 0.05 * length(camera).mean((2, 3), keepdim=True)


def flow_cue(forward: Motion) -> Tensor:
    """Each frame's residual flow for selective search, scaled so that 1 is a clear motion: Tensor[T, 2, h, w]."""
    clear = torch.maximum(forward.noise, 0.3 * length(forward.residual).amax((2, 3), keepdim=True))
    cue = forward.residual / clear
    return torch.cat([cue, cue[-1:]])


def motion_saliency(forward: Motion, backward: Motion, chunk: int, recipe: Recipe) -> Tensor:
    """How surely each pixel moves on its own, in 0..1, as Tensor[T, 1, h, w]."""
    # Along a track, real motion adds up, while flow error, ripples and flutter cancel.
    decay = 0.6 * recipe.dense_tracks
    ahead = F.pad(forward.residual, (0, 0, 0, 0, 0, 0, 0, 1))
    behind = F.pad(backward.residual, (0, 0, 0, 0, 0, 0, 1, 0))
    weights = torch.ones_like(ahead[:, :1])
    weights[-1] = 0
    sums = along_flow(torch.cat([ahead, weights], 1), torch.cat([behind, weights.flip(0)], 1), forward, backward, decay)
    ahead, behind = (
        map_chunks(partial(_significance, boundaries=recipe.motion_boundaries), chunk, total, motion.noise)
        for total, motion in ((sums[0][:-1], forward), (sums[1][1:], backward))
    )
    # Background about to be covered takes the object's flow in one direction of time only.
    saliency = map_chunks(_saturate, chunk, torch.cat([ahead, behind[-1:]]), torch.cat([ahead[:1], behind]))

    # A limb that rests for a moment inherits from the frames in which it moves.
    weighted = F.pad(saliency, (0, 0, 0, 0, 0, 1), value=1.0)
    total = sum(along_flow(weighted, weighted, forward, backward, 0.85 * recipe.dense_tracks), -weighted)
    return total[:, :1] / total[:, 1:]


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


@hot
def _significance(sums: Tensor, noise: Tensor, boundaries: bool) -> Tensor:
    """The mean residual in units of noise, counting only what sharp changes in flow separate from the background."""
    residual = sums[:, :2] / sums[:, 2:] / noise
    size = length(residual)
    if not boundaries:
        return size
    # Parallax grows smoothly and mostly reaches the border, so it is cheap to walk into. An object is not.
    interior = F.pad(torch.ones_like(size[:1, :, 1:-1, 1:-1]), (1, 1, 1, 1), value=0.3)
    across, down = ((length(residual.diff(dim=dim)) - 0.03).clamp(min=0) for dim in (3, 2))
    return geodesic_distance(size * interior, across, down)


@hot
def _saturate(ahead: Tensor, behind: Tensor) -> Tensor:
    significance = (ahead * behind).sqrt()
    smooth = box_blur(significance, 1)
    # Flow blurs across an outline, so the edge of a fast object lies at a share of its speed, not at the noise.
    level = 0.3 * box_blur(max_blur(smooth, 4), 2)
    level = torch.maximum(level, 0.08 * smooth.amax((2, 3), keepdim=True))
    ratio = (significance / level.clamp(min=1)).square()
    return ratio / (1 + ratio)
