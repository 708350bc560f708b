"""The foreground of a travelling camera: what moves against the scene, or stands out from a backdrop that flows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence, Reading
from torchtubes.extraction.default.overlays import overlay_pixels
from torchtubes.extraction.default.saliency import flow_cue, motion_saliency
from torchtubes.extraction.default.sharpening import sharpen
from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import camera_poses
from torchtubes.motion.compensation import half_size_colours, measure_motion
from torchtubes.ops.images import box_blur, geodesic_distance, length
from torchtubes.runtime.hot import hot_on_gpu, map_chunks
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import Stages

# The last reading rejoins an object that a thin post divides.
_READINGS = (*(Reading(threshold, 0, 0) for threshold in (0.3, 0.45, 0.6, 0.75, 0.88)), Reading(0.55, 12, 12))
_USUAL_STEPS = 2.0  # times the picture's mean step in colour, which costs nothing to cross
_CLEAR_OUTLINE = 0.06  # the rise in colour beyond that, at which a pixel is as likely an object as not
_GROUND_COST = 0.15  # of entering from below, where objects stand


def flow_evidence(frames: Tensor, stages: Stages) -> Evidence:
    chunk = stages.chunk
    ahead, behind = stages.flows(frames)
    with stage("camera"):
        colours = map_chunks(half_size_colours, chunk, frames)
        forward, backward = measure_motion(colours, ahead, behind, stages.generator, chunk)
    with stage("foreground"):
        saliency = motion_saliency(colours, forward, backward, chunk) * (1 - overlay_pixels(colours, forward))
        probability, solid = sharpen(colours, saliency, camera_poses(forward.cameras), chunk)
    proposals, _ = stages.boxes(frames, flow_cue(forward))
    # At the window's ends, one direction mirrors the other.
    flows = torch.cat([torch.cat([ahead, -behind[-1:]]), torch.cat([-ahead[:1], behind])], 1)
    return Evidence("flow", probability, solid, FLOW_STRIDE, _READINGS, forward.cameras, flows, proposals)


def outline_evidence(frames: Tensor, flow: Evidence, chunk: int) -> Evidence:
    """Before smoke, surf or sky there is no scene to move against, but a followed object has the only sharp outline."""
    with stage("foreground"):
        probability = map_chunks(_enclosed, chunk, frames)
    return flow._replace(witness="outline", probability=probability, solid=probability, proposals=None)


@hot_on_gpu
def _enclosed(frames: Tensor) -> Tensor:
    """How surely every way from the border to a pixel crosses a sharp edge."""
    colours = box_blur(half_size_colours(frames), 1)
    across, down = length(colours.diff(dim=3)), length(colours.diff(dim=2))
    usual = _USUAL_STEPS * across.mean((2, 3), keepdim=True)
    inside = torch.ones_like(colours[:, :1, 2:, 2:])
    start = F.pad(F.pad(inside, (0, 0, 0, 1), value=_GROUND_COST), (1, 1, 1, 0))
    odds = (geodesic_distance(start, (across - usual).clamp(min=0), (down - usual).clamp(min=0)) / _CLEAR_OUTLINE) ** 3
    return odds / (1 + odds)
