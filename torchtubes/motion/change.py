"""What changes from one frame to the next: whether the shot does, and how far anything moves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.motion.shake import best_shifts
from torchtubes.ops.images import box_blur, gradients, halve, length, warp
from torchtubes.runtime.hot import hot_on_gpu

_STAYS, _CARRIED = 0.5, 0.7  # correlations of like detail: in place, and along the flow
_MAX_DETAIL = 4.0  # grey levels; a few strong edges must not outvote the picture
_MIN_CARRIED = 0.03  # of the detail that does not stay, within a shot
_PANNED = 0.15  # of that detail: if one shift of the whole picture carries this much, flow need not be asked
_THUMBNAIL = 18, 24  # cells, each wider than the blur of a jolted camera
_JOLTED = 0.5  # as _PANNED, of a thumbnail's detail, which matches by chance more often
_CHANGE_NOISE, _SLOPE_NOISE = 2.0, 2.5  # grey levels


def find_cuts(frames: Tensor) -> Tensor:
    """Whether each pair of ``frames`` (uint8 Tensor[T, 3, H, W]) belongs to two shots, as Tensor[T - 1].

    Across a cut, flow carries next to none of the detail, there and back, to like detail. Detail that stays in
    place is counted apart, because bars, logos and captions outlast a cut. Motion blur wipes out detail too, but
    leaves a thumbnail as it was, only shifted.
    """
    grey, detail, leaving, changed = _compare_in_place(frames)
    if not changed.any():  # a fixed camera needs no flow at all
        return changed
    changed = changed & ~_is_panned(detail, leaving, _PANNED)
    if not changed.any():  # nor does most footage from a travelling one
        return changed
    forward, backward = InverseSearchFlow()(halve(frames))
    jolted = _is_panned(*_detail(F.adaptive_avg_pool2d(grey, _THUMBNAIL))[:2], _JOLTED)
    return changed & ~jolted & _is_lost(detail, leaving, forward / 2, backward / 2)


@hot_on_gpu
def _compare_in_place(frames: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The frames in grey at a quarter of their size, and the ``_detail`` of those."""
    grey = halve(halve(frames).mean(1, keepdim=True))
    return grey, *_detail(grey)


def _detail(grey: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each frame's detail, the weight of what does not stay in place, and whether that is most."""
    detail = grey - box_blur(grey, 2)
    weight = box_blur(detail[:-1].abs(), 2).clamp(max=_MAX_DETAIL)
    leaving = weight * (_correlation(detail[:-1], detail[1:], 2) <= _STAYS)
    return detail, leaving, leaving.sum((1, 2, 3)) > weight.sum((1, 2, 3)) / 2


def _is_panned(detail: Tensor, leaving: Tensor, share: float) -> Tensor:
    shifts = best_shifts(detail[1:], detail[:-1] * (leaving > 0))
    return _carried_by(shifts, detail, leaving) > share * leaving.sum((1, 2, 3))


@hot_on_gpu
def _carried_by(shifts: Tensor, detail: Tensor, leaving: Tensor) -> Tensor:
    moved = warp(detail[1:], shifts[..., None, None].expand(-1, -1, *detail.shape[2:]))
    return (leaving * (_correlation(detail[:-1], moved, 3) > _CARRIED)).sum((1, 2, 3))


@hot_on_gpu
def _is_lost(detail: Tensor, leaving: Tensor, forward: Tensor, backward: Tensor) -> Tensor:
    returns = length(forward + warp(backward, forward)) < 0.5 + 0.1 * length(forward)
    # Flow can match small patches of unrelated pictures, but not wide ones once it is smoothed.
    carried = returns & (_correlation(detail[:-1], warp(detail[1:], box_blur(forward, 2)), 4) > _CARRIED)
    return (leaving * carried).sum((1, 2, 3)) < _MIN_CARRIED * leaving.sum((1, 2, 3))


def _correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Over small windows. It ignores gain, so a flash or a fade is no cut."""
    energy = box_blur(first**2, radius) * box_blur(second**2, radius)
    return box_blur(first * second, radius) / (energy + 1e-4).sqrt()


@hot_on_gpu
def largest_shift(frames: Tensor) -> Tensor:
    """About how many pixels the fastest thing moves between each pair of frames, as Tensor[T - 1].

    It is the change over the slope, so it levels off at a few pixels, which is enough to tell still from moving.
    """
    colours = halve(frames)
    change = box_blur(colours.diff(dim=0).abs().amax(1, keepdim=True), 1)
    dx, dy = gradients((colours[:-1] + colours[1:]) / 2)
    slope = box_blur(torch.maximum(dx.abs(), dy.abs()).amax(1, keepdim=True), 1)
    return 2 * ((change - _CHANGE_NOISE).clamp(min=0) / (slope + _SLOPE_NOISE)).amax((1, 2, 3))
