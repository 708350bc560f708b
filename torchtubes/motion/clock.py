"""Recognising the ticks of a recorder's clock."""

import math

import torch
from torch import Tensor

from torchtubes.ops.images import max_blur

_SLACK_SECONDS = 0.15
_MIN_REVERSALS = 4  # strokes come and go, where a passing object changes a place and changes it back once
_MARGIN = 0.25  # of the picture's height, at the top and at the bottom
_MAX_TEXT = 0.15  # of the picture's rows
_DIGIT_REACH = 0.03  # of the picture's height


class Clock:
    """Digits jump once a second, on a line near the top or bottom, and hold still in between.

    Only those jumps are excused, not their place, so whatever else happens there still counts.
    """

    def __init__(self, like: Tensor) -> None:
        self._signs, self._reversals = torch.zeros_like(like), torch.zeros_like(like)  # of each cell's jumps
        self._digits = torch.zeros_like(like, dtype=torch.bool)
        self._jumped_at = self._ticked_at = -math.inf

    def tick(self, jumps: Tensor, seconds: float) -> Tensor | None:
        """The cells that the clock redrew, or None if this is no tick.

        Args:
            jumps (Tensor[1, 1, h, w]): 1 where a cell became brighter and -1 darker, in a frame after a still one.
        """
        height, jumped = jumps.shape[2], jumps != 0
        if jumped.any(3).sum() > _MAX_TEXT * height:
            return None
        on_beat = abs(seconds - self._jumped_at - 1) < _SLACK_SECONDS
        self._reversals = (self._reversals + (jumps * self._signs < 0)) * on_beat
        self._signs, self._jumped_at = jumps.where(jumped, self._signs), seconds
        self._digits |= self._reversals >= _MIN_REVERSALS
        self._digits[:, :, round(_MARGIN * height) : round((1 - _MARGIN) * height)] = False

        reach = math.ceil(_DIGIT_REACH * height)
        near = max_blur(jumped.byte(), reach).bool()
        if not (near & self._digits).any():
            return None
        waited, self._ticked_at = abs(seconds - self._ticked_at), seconds
        if waited < 1 - 2 * _SLACK_SECONDS:
            return None
        # The minutes and the date change at the same moment as the seconds, and on their line.
        return near & max_blur(self._digits.any(3, keepdim=True).byte(), reach, 0).bool()
