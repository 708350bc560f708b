"""A cheap test of whether a frame shows anything new. It is more easily tripped than background subtraction is."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from torchtubes.motion.background import least_difference
from torchtubes.motion.clock import Clock
from torchtubes.ops.images import colour_axes, max_blur
from torchtubes.runtime.hot import hot_on_gpu, map_chunks

_NOISE_FACTOR = 2.0  # times the picture's mean difference, which is then its noise
CODEC_NOISE = 0.006  # a codec moves the odd block by this much, even where the mean difference is nil
SPECK_SHARE = 0.5  # of a cell that the smallest object of a fine frame fills, and so of its contrast that shows
_FLAT = 0.008  # two grey levels: a row or column that varies less is part of a bar
_MAX_FLICKER = 2.0  # times a cell's tolerance. What is stronger may be an object that shakes
_FLICKER_REACH = 4  # cells
_FLICKER_MEMORY = 0.98  # the share that is left after a block


class ChangeTest:
    """Takes one video's frames in order, a block at a time. Noise, exposure, flicker and a clock are no change.

    Frames are compared with a reference that is renewed only after a change, so the slowest motion shows in the end.
    """

    _reference: Tensor
    _tolerance: Tensor

    def __init__(self, first: Tensor, min_contrast: float, chunk: int) -> None:
        self._min_contrast, self._chunk = min_contrast, chunk
        self.rewind(first)
        self._blips, self._flicker = torch.zeros_like(self._tolerance), torch.zeros_like(self._tolerance)
        self._clock = Clock(self._tolerance)

    def rewind(self, first: Tensor) -> None:
        """Starts again at the frame ``first``, with what it has learnt of the clock and the flicker."""
        self._renew(cell_means(first[None]))
        self._brightness: Tensor = self._reference.mean(1, keepdim=True)  # of the last frame
        self._jumped = False

    def __call__(self, frames: Tensor, seconds: Sequence[float]) -> list[bool]:
        """Whether each of ``frames`` (uint8 Tensor[B, 3, H, W]) shows a change."""
        cells = map_chunks(cell_means, self._chunk, frames)
        brightness = cells.mean(1, keepdim=True)
        steps, self._brightness = brightness.diff(dim=0, prepend=self._brightness), brightness[-1:]
        tolerance = self._tolerance + self._flicker
        ticks = self._ticks(steps, tolerance + CODEC_NOISE, seconds)

        changes = []
        for start, stop in pairwise(sorted({0, *ticks, len(cells)})):
            if start in ticks:
                redrawn = cells[start, None] / exposure(cells[start, None], self._reference).clamp(min=_FLAT)
                self._reference = redrawn.where(ticks[start], self._reference)
            compare = partial(_differs, reference=self._reference, tolerance=tolerance)
            changes.append(map_chunks(compare, self._chunk, cells[start:stop]))
        changed: list[bool] = torch.cat(changes).tolist()

        if len(steps) > 1:
            self._learn_flicker(steps)
        if any(changed):
            self._renew(cells[-1:])
        return changed

    def _renew(self, cells: Tensor) -> None:
        self._reference, self._tolerance = cells, cell_tolerance(cells, self._min_contrast)

    def _ticks(self, steps: Tensor, tolerance: Tensor, seconds: Sequence[float]) -> dict[int, Tensor]:
        """What the clock redrew, for each frame in which it did."""
        jumped = [self._jumped, *(steps.abs().sub_(tolerance).amax((1, 2, 3)) > 0).tolist()]
        self._jumped = jumped[-1]
        ticks = {}
        for row, (before, now) in enumerate(pairwise(jumped)):
            if now and not before:
                jumps = steps[row].sign() * (steps[row].abs() > tolerance)
                if (redrawn := self._clock.tick(jumps, seconds[row])) is not None:
                    ticks[row] = redrawn
        return ticks

    def _learn_flicker(self, steps: Tensor) -> None:
        """A blip is a change that the next frame undoes. A place with faint ones in two blocks running flickers."""
        rises, falls = torch.maximum(steps[:-1], steps[1:]), torch.minimum(steps[:-1], steps[1:]).neg_()
        blips = max_blur(torch.minimum(rises, falls).amax(0, keepdim=True), _FLICKER_REACH)
        blips = blips * (blips < (1 + _MAX_FLICKER) * self._tolerance)
        earned = 2 * torch.minimum(blips, self._blips) - self._tolerance  # enough for twice the blip
        self._flicker = torch.maximum(_FLICKER_MEMORY * self._flicker, earned).minimum(_MAX_FLICKER * self._tolerance)
        self._blips = blips


@hot_on_gpu
def cell_means(frames: Tensor) -> Tensor:
    """Means of 4×4 pixels of uint8 ``frames``, in 0..1. They overlap, so that a speck lies whole in one of them."""
    sums = frames.short()  # half the memory traffic of floats
    sums = sums[:, :, :-1:2] + sums[:, :, 1::2]
    sums = sums[:, :, 1:] + sums[:, :, :-1]
    sums = sums[..., 1:] + sums[..., :-1]
    return (sums[..., 2:] + sums[..., :-2])[..., ::2].float().div_(16 * 255)


@hot_on_gpu
def cell_tolerance(cells: Tensor, min_contrast: float) -> Tensor:
    """By how much each of a scene's ``cells`` (Tensor[1, 3, h, w]) must change, besides noise, to show an object."""
    brightness = cells.mean(1, keepdim=True)
    # Black bars would pass for contrast, and hide the faint objects of a grey scene.
    rows, columns = (brightness.amax(dim, keepdim=True) - brightness.amin(dim, keepdim=True) > _FLAT for dim in (3, 2))
    picture = brightness.masked_fill(~(rows & columns), torch.nan)
    contrast = (picture - picture.nanmean()).square().nanmean().nan_to_num().sqrt()
    return least_difference(brightness, min_contrast * contrast)


def exposure(cells: Tensor, reference: Tensor) -> Tensor:
    """The gain of each frame's colours over the reference's, as Tensor[B, 3, 1, 1]."""
    return cells.mean((2, 3), keepdim=True) / reference.mean((2, 3), keepdim=True).clamp(min=_FLAT)


def cell_change(cells: Tensor, reference: Tensor) -> Tensor:
    """How far each cell is from the reference at the same exposure, as Tensor[B, 1, h, w]."""
    difference = cells.addcmul(exposure(cells, reference), reference, value=-1)
    return colour_axes(difference).square_().sum(1, keepdim=True).sqrt_()


@hot_on_gpu
def _differs(cells: Tensor, reference: Tensor, tolerance: Tensor) -> Tensor:
    change = cell_change(cells, reference)
    noise = torch.minimum(change, tolerance).mean((2, 3), keepdim=True)
    return (change - tolerance).amax((1, 2, 3)) > _NOISE_FACTOR * noise.flatten() + CODEC_NOISE
