"""Variational refinement of a flow field."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.images import gradients, length, median_blur, pixel_grid, warp
from torchtubes.runtime.hot import hot

_SMOOTHNESS = 2.0
_EDGE = 0.05  # a step in colour across which flow is nearly free to change
_REWEIGHTINGS, _SWEEPS = 2, 6


def smooth_flow(source: Tensor, target: Tensor, guide: Tensor, flow: Tensor) -> Tensor:
    """Lowers an L1 matching cost plus the flow's total variation, which is cheap along the edges of ``guide``."""
    data, stiffness = _linearise(source, target, guide, flow)
    for _ in range(_REWEIGHTINGS):
        flow = _relax(data, stiffness, flow)
    return median_blur(flow)


@hot
def _linearise(source: Tensor, target: Tensor, guide: Tensor, flow: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The matching cost as a quadratic in (u, v, 1), in squared pixels, and the ties between neighbours."""
    moved = warp(target, flow)
    dx, dy = gradients((source + moved) / 2)
    offset = moved - source - dx * flow[:, :1] - dy * flow[:, 1:]
    pairs = ((dx, dx), (dx, dy), (dy, dy), (dx, offset), (dy, offset), (offset, offset))
    data = torch.stack([(a * b).sum(1) for a, b in pairs], 1)
    x, y = (pixel_grid(flow) + flow).split(1, 1)
    inside = (x >= 0) & (x <= flow.shape[3] - 1) & (y >= 0) & (y <= flow.shape[2] - 1)
    across, down = (_SMOOTHNESS * (0.05 + (-length(guide.diff(dim=dim)) / _EDGE).exp()) for dim in (3, 2))
    return data * (inside / (data[:, :1] + data[:, 2:3] + 0.03**2)), (across, down)


@hot
def _relax(data: Tensor, stiffness: tuple[Tensor, Tensor], flow: Tensor) -> Tensor:
    """Replaces both L1 terms by weighted squares at ``flow``, then runs Jacobi sweeps."""
    xx, xy, yy, xc, yc, cc = data.split(1, 1)
    u, v = flow.split(1, 1)
    error = u * (xx * u + 2 * (xy * v + xc)) + v * (yy * v + 2 * yc) + cc
    xx, xy, yy, xc, yc = (data[:, :5] * (error.clamp(min=0) + 0.01).rsqrt()).split(1, 1)
    across, down = (
        tie * (flow.diff(dim=dim).square().sum(1, keepdim=True) + 0.05**2).rsqrt()
        for tie, dim in zip(stiffness, (3, 2), strict=True)
    )
    across, down = F.pad(across, (1, 1)), F.pad(down, (0, 0, 1, 1))
    left, right, up, below = across[..., :-1], across[..., 1:], down[..., :-1, :], down[..., 1:, :]
    ties = left + right + up + below
    determinant = (xx + ties) * (yy + ties) - xy * xy
    own, other = torch.cat([yy + ties, xx + ties], 1) / determinant, -xy / determinant
    constant = -torch.cat([xc, yc], 1)
    for _ in range(_SWEEPS):
        padded = F.pad(flow, (1, 1, 1, 1))
        pull = constant.addcmul(left, padded[..., 1:-1, :-2]).addcmul_(right, padded[..., 1:-1, 2:])
        pull.addcmul_(up, padded[..., :-2, 1:-1]).addcmul_(below, padded[..., 2:, 1:-1])
        flow = (own * pull).addcmul_(other, pull.flip(1))
    return flow
