"""Whether a camera stays on one view, and how it shakes about it."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion.camera import camera_flow
from torchtubes.ops.images import box_blur, gradients, halve, pixel_grid, warp
from torchtubes.runtime.hot import hot_on_gpu

_STRIDE = 2  # of the detail map
_CELL = 8  # pixels of the detail map that are judged together
_NOISE = 0.004  # one grey level
_MAX_SHAKE = 0.08  # of the picture's longer side
_ROUNDS = 4
_TEXTURED = 0.3  # mean square of normalised detail
_AGREES = 0.7  # correlation
_MIN_SUPPORT = 0.2  # of the picture: what moves less of it is an object, not the camera


class Alignment(NamedTuple):
    poses: Tensor  # [B, 3, 3]: from the view to each frame, in frame pixels
    agreeing: Tensor  # [B]: the share of the picture whose detail then matches the view's
    differing: Tensor  # [B]: the share that has detail, and does not


@hot_on_gpu
def fine_detail(frames: Tensor) -> Tensor:
    """Texture at one contrast whatever the light, from RGB in 0..255, as Tensor[B, 1, H/2, W/2]."""
    grey = box_blur(halve(frames).mean(1, keepdim=True) / 255, 1)
    detail = grey - box_blur(grey, 3)
    return detail / (box_blur(detail.square(), 3) + _NOISE**2).sqrt()


def align(details: Tensor, view: Tensor) -> Alignment:
    """Fits an affine map from ``view`` (Tensor[1, 1, h, w]) to each of ``details``, all from ``fine_detail``."""
    return Alignment(*_refine(details, view, best_shifts(details, view)))


def best_shifts(details: Tensor, view: Tensor) -> Tensor:
    """The peak of each map's cross-correlation with ``view``, which is one map or as many, as Tensor[B, 2]."""
    size = details.shape[2:]
    reach = round(_MAX_SHAKE * max(size))
    reach = min(reach, min(size) // 2 - 1)
    correlation = torch.fft.irfft2(torch.fft.rfft2(details) * torch.fft.rfft2(view).conj(), size)
    near = correlation.roll((reach, reach), (2, 3))[:, 0, : 2 * reach + 1, : 2 * reach + 1]
    return (pixel_grid(near) - reach).flatten(1).T[near.flatten(1).argmax(1)]


@hot_on_gpu
def _refine(details: Tensor, view: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Robust Gauss–Newton steps. Each cell is one equation for a shift, and the cells share an affine map."""
    x, y = pixel_grid(view)
    half = max(view.shape[2:]) / 2
    basis = torch.stack([x / half - 1, y / half - 1, torch.ones_like(x)])  # [3, h, w]
    slopes = torch.cat(gradients(view), 1)  # [1, 2, h, w]
    cell_basis = _cells(basis[None])[0].double()  # [3, cells]; double is safe from a caller's TF32 setting
    tensors = _cells((slopes[0, :, None] * slopes[0]).flatten(0, 1)[None])[0].unflatten(0, (2, 2)).double()
    normals = torch.einsum("ijn,an,bn->niajb", tensors, cell_basis, cell_basis).flatten(1)
    damping = 0.01 * torch.eye(6, device=view.device)

    parameters = F.pad(shifts[..., None], (2, 0))  # [B, 2, 3]
    for _ in range(_ROUNDS):
        seen = warp(details, (parameters[..., None, None] * basis).sum(2))
        weights = _correlation(seen, view).clamp(min=0).square().double()  # [B, 1, cells]
        pull = (weights * _cells(slopes * (view - seen))) @ cell_basis.T
        step = torch.linalg.solve_ex((weights @ normals).view(-1, 6, 6) + damping, pull.flatten(1)).result
        parameters = parameters + step.view(-1, 2, 3).float()

    seen = warp(details, (parameters[..., None, None] * basis).sum(2))
    moved, unmoved = _correlation(seen, view), _correlation(details, view)
    gained = ((moved > _AGREES) & (1 - moved < 0.8 * (1 - unmoved))).float().mean(2, keepdim=True)
    shaken = gained > _MIN_SUPPORT
    agrees = torch.where(shaken, moved, unmoved) > _AGREES
    textured = _cells(torch.where(shaken[..., None], seen, details).square()) > _TEXTURED

    linear = parameters[..., :2] / half
    offset = _STRIDE * (parameters[..., 2] - parameters[..., :2].sum(2))
    poses = torch.eye(3, device=view.device) + F.pad(torch.cat([linear, offset[..., None]], 2), (0, 0, 0, 1)) * shaken
    return poses, (textured & agrees).float().mean((1, 2)), (textured & ~agrees).float().mean((1, 2))


def _cells(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, _CELL).flatten(2)


def _correlation(first: Tensor, second: Tensor) -> Tensor:
    return _cells(first * second) / (_cells(first.square()) * _cells(second.square()) + 1e-3).sqrt()


def resample(images: Tensor, homographies: Tensor) -> tuple[Tensor, Tensor]:
    """Reads ``images`` where ``homographies`` (Tensor[B, 3, 3]) point. Also returns where that is inside them."""
    flow = camera_flow(homographies, images, 1)
    x, y = (pixel_grid(images) + flow).split(1, 1)
    inside = (x > -1) & (x < images.shape[3]) & (y > -1) & (y < images.shape[2])
    return warp(images.expand(len(flow), -1, -1, -1), flow), inside
