"""The default method: the paper's stages, around a model of which pixels move."""

import torch
from torch import Tensor

from torchtubes.extraction.default.bars import without_bars
from torchtubes.extraction.default.candidates import find_candidates
from torchtubes.extraction.default.continuation import carry_over, complete, follow_flow, unchanged
from torchtubes.extraction.default.detectors import likeness
from torchtubes.extraction.default.evidence import flow_cue, half_size_colours, measure_motion, motion_saliency
from torchtubes.extraction.default.foreground import find_foreground
from torchtubes.extraction.default.overlays import is_overlay, overlay_pixels
from torchtubes.extraction.default.paths import REACH, link_gains, peel_paths
from torchtubes.extraction.default.recipe import Recipe
from torchtubes.extraction.default.scoring import tube_scores
from torchtubes.motion.camera import camera_poses, texture
from torchtubes.motion.tracks import track_votes
from torchtubes.runtime.hot import map_chunks
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import Stages, Window, WindowTubes

_TRACK_SPACING = 8  # pixels
_NOISE = 0.05  # tubes that score less would only pile up in a long video's result
_EVERYTHING = Recipe()


def default_tubes(window: Window, stages: Stages, previous: WindowTubes, recipe: Recipe = _EVERYTHING) -> WindowTubes:
    """Finds a window's tubes. ``previous`` holds the tubes of the window before, on the frames that both share."""
    chunk = stages.chunk
    with stage("camera"):
        window, scale, offset = without_bars(window)
        colours = map_chunks(half_size_colours, chunk, window.frames)
        forward, backward = measure_motion(window, colours, stages)
    flows = _both_flows(window)

    with stage("foreground"):
        saliency = motion_saliency(forward, backward, chunk, recipe) * (1 - overlay_pixels(colours, forward))
        foreground = find_foreground(colours, saliency, camera_poses(forward.cameras), chunk, recipe)
    with stage("proposals"):
        proposals, _ = map_chunks(
            lambda frames, cue: stages.proposals(frames, stages.generator, cue), chunk, window.frames, flow_cue(forward)
        )
    with stage("candidates"):
        candidates = find_candidates(foreground, flows, proposals, chunk, recipe)
    with stage("tracks"):
        votes = track_votes(window.forward, forward.cameras, texture(colours[:-1]) > 0.004, _TRACK_SPACING, chunk)

    with stage("linking"):
        links = link_gains(candidates, votes if recipe.votes else None, REACH if recipe.gaps else 1, chunk)
        paths = peel_paths(candidates, links)
        paths = paths.select(~is_overlay(paths, forward.cameras, *window.frames.shape[-2:]))
        paths, scores = carry_over(
            paths, tube_scores(paths), previous._replace(boxes=(previous.boxes - offset) / scale)
        )
        if len(scores) == 0:
            return WindowTubes.none(window.forward, len(window.frames))
        followed = follow_flow(paths, flows)

    if recipe.detectors:
        liked = likeness(window.frames, followed, paths.known, proposals, stages)
    else:
        liked = torch.eye(len(scores), device=scores.device)[..., None] * paths.known
    with stage("linking"):
        tubes = complete(paths, scores, followed, unchanged(paths, followed, colours, foreground.probability), liked)
    return tubes._replace(boxes=tubes.boxes * scale + offset, visible=tubes.visible & (tubes.scores > _NOISE)[:, None])


def _both_flows(window: Window) -> Tensor:
    """Each frame's flow ahead and behind, as Tensor[T, 4, H/2, W/2]. At the ends, one mirrors the other."""
    ahead = torch.cat([window.forward, -window.backward[-1:]])
    return torch.cat([ahead, torch.cat([-window.forward[:1], window.backward])], 1)
