"""Square crops that follow an object, so that a small one fills as much of the picture as a large one."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.annotations.painting import Rectangle
from torchtubes.masks.mask import Mask, slices, window_of
from torchtubes.motion.compensation import Motion, half_size_colours, measure_motion
from torchtubes.motion.inverse_search import InverseSearchFlow

_MARGIN = 12  # pixels, beyond the share that grows with the box
_PAIRS_AT_ONCE = 8


class Crop(NamedTuple):
    pixels: Tensor  # uint8 [3, S, S]
    box: Tensor  # [4]: the object's, in those pixels
    view: Rectangle  # the part of the frame that it shows
    window: Rectangle  # the object's box in the frame

    @classmethod
    def of(cls, frame: Tensor, window: Rectangle, growth: float, side: int) -> Self:
        """The square round ``window`` that is ``growth`` times as long, as far as it lies in the frame."""
        left, top, right, bottom = window
        x, y, reach = (left + right) / 2, (top + bottom) / 2, (growth * longer_side(window) + _MARGIN) / 2
        height, width = frame.shape[1:]
        view = window_of([max(x - reach, 0), max(y - reach, 0), min(x + reach, width), min(y + reach, height)])
        rows, columns = slices(view)
        pixels = F.interpolate(frame[None, :, rows, columns].float(), (side, side), mode="bilinear", antialias=True)[0]
        corner, far_corner = pixels.new_tensor(view).view(2, 2)
        box = (pixels.new_tensor(window).view(2, 2) - corner) * side / (far_corner - corner)
        return cls(pixels.round().byte(), box.flatten(), view, window)

    def mask(self, logits: Tensor) -> Mask:
        """Where ``logits`` (Tensor[h, w], over the crop) are positive inside the box; if nowhere, the whole box."""
        left, top, right, bottom = self.view
        logits = F.interpolate(logits[None, None], (bottom - top, right - left), mode="bilinear")[0, 0]
        pixels = (logits[slices(self.window, self.view)] > 0).cpu().numpy()
        return Mask.of(self.window, pixels if pixels.any() else ~pixels)


def longer_side(window: Rectangle) -> int:
    return max(window[2] - window[0], window[3] - window[1])


def crop_motion(crops: Sequence[Crop]) -> tuple[Motion, Motion]:
    """From each of two or more crops to the next, and back."""
    pixels = torch.stack([crop.pixels for crop in crops])
    starts = range(0, len(crops) - 1, _PAIRS_AT_ONCE)
    flows = [InverseSearchFlow()(pixels[start : start + _PAIRS_AT_ONCE + 1]) for start in starts]
    forward, backward = map(torch.cat, zip(*flows, strict=True))
    generator = torch.Generator(pixels.device).manual_seed(0)
    return measure_motion(half_size_colours(pixels), forward, backward, generator, _PAIRS_AT_ONCE)
