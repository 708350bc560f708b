"""Tracks with gaps: their ends, their means, and filling them in."""

import torch
from torch import Tensor

from torchtubes.ops.boxes import take


def nearest_known(known: Tensor) -> tuple[Tensor, Tensor]:
    """The last known frame up to each frame (-1 for none) and the first from it on (T for none): Tensor[K, T] each."""
    frames = torch.arange(known.shape[1], device=known.device)
    after = torch.where(known, frames, len(frames)).flip(1).cummin(1).values.flip(1)
    return torch.where(known, frames, -1).cummax(1).values, after


def interpolate(values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Fills ``values`` (Tensor[K, T, C]) linearly between known frames and constantly beyond. Also returns the span."""
    length = known.shape[1]
    before, after = nearest_known(known)
    span = (before >= 0) & (after < length)
    before, after = torch.where(before < 0, after, before), torch.where(after == length, before, after)
    share = (torch.arange(length, device=known.device) - before) / (after - before).clamp(min=1)
    ends = (take(values, index.clamp(0, length - 1)) for index in (before, after))
    return torch.lerp(*ends, (share * span)[..., None]), span  # type: ignore[call-overload]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of ``values`` over the last dimension where ``mask`` holds; zero where it never does."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def first_and_last(known: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last true frame of each row of Tensor[K, T], as Tensor[K, 1] each."""
    return known.byte().argmax(1, keepdim=True), known.shape[1] - 1 - known.flip(1).byte().argmax(1, keepdim=True)


def between_ends(known: Tensor) -> Tensor:
    """The frames from each row's first true one to its last, as Tensor[K, T]."""
    return (known.cumsum(1) > 0) & (known.flip(1).cumsum(1).flip(1) > 0)
