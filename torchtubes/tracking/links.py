"""The ends of tracks, and what speaks against linking one to another."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.boxes import area, centres, iou, shift, sides

EVEN_COST = 4.5  # of a link that is as likely right as wrong
# The cost of each unit of a term, from scripts/fit_links.py.
LINK_WEIGHTS = {
    "bias": -0.09,
    "offset": 1.74,
    "turn": 0.78,
    "growth": 1.08,
    "resize": 1.12,
    "appearance": 0.96,
    "overlap": -1.65,
    "gap": 1.66,
    "length": -1.0,
    "quality": -0.56,
    "clutter": 0.27,
}
USUAL_MAX_GAP = 15  # frames
END_BOXES = 6  # from which an end's size, appearance and velocity are taken
_NO_OVERLAP_COST = 5.0
_FAR_BOXES = 18  # among which the last whole one is looked for
_AROUND = 15  # frames either way
_WHOLE = 0.8  # of their median area
_CLEAR = 0.7  # of their best quality
_POSITION_NOISE = 0.15  # of a box's side
_SIZE_NOISE = 0.14  # of a box's side
_GROWTH_NOISE = 0.05  # of a box's side, for each frame
_PIXEL_NOISE = 1.0
_SPEED_NOISE = 0.3  # of the distance travelled


class Shot(NamedTuple):
    """D boxes in order of frame, each with what holds for its whole shot."""

    frames: Tensor  # [D]
    boxes: Tensor  # [D, 4]
    quality: Tensor  # [D]
    embeddings: Tensor  # [D, C]: whitened
    velocities: Tensor  # [D, 2]: what is expected before any link is made
    has_flow: Tensor  # [D]: whether flow measured that
    spreads: Tensor  # [D]: how far from that a box may be going, in its own sizes for each frame
    max_gaps: Tensor  # [D]
    nested: Tensor  # [D, 2]: how many places away its part or whole is in the frame before, and in the next, or 0


class Ends(NamedTuple):
    """One end of each of K tracks."""

    frames: Tensor  # [K]
    max_gaps: Tensor  # [K]
    has_flow: Tensor  # [K]
    quality: Tensor  # [K]
    clutter: Tensor  # [K]: how many tracks begin around this time
    lengths: Tensor  # [K]: counted up to _FAR_BOXES
    times: Tensor  # [K]: the frame of the box that it is measured at
    boxes: Tensor  # [K, 4]: that box
    sides: Tensor  # [K, 2]
    velocities: Tensor  # [K, 2]
    speed_variances: Tensor  # [K, 2]
    embeddings: Tensor  # [K, C]

    def at(self, index: Tensor | slice) -> "Ends":
        return Ends(*(part[index] for part in self))

    @property
    def full_length(self) -> Tensor:
        """Whether the track has enough boxes to measure it well."""
        return self.lengths >= END_BOXES


def measure_ends(shot: Shot, tips: Tensor, inward: Tensor, from_whole: Tensor | bool = False) -> Ends:
    """Measures each track from one of its ``tips`` (Tensor[K]) on. Box n as a start is numbered n + D.

    Args:
        inward (Tensor[2 · D]): the next box on the way from each one into its track, or itself.
        from_whole (Tensor[K]): passes over the last boxes, which shrink and slow as an object goes behind something.
    """
    count = len(shot.frames)
    rows, far = tips % count, _walk(tips, inward, _FAR_BOXES)
    first = _first_whole(shot, far % count) * from_whole
    near = _walk(far.gather(1, first[:, None])[:, 0], inward, END_BOXES) % count
    boxes, times = shot.boxes[near], shot.frames[near]
    size = sides(boxes).sort(1).values[:, END_BOXES // 2].clamp(min=1)
    distinct = F.pad(near.diff() != 0, (1, 0), value=True)[..., None]

    # The velocity weighs the track's own travel against what was expected of it.
    prior = 1 / (shot.spreads[rows, None].square() * size[:, :1] * size[:, 1:])
    span, travel = times[:, :1] - times[:, -1:], centres(boxes[:, 0]) - centres(boxes[:, -1])
    noise = 2 * _position_variance(size)
    variances = 1 / (prior + span.square() / noise)
    return Ends(
        frames=shot.frames[rows],
        max_gaps=shot.max_gaps[rows],
        has_flow=shot.has_flow[rows],
        quality=shot.quality[far % count].mean(1),
        clutter=_births_around(shot.frames, rows, inward),
        lengths=1 + (far.diff() != 0).sum(1),
        times=times[:, 0],
        boxes=boxes[:, 0],
        sides=size,
        velocities=variances * (prior * shot.velocities[near].mean(1) + span * travel / noise),
        speed_variances=variances,
        embeddings=(shot.embeddings[near] * distinct).sum(1) / distinct.sum(1),
    )


def _walk(rows: Tensor, inward: Tensor, count: int) -> Tensor:
    """``count`` boxes of each track from ``rows`` on, as Tensor[K, count]. A short track repeats its far end."""
    members = [rows]
    for _ in range(count - 1):
        members.append(inward[members[-1]])
    return torch.stack(members, 1)


def _births_around(frames: Tensor, rows: Tensor, inward: Tensor) -> Tensor:
    births = F.pad((inward[: len(frames)] == torch.arange(len(frames), device=frames.device)).cumsum(0), (1, 0))
    first, stop = (torch.searchsorted(frames, frames[rows] + ahead) for ahead in (-_AROUND, _AROUND))
    return 1 + births[stop] - births[first]


def _first_whole(shot: Shot, rows: Tensor) -> Tensor:
    areas, quality = area(shot.boxes[rows]), shot.quality[rows]
    whole = areas >= _WHOLE * areas.sort(1).values[:, _FAR_BOXES // 2, None]
    whole &= quality >= _CLEAR * quality.amax(1, keepdim=True)
    return whole.byte().argmax(1)


def _position_variance(size: Tensor) -> Tensor:
    return (_POSITION_NOISE * size + _PIXEL_NOISE).square()


def link_terms(ends: Ends, starts: Ends) -> dict[str, Tensor]:
    """What is known of P links, each from one of ``ends`` to one of ``starts``, as Tensor[P] by name."""
    elapsed = (starts.times - ends.times)[:, None]
    size, resized = (ends.sides + starts.sides) / 2, (starts.sides - ends.sides).square()
    variance = 1 / (1 / ends.speed_variances + 1 / starts.speed_variances)
    velocity = variance * (ends.velocities / ends.speed_variances + starts.velocities / starts.speed_variances)
    wander = (_SPEED_NOISE * velocity.norm(dim=1, keepdim=True)).square()
    expected = shift(ends.boxes, elapsed * velocity)

    # Each is a squared error over its variance. When one edge of a box moves, its centre goes half as far.
    missed = (centres(starts.boxes) - centres(expected)).square()
    offset = missed / (2 * _position_variance(size) + resized / 4 + elapsed.square() * (2 * variance + wander))
    turn = (starts.velocities - ends.velocities).square() / (ends.speed_variances + starts.speed_variances + 2 * wander)
    size_variance = (_SIZE_NOISE * size + _PIXEL_NOISE).square() + (_GROWTH_NOISE * elapsed * size).square()
    growth = resized / (size_variance + wander)
    # A caller that allows many frames has a high frame rate, at which a missed frame says less.
    missing = (starts.frames - ends.frames - 1).clamp(min=0) * (USUAL_MAX_GAP / ends.max_gaps).clamp(max=1)
    # The errors have long tails: animals dart, and parts get hidden.
    return {
        "bias": torch.ones_like(missing),
        "offset": (offset.sum(1) / 4).log1p(),
        "turn": turn.sum(1).log1p(),
        "growth": (growth.sum(1) / 4).log1p(),
        "resize": (starts.sides.norm(dim=1) / ends.sides.norm(dim=1)).log().abs(),
        "appearance": (starts.embeddings - ends.embeddings).square().sum(1).log1p(),
        "overlap": iou(expected, starts.boxes),
        "gap": missing.log1p(),
        # Scraps come and go, but a long, clear track seldom ends without a reason.
        "length": torch.minimum(ends.lengths, starts.lengths).log(),
        "quality": torch.minimum(ends.quality, starts.quality),
        # The fewer tracks begin around then, the less is it chance that one does so near the end of another.
        "clutter": (ends.clutter + starts.clutter).log(),
        "carried": ends.has_flow & (missing == 0),
    }


def link_costs(terms: dict[str, Tensor], weights: Mapping[str, float]) -> Tensor:
    costs = torch.stack([weight * terms[name] for name, weight in weights.items()]).sum(0)
    # Flow says where a box went in the next frame, however it changed its shape.
    by_flow = _NO_OVERLAP_COST * (1 - terms["overlap"]) + terms["turn"] / 2
    return torch.where(terms["carried"], costs.minimum(by_flow), costs)
