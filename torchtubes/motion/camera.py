"""Camera motion: a robust homography for every pair of frames at once."""

import torch
import torch.nn.functional as F
from kornia.feature import gftt_response
from kornia.geometry import find_homography_dlt
from torch import Tensor

from torchtubes.motion import FLOW_STRIDE
from torchtubes.ops.boxes import take
from torchtubes.ops.images import box_blur, gradients, pixel_grid
from torchtubes.runtime.hot import hot_on_gpu

_HYPOTHESES = 96
_INLIER_PIXELS = 1.0
_MIN_MATCHES, _MIN_INLIERS = 50, 25


def project(homographies: Tensor, points: Tensor) -> Tensor:
    """Applies ``homographies`` (Tensor[..., 3, 3]) to ``points`` (Tensor[..., 2, N]).

    This is not a matrix product, which a caller's TF32 setting would round to a third of a pixel.
    """
    x, y = points[..., :1, :], points[..., 1:, :]
    moved = homographies[..., 0:1] * x + homographies[..., 1:2] * y + homographies[..., 2:]
    return moved[..., :2, :] / moved[..., 2:, :].clamp(min=1e-3)


def camera_flow(homographies: Tensor, like: Tensor, stride: int) -> Tensor:
    """The flow of ``homographies`` (Tensor[B, 3, 3]), in frame pixels, on a map ``stride`` times smaller."""
    points = (pixel_grid(like) * stride + (stride - 1) / 2).flatten(1)
    return (project(homographies, points) - points).unflatten(2, like.shape[-2:])


def texture(images: Tensor) -> Tensor:
    """The gradient of the first channel (brightness in 0..1), as Tensor[B, 1, H, W]."""
    dx, dy = gradients(images[:, :1])
    return dx.abs() + dy.abs()


def periphery(like: Tensor) -> Tensor:
    """0 at the centre of ``like`` and 1 along its border, as Tensor[H, W]."""
    x, y = pixel_grid(like) + 0.5
    return torch.maximum((2 * x / like.shape[-1] - 1).abs(), (2 * y / like.shape[-2] - 1).abs())


def shows_camera(detail: Tensor) -> Tensor:
    """Whether each ``texture`` map has detail near its border. Without any, the camera is taken to be still.

    Otherwise an object on a plain backdrop, being all that there is to match, would pass for the scene.
    """
    ring = periphery(detail) > 0.75
    return ((box_blur(detail, 1) > 0.004) & ring).sum((1, 2, 3)) > 0.15 * ring.sum()


def corner_strength(grey: Tensor) -> Tensor:
    """The structure tensor's smaller eigenvalue (Tensor[B, 1, H, W]), relative to each image's largest."""
    response = gftt_response(grey)
    return response / response.amax((2, 3), keepdim=True).clamp(min=1e-9)


def flow_matches(flow: Tensor, quality: Tensor, stride: int, cell: int) -> tuple[Tensor, Tensor, Tensor]:
    """One match per ``cell``×``cell`` block of ``flow``, at the pixel of highest ``quality`` (Tensor[B, 1, h, w]).

    Returns:
        Sources and targets (Tensor[B, N, 2]) in frame pixels, and their quality (Tensor[B, N]).
    """
    best, where = F.max_pool2d(quality, cell, return_indices=True)
    where = where.flatten(1)
    sources = (pixel_grid(flow) * stride + (stride - 1) / 2).flatten(1).T[where]
    return sources, sources + take(flow.flatten(2).mT, where), best.flatten(1)


def fit_cameras(
    flow: Tensor, quality: Tensor, cell: int, generator: torch.Generator, threshold: float | None = None, zoom: int = 1
) -> Tensor:
    """The camera's homography (Tensor[B, 3, 3], in frame pixels) for each ``flow``; the identity where none fits.

    Args:
        quality (Tensor[B, 1, h, w]): picks one match in each ``cell``×``cell`` block, and is its say in the fit.
        threshold: if given, all matches of more quality have an equal say instead, and the others none.
        zoom: a match must fit to within a pixel divided by this.
    """
    sources, targets, say = flow_matches(flow, quality, FLOW_STRIDE, cell)
    say = say if threshold is None else (say > threshold).float()
    cameras, _ = fit_homographies(zoom * sources, zoom * targets, say, generator)
    scale = F.pad(cameras.new_full((2,), 1 / zoom), (0, 1), value=1.0)
    return cameras * scale[:, None] / scale


def fit_homographies(
    source: Tensor, target: Tensor, weights: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """RANSAC for a batch of frame pairs. A pair's result does not depend on the others.

    Args:
        source (Tensor[B, N, 2]), target (Tensor[B, N, 2]): finite, matched points.
        weights (Tensor[B, N]): each match's say; zero for padding.

    Returns:
        Homographies (Tensor[B, 3, 3]), the identity where too few matches agree, and validity (Tensor[B]).
    """
    fresh = torch.Generator().manual_seed(generator.initial_seed())
    draws = torch.rand(_HYPOTHESES, 4, generator=fresh, device="cpu", dtype=torch.float32)
    hypotheses = _hypotheses(source, target, weights, draws.to(source.device, non_blocking=True))
    best = _most_supported(hypotheses, source, target, weights)
    for _ in range(2):
        refitted = find_homography_dlt(source.double(), target.double(), _support(best, source, target, weights))
        best = _most_supported(torch.stack([refitted.float(), best], 1), source, target, weights)
    inliers = (_squared_errors(best, source, target) < _INLIER_PIXELS**2) & (weights > 0)
    valid = ((weights > 0).sum(1) > _MIN_MATCHES) & (inliers.sum(1) > _MIN_INLIERS)
    return torch.where(valid[:, None, None], best, torch.eye(3, device=source.device)), valid


@hot_on_gpu
def _hypotheses(source: Tensor, target: Tensor, weights: Tensor, draws: Tensor) -> Tensor:
    """An affine map through three drawn matches, or a shift through one, as Tensor[B, hypotheses, 3, 3].

    Between consecutive frames these are near enough for refitting to finish the job, and they are free of
    outliers far more often than four-point samples.
    """
    shares = (weights * 1024).ceil().long().cumsum(1)
    picks = torch.searchsorted(shares, (draws[:, :3].flatten() * shares[:, -1:]).long(), right=True)
    picks = picks.clamp(max=weights.shape[1] - 1)
    p, q = (take(points, picks).unflatten(1, (-1, 3)) for points in (source, target))
    u, v = (p[:, :, 1:] - p[:, :, :1]).unbind(2)
    du, dv = (q[:, :, 1:] - q[:, :, :1]).unbind(2)
    determinant = u[..., :1] * v[..., 1:] - u[..., 1:] * v[..., :1]
    linear = torch.stack([du * v[..., 1:] - dv * u[..., 1:], dv * u[..., :1] - du * v[..., :1]], -1)
    shift_only = (determinant.abs() < 1) | (draws[:, 3:] < 0.2)
    linear = torch.where(shift_only[..., None], torch.eye(2, device=p.device), linear / determinant[..., None])
    top = torch.cat([linear, (q[:, :, 0] - (linear * p[:, :, :1]).sum(-1))[..., None]], -1)
    return torch.cat([top, torch.eye(3, device=p.device)[2:].expand(*top.shape[:2], 1, 3)], 2)


def _squared_errors(homographies: Tensor, source: Tensor, target: Tensor) -> Tensor:
    errors = project(homographies, source.mT.contiguous()) - target.mT.contiguous()
    return errors.square().sum(-2).nan_to_num(torch.inf)


def _support(homographies: Tensor, source: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Weights that fall smoothly from 1 at no error to a quarter at the inlier distance (Geman–McClure)."""
    return weights / (1 + _squared_errors(homographies, source, target) / _INLIER_PIXELS**2).square()


@hot_on_gpu
def _most_supported(hypotheses: Tensor, source: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    errors = _squared_errors(hypotheses, source[:, None], target[:, None])
    scores = (weights[:, None] / (1 + errors / _INLIER_PIXELS**2)).sum(2)
    return take(hypotheses, scores.argmax(1, keepdim=True))[:, 0]


def camera_poses(cameras: Tensor) -> Tensor:
    """Chains each pair's homography (Tensor[T - 1, 3, 3]) into maps from the first frame: float64 Tensor[T, 3, 3]."""
    poses = torch.cat([torch.eye(3, device=cameras.device)[None], cameras]).double()
    for power in range((len(poses) - 1).bit_length()):
        poses = torch.cat([poses[: 2**power], poses[2**power :] @ poses[: -(2**power)]])
    return poses
