"""The foreground of whatever looks like the objects that move: their still parts too, and not their spray."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence, Reading
from torchtubes.extraction.default.look import Look
from torchtubes.extraction.default.sharpening import sharpen
from torchtubes.motion.camera import camera_poses
from torchtubes.motion.compensation import MOTION_STRIDE, half_size_colours
from torchtubes.ops.images import box_blur, warp
from torchtubes.runtime.hot import map_chunks
from torchtubes.runtime.stages import stage

# The last reading rejoins an object that a thin post divides.
_READINGS = (*(Reading(threshold, 0, 0) for threshold in (0.45, 0.6, 0.75, 0.88, 0.95)), Reading(0.88, 8, 4))
_SCENERY, _OBJECT = 0.35, 0.8  # the likeness at which a still pixel is surely the one or the other
_MOTION_WEIGHT = 0.3  # motion knows the outline better than a patch does


def appearance_evidence(frames: Tensor, look: Look, flow: Evidence, chunk: int) -> Evidence:
    assert flow.flows is not None
    with stage("appearance"):
        # A token also tells of its neighbours, which would close the gaps between objects.
        crisp = 2 * look.likeness - box_blur(look.likeness, 1)
        likeness = carry(crisp, look.keys, F.avg_pool2d(flow.flows, 2) / MOTION_STRIDE)
    with stage("foreground"):
        saliency = (likeness - _SCENERY) / (_OBJECT - _SCENERY) + _MOTION_WEIGHT * F.avg_pool2d(flow.probability, 2)
        colours = map_chunks(half_size_colours, chunk, frames)
        probability, solid = sharpen(colours, saliency.clamp(0, 1), camera_poses(flow.cameras), chunk)
    return Evidence("appearance", probability, solid, flow.stride, _READINGS, flow.cameras, flow.flows)


def carry(maps: Tensor, keys: Tensor, flows: Tensor) -> Tensor:
    """Brings the key frames' ``maps`` to every frame, from the one before and the one after, as Tensor[T, 1, h, w].

    Args:
        keys: evenly spread, from the first frame to the last.
        flows (Tensor[T, 4, h, w]): to the next frame and to the one before, in their own pixels.
    """
    maps = F.interpolate(maps, flows.shape[2:], mode="bicubic")
    starts, ends = keys[:-1], keys[1:]
    onward, back = [maps[:-1]], [maps[1:]]
    for step in range(1, math.ceil((len(flows) - 1) / len(starts)) + 1):  # all stretches advance together
        onward.append(warp(onward[-1], flows[torch.minimum(starts + step, ends), 2:]))
        back.append(warp(back[-1], flows[torch.maximum(ends - step, starts), :2]))
    frames = torch.arange(len(flows), device=flows.device)
    stretch = torch.searchsorted(ends, frames)
    since, until = frames - starts[stretch], ends[stretch] - frames
    share = (since / (since + until))[:, None, None, None]
    return torch.stack(onward)[since, stretch].lerp(torch.stack(back)[until, stretch], share)
