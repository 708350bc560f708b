"""Puscas et al., "Unsupervised Tube Extraction using Transductive Learning and Dense Trajectories", ICCV 2015."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.paper.chains import MIN_CHAIN_BOXES, link_proposals, merge_chains
from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import corner_strength, fit_cameras
from torchtubes.motion.tracks import Votes, track_votes
from torchtubes.ops.boxes import area, iou, take
from torchtubes.ops.svm import train_detectors
from torchtubes.ops.votes import contains, count_votes, density
from torchtubes.runtime.hot import map_chunks, pad_for_compiler
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import Method, Stages, Window, WindowTubes

_TRACK_SPACING = 5  # pixels
_MATCH_CELL = 6  # flow pixels
_MIN_CORNER = 0.001  # of the frame's strongest
_COST = 1e-4
_MIN_VOTES = 10  # a frame with fewer says little of where the motion is
_FEATURE_NORM = 20.0
_MAX_DETECTORS = 16  # in each of the two stages


class FlowTubes(NamedTuple):
    boxes: Tensor  # [K, T, 4], the largest tube first
    spans: Tensor  # [K, T]
    proposals: Tensor  # [T, N, 4]
    valid: Tensor  # [T, N]
    votes: Votes
    thresholds: Tensor  # [T - 1]


class PaperMethod(Method):
    """The composite tube, then the first stage's detection tubes, then the second's. Windows are independent."""

    uses_backward_flow = False

    def forward(self, window: Window, stages: Stages, memory: dict[str, Any]) -> WindowTubes:
        return _paper_tubes(window, stages)


class FlowTubesOnly(Method):
    """The paper's method up to its first detector, the largest tube first. It shows what the detectors add."""

    uses_backward_flow = False

    def forward(self, window: Window, stages: Stages, memory: dict[str, Any]) -> WindowTubes:
        boxes, spans, *_ = optical_flow_tubes(window, stages)
        scores = 0.5 / torch.arange(1, len(boxes) + 1, device=boxes.device)
        return WindowTubes(boxes, spans, scores[:, None] * spans, scores)


def _paper_tubes(window: Window, stages: Stages) -> WindowTubes:
    flow_tubes = optical_flow_tubes(window, stages)
    count = len(flow_tubes.boxes)
    if count == 0:
        return WindowTubes.none(len(window.frames), window.frames.device)

    # A tube's own boxes join the proposals as its detector's positives. Only proposals can be detected.
    pool = torch.cat([flow_tubes.proposals, flow_tubes.boxes.transpose(0, 1)], 1)
    own = torch.eye(count, dtype=torch.bool, device=pool.device)[:, None] & flow_tubes.spans[..., None]
    usable = torch.cat([flow_tubes.valid.expand(count, -1, -1), own], 2)
    proposed = F.pad(flow_tubes.valid, (0, count))
    with stage("features"):
        features = map_chunks(stages.features, stages.chunk, window.frames, pool)
        features *= _FEATURE_NORM * usable[0].sum() / (features.norm(dim=2) * usable[0]).sum().clamp(min=1e-6)

    with stage("svm"):
        first = _detect(flow_tubes.boxes, flow_tubes.spans, pool, usable, proposed, features, stages)
        pieces, spans = _split(first[0], flow_tubes.votes, flow_tubes.thresholds, stages.chunk)
        second = _detect(pieces, spans, pool, proposed, proposed, features, stages)

    margins, winner = first[1].max(0, keepdim=True)
    composite = take(first[0].transpose(0, 1), winner.T).transpose(0, 1), margins
    return _rank(
        [composite, first, second], _motion_inside(composite[0][0], flow_tubes.votes, window.frames[0, 0].numel())
    )


def optical_flow_tubes(window: Window, stages: Stages) -> FlowTubes:
    frames, flow = window.frames, stages.flows(window.frames)[0]
    with stage("camera"):
        cameras, textured = map_chunks(_cameras, stages.chunk, frames[:-1], flow, generator=stages.generator)
    with stage("tracks"):
        votes = track_votes(flow, cameras, textured, _TRACK_SPACING, stages.chunk)
    proposals, valid = stages.boxes(frames)
    with stage("linking"):
        partners, thresholds = link_proposals(proposals, valid, votes, frames[0, 0].numel(), stages.chunk)
        return FlowTubes(*merge_chains(proposals, partners, _MAX_DETECTORS), proposals, valid, votes, thresholds)


def _cameras(frames: Tensor, flow: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    corners = corner_strength(F.avg_pool2d(frames.float().mean(1, keepdim=True), FLOW_STRIDE))
    return fit_cameras(flow, corners, _MATCH_CELL, generator, _MIN_CORNER), corners > _MIN_CORNER


def _detect(
    tubes: Tensor, spans: Tensor, pool: Tensor, usable: Tensor, proposed: Tensor, features: Tensor, stages: Stages
) -> tuple[Tensor, Tensor]:
    """Trains a detector for each tube on ``usable`` boxes, and returns each frame's best proposal and its margin."""
    overlap = iou(tubes[:, :, None], pool)  # [K, T, N]
    trainable = usable & spans[..., None]
    positive, negative = (trainable & (overlap >= 0.5)).flatten(1), (trainable & (overlap < 0.3)).flatten(1)
    order = stages.random_order(positive.shape[1], pool.device)
    svms = train_detectors(features.flatten(0, 1), positive, negative, order, cost=_COST)
    margins, best = svms.score(features).permute(2, 0, 1).masked_fill(~proposed, -torch.inf).max(2)
    return take(pool, best.T).transpose(0, 1), margins


def _split(tubes: Tensor, votes: Votes, thresholds: Tensor, chunk: int) -> tuple[Tensor, Tensor]:
    """Cuts tubes at weak links, and returns the longest pieces' boxes and spans."""
    boxes = pad_for_compiler(tubes, _MAX_DETECTORS).transpose(0, 1)
    first, second = boxes[:-1], boxes[1:]
    densities = density(map_chunks(count_votes, chunk, first, second, *votes), first, second).diagonal(dim1=1, dim2=2)
    cut = (iou(first, second) < 0.5) | (densities < thresholds[:, None])
    piece = F.pad(cut.T[: len(tubes)].cumsum(1), (1, 0))  # [K, T]
    spans = (piece[:, None] == torch.arange(piece.shape[1], device=piece.device)[:, None]).flatten(0, 1)
    lengths = spans.sum(1)
    count = min(_MAX_DETECTORS, int((lengths >= MIN_CHAIN_BOXES).sum()))
    longest = lengths.argsort(descending=True, stable=True)[:count]
    return tubes[longest // piece.shape[1]], spans[longest]


def _motion_inside(boxes: Tensor, votes: Votes, frame_area: int) -> Tensor:
    """The share of the moving tracks that ``boxes`` (Tensor[T, 4]) hold, beyond what their size would by chance."""
    inside = (contains(boxes[:-1, None], votes.sources)[:, 0] & votes.cast).sum(1)
    chance = area(boxes[:-1]) / frame_area * votes.cast.sum(1)
    return ((inside - chance) / (votes.cast.sum(1) - chance + _MIN_VOTES)).mean().clamp(0, 1)


def _rank(groups: list[tuple[Tensor, Tensor]], motion_inside: Tensor) -> WindowTubes:
    """Gives each group its own band of scores, so that they stay in order and only the composite can be kept.

    A detector always has a best box, so its margins cannot tell whether the composite is on an object. Motion can.
    """
    boxes, margins = (torch.cat(parts) for parts in zip(*groups, strict=True))
    first, second = (group[1].nan_to_num(neginf=-1).mean(1).sigmoid() for group in groups[1:])
    scores = torch.cat([(1 / 4 + motion_inside[None]).clamp(max=1), (1 + first) / 8, second / 8])
    return WindowTubes(boxes, margins.isfinite(), margins.sigmoid(), scores)
