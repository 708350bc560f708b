"""The foreground of a camera that stays on one view: what differs from the empty scene."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence, Reading
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.default.shadows import light_ratios, shade_bins, sharply_outlined, without_cast_shadows
from torchtubes.motion.background import Background, estimate_background, least_difference, relight
from torchtubes.motion.shake import Alignment, align, fine_detail, resample
from torchtubes.ops.images import box_blur, colour_axes, length, max_blur
from torchtubes.runtime.hot import hot, map_chunks

_SAMPLES = 32
_PLAIN_SHARE = 0.03  # of the picture, counted as agreeing: a plain backdrop is taken for a fixed camera
_MIN_AGREEMENT = 0.15  # of the detail, in a frame that shows the view
_MIN_IN_VIEW = 0.85  # of the frames
_MAX_DRIFT = 0.025  # of the picture's longer side
_SOLID_SHARE = 0.7  # of the strongest contrast nearby. What is much fainter is its halo
_HALO_PIXELS = 6
_HIDDEN_SPREAD = 0.06
# A body may match the scene from side to side, as a shirt does a wall, so the surer readings reach over tall gaps.
_READINGS = (
    Reading(0.4, 0, 0),
    Reading(0.6, 0, 0),
    Reading(0.8, 0, 0),
    Reading(0.5, 4, 2),
    Reading(0.7, 8, 2),
    Reading(0.88, 12, 2),
)


class View(NamedTuple):
    poses: Tensor  # [T, 3, 3]: from the view to each frame
    shown: Tensor  # [T]: whether the frame shows the view
    detail: Tensor  # [1, 1, H/2, W/2], from `fine_detail`
    shakes: bool  # if not, every pose is the identity, and nothing needs resampling


def find_view(frames: Tensor, chunk: int) -> View | None:
    """The one view that ``frames`` show, or None if the camera travels."""
    detail = fine_detail(frames[len(frames) // 2, None])

    def aligned(frames: Tensor) -> Alignment:
        return map_chunks(lambda part: align(fine_detail(part), detail), chunk, frames)

    trial = aligned(frames[_spread_out(len(frames), _SAMPLES // 2, frames.device)])
    quarter = (len(trial.poses) + 3) // 4
    drift = (trial.poses[:quarter] - trial.poses[-quarter:]).mean(0)[:2, 2].norm()
    if not (_shows_view(trial).float().mean() > _MIN_IN_VIEW) & (drift < _MAX_DRIFT * max(frames.shape[2:])):
        return None
    alignment = aligned(frames)
    shakes = bool((alignment.poses != torch.eye(3, device=frames.device)).any())
    return View(alignment.poses, _shows_view(alignment), detail, shakes)


def _shows_view(alignment: Alignment) -> Tensor:
    agreeing = alignment.agreeing + _PLAIN_SHARE
    return agreeing > _MIN_AGREEMENT * (agreeing + alignment.differing)


def _spread_out(length: int, count: int, device: torch.device) -> Tensor:
    return torch.linspace(0, length - 1, min(count, length), device=device).round().long()


def sample_rows(view: View, count: int) -> Tensor:
    """Up to ``count`` of the frames that show the view, spread evenly."""
    shown = view.shown.nonzero()[:, 0]
    return shown[_spread_out(len(shown), count, shown.device)]


def view_background(frames: Tensor, view: View, earlier: Tensor | None, chunk: int) -> Background:
    """The empty scene of ``view``. ``earlier`` is that of the window before, if it had one."""
    rows = sample_rows(view, _SAMPLES)
    samples = frames[rows].float().div_(255)
    if view.shakes:
        samples, inside = resample(samples, view.poses[rows])
        samples = torch.where(inside, samples, frames[len(frames) // 2] / 255)
    if earlier is not None:
        alignment = align(fine_detail(255 * earlier), view.detail)
        earlier = resample(earlier, alignment.poses)[0] if _shows_view(alignment) else None
    return estimate_background(samples, earlier, chunk)


def background_evidence(
    frames: Tensor, view: View, background: Background, chunk: int, settings: DefaultSettings
) -> Evidence:
    brightness = colour_axes(background.image)[:, :1]
    # Fog and heat cameras flatten objects and scene alike, so the least difference follows the scene's contrast.
    least = least_difference(brightness, settings.min_contrast * brightness.std())
    tolerance = settings.noise_spreads * background.spread + least
    model = torch.cat([background.image, background.response, tolerance], 1)
    to_view = torch.linalg.inv_ex(view.poses.double()).inverse.contiguous()
    compare = partial(_compare, model=model, shakes=view.shakes)
    probability, solidity, bins = map_chunks(compare, chunk, frames, to_view.float(), view.shown)
    probability = without_cast_shadows(probability, bins, settings.shadow_height, chunk)
    cameras = (view.poses[1:].double() @ to_view[:-1]).float()
    return Evidence("background", probability, solidity.mul_(probability), 1, _READINGS, cameras)


def never_seen(background: Background) -> Tensor:
    """1 where the scene never shows, so that its spread is that of the objects. Thin lines are edges that shake."""
    return max_blur(-max_blur(-(length(background.spread) > _HIDDEN_SPREAD).float(), 2), 2)


@hot
def _compare(
    frames: Tensor, to_view: Tensor, shown: Tensor, model: Tensor, shakes: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's probability, how solid it is beside its neighbours, and its bin of shade."""
    expected, inside = resample(model, to_view) if shakes else (model, True)
    background, response, tolerance = expected.chunk(3, 1)
    images, levels = relight(frames / 255, background)
    images = images - levels * response
    ratios = light_ratios(images, background)
    difference = colour_axes(images - background)
    outlined = F.interpolate(sharply_outlined(ratios), scale_factor=2.0, mode="bilinear")
    contrast = length(difference)
    solidity = (contrast / (_SOLID_SHARE * max_blur(contrast, _HALO_PIXELS)).clamp(min=1e-4)).clamp(max=1).square()
    odds = (length(difference / tolerance) * outlined).square()
    return box_blur(odds / (1 + odds) * (shown[:, None, None, None] & inside), 1), solidity, shade_bins(ratios)
