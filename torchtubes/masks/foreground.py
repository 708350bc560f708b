"""Masks with no trained network: extraction's foreground map, made anew in the crops, with the box as a hint."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchtubes.extraction.default.saliency import motion_saliency
from torchtubes.extraction.default.sharpening import sharpen
from torchtubes.masks.crops import Crop, crop_motion
from torchtubes.motion.camera import camera_poses
from torchtubes.motion.compensation import MOTION_STRIDE, half_size_colours
from torchtubes.ops.boxes import centres, sides
from torchtubes.ops.images import pixel_grid

GROWTH = 1.6  # of a box, to its crop. The camera's motion is told from the scene round it
SIDE = 256
_CHUNK = 8
_BOX_HINT = 0.7  # the saliency that a box's centre has with no motion at all
_MOTION_WEIGHT = 0.7  # against that hint
_CLEAR_MOTION = 0.25  # a box's mean saliency. With less, as on a resting object, the hint takes over
_EDGE = 0.5


def foreground_maps(crops: Sequence[Crop]) -> Tensor:
    """For one object's crops in order of time, a map that is positive on it, as Tensor[T, S/2, S/2]."""
    if len(crops) == 1:
        return foreground_maps([*crops] * 2)[:1]
    colours, motion = half_size_colours(torch.stack([crop.pixels for crop in crops])), crop_motion(crops)
    moving = motion_saliency(colours, *motion, _CHUNK)
    boxes = torch.stack([crop.box for crop in crops]) / MOTION_STRIDE
    offsets = (pixel_grid(moving) + 0.5 - centres(boxes)[..., None, None]) / (sides(boxes)[..., None, None] / 2)
    inside = offsets.abs().amax(1, keepdim=True) <= 1
    hint = _BOX_HINT * (-offsets.square().sum(1, keepdim=True) / 2).exp()
    moved = (moving * inside).sum((2, 3), keepdim=True) / inside.sum((2, 3), keepdim=True).clamp(min=1)
    saliency = inside * hint.lerp(moving, _MOTION_WEIGHT * (moved / _CLEAR_MOTION).clamp(max=1))
    probability, _ = sharpen(colours, saliency, camera_poses(motion[0].cameras), _CHUNK)
    return probability[:, 0] - _EDGE
