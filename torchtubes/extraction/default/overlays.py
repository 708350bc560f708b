"""Logos, captions and scoreboards. They move against the scene, but are fixed in the picture.

An object that the camera follows is also still in the picture, but it is near the centre, and never this still.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion.camera import periphery, project
from torchtubes.motion.compensation import Motion
from torchtubes.ops.boxes import centres
from torchtubes.ops.images import box_blur, gradients, length, max_blur
from torchtubes.ops.linking import masked_mean

_OFF_CENTRE = 0.5  # of the way from the centre to the border
_LASTING = 0.85  # of an edge's strength, left in the mean of all frames
_MIN_EDGE = 0.02
_WANDER_SHARE, _MAX_WANDER = 0.05, 4  # of the scene's travel, and in pixels
_MIN_TRAVEL = 16  # pixels that the scene must move before stillness means anything
_TEXT_REACH, _TEXT_MARGIN = 8, 0.15  # half the height of a line, in pixels; a share of the picture's height


def overlay_pixels(colours: Tensor, forward: Motion) -> Tensor:
    """Where edges stay sharp in the mean of all frames although the scene moves across them: Tensor[1, 1, H/4, W/4].

    Masking these keeps an overlay from merging with the objects that pass it.
    """
    grey, scene = F.avg_pool2d(colours[:-1, :1], 2), forward.flow - forward.residual

    def swept(images: Tensor) -> Tensor:
        dx, dy = gradients(images)
        return box_blur((dx * scene[:, :1] + dy * scene[:, 1:]).abs().mean(0, keepdim=True), 1)

    lasting = swept(grey.mean(0, keepdim=True))
    halves = torch.stack([half.sum(0) for half in scene.tensor_split(2)])  # a pan may go there and back
    fixed = (lasting > _LASTING * swept(grey)) & (lasting > _MIN_EDGE * length(scene).mean(0))
    fixed &= (length(halves).sum(0) > _MIN_TRAVEL) & (periphery(grey) > _OFF_CENTRE)
    return max_blur((box_blur(fixed.float(), 1) > 0.5).float(), 3)


def without_text_lines(mask: Tensor) -> Tensor:
    """Clears the parts of ``mask`` (Tensor[1, 1, H, W]) that are as low as a clock, and near the top or bottom."""
    cleared = max_blur(-max_blur(-mask, _TEXT_REACH, 0), _TEXT_REACH, 0)
    middle = slice(round(_TEXT_MARGIN * mask.shape[2]), round((1 - _TEXT_MARGIN) * mask.shape[2]))
    cleared[:, :, middle] = mask[:, :, middle]
    return cleared


def is_overlay(boxes: Tensor, known: Tensor, cameras: Tensor, height: int, width: int) -> Tensor:
    """Whether each track (Tensor[K]) is an overlay that is too faint, or changes too much, for ``overlay_pixels``."""
    middle = centres(boxes).mT  # [K, 2, T]
    place = masked_mean(middle, known[:, None])
    wander = masked_mean((middle - place[..., None]).norm(dim=1), known)
    scene = (project(cameras, place.T) - place.T).norm(dim=1).T  # [K, T - 1]
    travel = (scene * known[:, 1:]).sum(1)
    outward = torch.maximum((2 * place[:, 0] / width - 1).abs(), (2 * place[:, 1] / height - 1).abs())
    return (outward > _OFF_CENTRE) & (wander < (_WANDER_SHARE * travel).clamp(max=_MAX_WANDER))
