"""Weight-free optical flow: a dense, coarse-to-fine inverse search."""

from contextlib import nullcontext
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchtubes.motion.camera import shows_camera, texture
from torchtubes.motion.variational import smooth_flow
from torchtubes.ops.images import box_blur, gradients, halve, median_blur, opponent_colours, pixel_grid, warp
from torchtubes.ops.kernels import pad_edges
from torchtubes.runtime.hot import eager_on_cpu, hot, hot_on_gpu

_WINDOW = 2  # radius of the patch around each pixel
_NOISE = 0.01  # differences in intensity below this say nothing about motion
_COARSEST_SIDE = 12
_WORTH_A_GRAPH = 4096  # pixels of a level, on a CPU
_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))


class InverseSearchFlow(nn.Module):
    """Flow between consecutive frames, both ways, at half the frames' resolution."""

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Maps uint8 Tensor[T, 3, H, W] to forward and backward Tensor[T - 1, 2, H/2, W/2], in frame pixels."""
        pyramid = [_half_size(frames)]
        while min(pyramid[-1].shape[-2:]) >= 2 * _COARSEST_SIDE:
            pyramid.append(F.avg_pool2d(pyramid[-1], 2, ceil_mode=True))
        flow = pyramid[-1].new_zeros(2 * len(frames) - 2, 2, *pyramid[-1].shape[-2:])
        flow = _refine(pyramid[-1], flow, reach=3)
        for images in reversed(pyramid[:-1]):
            flow = 2 * F.interpolate(flow, scale_factor=2.0, mode="bilinear")
            flow = flow[..., : images.shape[2], : images.shape[3]].contiguous()
            # An object too small for the level above may be far from its guess.
            flow = _refine(images, flow, reach=0 if images is pyramid[0] else 2)
        forward, backward = (2 * flow).chunk(2)
        return forward, backward


def sharpen_flow(frames: Tensor, flow: Tensor) -> Tensor:
    """Runs the finest level of the search on another method's flow: forward, then any backward, in frame pixels."""
    return 2 * _refine(_half_size(frames), flow / 2, reach=0)


def _refine(images: Tensor, flow: Tensor, reach: int) -> Tensor:
    with eager_on_cpu(images.device) if images[0, 0].numel() < _WORTH_A_GRAPH else nullcontext():
        # The finest level takes one direction at a time, which halves its memory and so suits a CPU's cache.
        rows = len(flow) if reach else len(images) - 1
        parts = zip(*(batch[: len(flow)].split(rows) for batch in (*_both_ways(images), flow)), strict=True)
        return torch.cat([_refine_pairs(*part, reach=reach) for part in parts])


def _refine_pairs(
    source_colours: Tensor, target_colours: Tensor, source: Tensor, target: Tensor, flow: Tensor, *, reach: int
) -> Tensor:
    if reach:
        flow = _search_shifts(source, target, flow, reach)
    for distance in (4, 2) if reach else (3,):
        flow = _adopt_neighbours(source, target, flow, distance)
    flow = _prefer_dominant(source_colours, target_colours, _descend(source, target, flow))
    return smooth_flow(source, target, source_colours, flow)


@hot_on_gpu
def _half_size(frames: Tensor) -> Tensor:
    return opponent_colours(halve(frames)).contiguous()


@hot_on_gpu
def _both_ways(images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sources and targets of both directions: as colours, and as detail, which survives changes in light."""

    def pairs(frames: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([frames[:-1], frames[1:]]), torch.cat([frames[1:], frames[:-1]])

    return *pairs(images - images.mean((2, 3), keepdim=True)), *pairs(images - 0.8 * box_blur(images, 3))


def _patch_cost(source: Tensor, moved: Tensor) -> Tensor:
    return box_blur((moved - source).abs_().sum(1, keepdim=True), _WINDOW)


def _choose(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """``torch.where`` for finite values, which is not vectorised on a CPU."""
    return otherwise.lerp(chosen, condition.float())


@hot
def _search_shifts(source: Tensor, target: Tensor, flow: Tensor, reach: int) -> Tensor:
    """Adds to each pixel's flow the whole-pixel shift, up to ``reach``, that matches its patch best."""
    side, (height, width) = 2 * reach + 1, source.shape[-2:]
    flow = box_blur(flow, 1)
    padded = pad_edges(warp(target, flow), reach)
    moved = padded.unfold(2, height, 1).unfold(3, width, 1)  # [B, C, side, side, H, W]
    # A copy of one channel at a time stays in the cache, and has its rows in one piece.
    channels = zip(moved.unbind(1), source[:, :, None, None].unbind(1), strict=True)
    errors = reduce(Tensor.add_, (there.contiguous().sub_(here).abs_() for there, here in channels))
    shifts = (pixel_grid(moved[0, 0, :, :, 0, 0]) - reach).view(2, side * side)
    distances = shifts.norm(dim=0)[:, None, None]
    costs = box_blur(errors.flatten(1, 2), _WINDOW).mul_(1 + 0.1 * distances).add_(0.1 * _NOISE * distances)
    return median_blur(flow + shifts[:, _cheapest(costs)].transpose(0, 1))


def _cheapest(costs: Tensor) -> Tensor:
    """``costs.argmin(1)``, which is not vectorised on a CPU. May overwrite ``costs`` (Tensor[B, N, H, W])."""
    if torch.compiler.is_compiling() or not costs.is_cpu:
        return costs.argmin(1)
    count = costs.shape[1]
    places = torch.arange(count, dtype=costs.dtype, device=costs.device)[:, None, None]
    return costs.sub_(costs.amin(1, keepdim=True)).sign_().mul_(count).add_(places).amin(1).long()


@hot
def _adopt_neighbours(source: Tensor, target: Tensor, flow: Tensor, distance: int) -> Tensor:
    """Lets each pixel take the flow of a neighbour ``distance`` away, which pulls motion edges onto object edges."""
    height, width = flow.shape[-2:]
    padded = pad_edges(flow, distance)
    lowest = _patch_cost(source, warp(target, flow)) - 0.1 * _NOISE
    for dx, dy in _DIRECTIONS:
        left, top = distance * (1 + dx), distance * (1 + dy)
        candidate = padded[..., top : top + height, left : left + width]
        cost = _patch_cost(source, warp(target, candidate))
        flow, lowest = _choose(cost < lowest, candidate, flow), torch.minimum(cost, lowest)
    return flow


@hot
def _descend(source: Tensor, target: Tensor, flow: Tensor) -> Tensor:
    """Inverse Gauss–Newton steps: each patch's normal matrix comes from the source alone, and is built once."""
    dx, dy = gradients(source)
    products = torch.stack([(dx * dx).sum(1), (dx * dy).sum(1), (dy * dy).sum(1)], 1)
    damping = (_NOISE / 2) ** 2
    xx, xy, yy = box_blur(products, _WINDOW).unbind(1)
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    for _ in range(2):
        error = warp(target, flow) - source
        u, v = flow.unbind(1)
        # Each pixel of a patch was warped by its own flow, so its equation is moved back to zero flow.
        pull_x = products[:, 0] * u + products[:, 1] * v - (dx * error).sum(1) + damping * u
        pull_y = products[:, 1] * u + products[:, 2] * v - (dy * error).sum(1) + damping * v
        bx, by = box_blur(torch.stack([pull_x, pull_y], 1), _WINDOW).unbind(1)
        step = torch.stack([yy * bx - xy * by, xx * by - xy * bx], 1) / determinant[:, None] - flow
        # A long step means that the patch straddles two motions, and their mean fits neither.
        flow = median_blur(flow + step / (1 + step.square().sum(1, keepdim=True)))
    return flow


@hot_on_gpu
def _prefer_dominant(source: Tensor, target: Tensor, flow: Tensor) -> Tensor:
    """Gives the scene's main motion to the pixels that it explains, so objects do not bleed into plain backgrounds."""
    detail = texture(source)
    dominant = _robust_affine(flow, detail.clamp(max=5 * _NOISE) + 1e-4) * shows_camera(detail)[:, None, None, None]
    costs = [box_blur((warp(target, guess) - source).abs_().sum(1, keepdim=True), 1) for guess in (dominant, flow)]
    return _choose(costs[0] < costs[1] + _NOISE / 2, dominant, flow)


def _robust_affine(flow: Tensor, weights: Tensor) -> Tensor:
    """The affine flow that fits most of ``flow``, by reweighted least squares on every other pixel."""
    x, y = pixel_grid(flow) / max(flow.shape[-2:])
    basis = torch.stack([torch.ones_like(x), x - x.mean(), y - y.mean()])
    terms, observed, weights = (part[..., ::2, ::2].flatten(-2) for part in (basis, flow, weights))
    fitted = (observed * weights).sum(2, keepdim=True) / weights.sum(2, keepdim=True)
    for scale in (2.0, 1.0, 0.5, 0.25, 0.25):  # in pixels; narrowing slowly avoids the nearest local optimum
        trust = weights / (1 + (observed - fitted).square().sum(1, keepdim=True) / scale**2)
        weighted = terms * trust / trust.sum(2, keepdim=True)
        normal = (weighted[:, :, None] * terms).sum(3) + 1e-5 * torch.eye(3, device=flow.device)
        adjugate = torch.linalg.cross(normal.roll(-1, 1), normal.roll(-2, 1))
        inverse = adjugate / (normal[:, :1] * adjugate[:, :1]).sum(2, keepdim=True)
        parameters = (inverse[:, None] * (observed[:, :, None] * weighted[:, None]).sum(3)[:, :, None]).sum(3)
        fitted = (parameters[..., None] * terms).sum(2)
    return (parameters[..., None, None] * basis).sum(2)
