"""Linking candidates over a whole window, one object at a time."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.candidates import Candidates
from torchtubes.motion.tracks import Votes
from torchtubes.ops.boxes import iom, iou, shift, sides, take
from torchtubes.ops.images import length
from torchtubes.ops.linking import best_paths
from torchtubes.ops.votes import contains, count_votes
from torchtubes.runtime.hot import hot, map_chunks

MAX_PATHS = 32
REACH = 12  # a link may skip one frame fewer than this
_BREAK_EVEN = 0.2  # the quality at which a box adds nothing to a path
_MIN_TOTAL = 1.0


class Paths(NamedTuple):
    """K objects, in the frames where each has a candidate of its own. Other entries mean nothing."""

    boxes: Tensor  # [K, T, 4]
    known: Tensor  # [K, T]
    quality: Tensor  # [K, T]
    ahead: Tensor  # [K, T, 2]
    behind: Tensor  # [K, T, 2]

    def select(self, mask: Tensor) -> "Paths":
        rows = mask.nonzero()[:, 0]
        return Paths(*(part[rows] for part in self))


def link_gains(candidates: Candidates, votes: Votes | None, reach: int, chunk: int) -> Tensor:
    """What each link adds to a path, in the layout that ``best_paths`` takes."""
    frames = torch.arange(len(candidates.boxes), device=candidates.boxes.device)
    earlier = (frames[:, None] - reach + torch.arange(reach, device=frames.device)).clamp(min=0)  # [T, G]
    agreement = map_chunks(
        lambda now, then: _agreement(*(Candidates(*(part[rows] for part in candidates)) for rows in (now, then))),
        chunk,
        frames,
        earlier,
    )

    # A link much worse than what both its ends have in the very next frame would hop from one object to another.
    sound = candidates.quality > 0.3
    direct = agreement[:, :, -1] * sound[:, :, None] * sound[earlier[:, -1], None]
    gains = map_chunks(_gains, chunk, agreement, direct.amax(2), direct.amax(1).roll(-1, 0)[earlier])
    if votes is not None:
        boxes = candidates.boxes
        gains[1:, :, -1] += map_chunks(_vote_gains, chunk, agreement[1:, :, -1], boxes[:-1], boxes[1:], *votes)
    return gains


@hot
def _agreement(now: Candidates, then: Candidates) -> Tensor:
    """How well each box (Tensor[B, N]) and each earlier box (Tensor[B, G, N]) predict each other: [B, N, G, N]."""
    steps = torch.arange(then.boxes.shape[1], 0, -1, device=now.boxes.device)[:, None]
    onward = iou(now.boxes[:, :, None, None], shift(then.boxes, then.ahead * steps[..., None])[:, None])
    back = iou(shift(now.boxes[:, :, None], now.behind[:, :, None] * steps)[:, :, :, None], then.boxes[:, None])
    overlap = torch.where(steps == 1, (onward + back) / 2, torch.minimum(onward, back))
    # Where two objects cross, their boxes match but their velocities do not.
    velocity, earlier = (((part.ahead - part.behind) / 2).movedim(-1, 1) for part in (now, then))
    change = length(velocity[..., None, None] - earlier[:, :, None])[:, 0]
    breadth = torch.minimum(sides(now.boxes).amin(-1)[..., None, None], sides(then.boxes).amin(-1)[:, None])
    return overlap - change / breadth.clamp(min=1)


@hot
def _vote_gains(
    agreement: Tensor, first: Tensor, second: Tensor, sources: Tensor, targets: Tensor, cast: Tensor
) -> Tensor:
    """Moves a link's gain towards the share of two boxes' tracks that run through both, if there are many."""
    both = count_votes(first, second, sources, targets, cast).mT
    leaving, arriving = ((contains(b, p) & cast[:, None]).sum(2) for b, p in ((first, sources), (second, targets)))
    either = leaving[:, None] + arriving[:, :, None] - both
    return (both / either.clamp(min=1) - agreement) * 0.5 * either / (either + 10)


@hot
def _gains(agreement: Tensor, best_arrival: Tensor, best_departure: Tensor) -> Tensor:
    skipped = torch.arange(agreement.shape[2] - 1, -1, -1, device=agreement.device)[:, None]
    floor = (torch.minimum(best_arrival[..., None, None], best_departure[:, None]) - 0.2).clamp(min=0.15)
    return torch.where(agreement > floor, agreement - 1 - 0.03 * skipped, -torch.inf)


def peel_paths(candidates: Candidates, links: Tensor) -> Paths:
    """Takes the best path, removes the candidates that are parts or wholes of it, and repeats."""
    gains = torch.where(candidates.quality > 0, candidates.quality - _BREAK_EVEN, -torch.inf)
    chosen = [torch.empty(0, len(gains), dtype=torch.int64, device=gains.device)]
    for _ in range(MAX_PATHS):
        path, total = best_paths(gains[None], links)
        if total < _MIN_TOTAL:
            break
        chosen.append(path)
        taken = iom(candidates.boxes, take(candidates.boxes, path.T)) > 0.6
        gains = gains.masked_fill(taken & (path.T >= 0), -torch.inf)
    nodes = torch.cat(chosen)
    boxes, quality, ahead, behind = (take(part, nodes.T).transpose(0, 1) for part in candidates)
    return _smooth(Paths(boxes, nodes >= 0, quality * (nodes >= 0), ahead, behind))


def _smooth(paths: Paths) -> Paths:
    """Averages each box with its two neighbours in time, moved by their flow and weighted by their quality."""
    weights = paths.quality[..., None] ** 2
    total = F.pad(paths.boxes, (0, 1), value=1.0) * 1.5 * weights
    total[:, 1:] += (F.pad(shift(paths.boxes, paths.ahead), (0, 1), value=1.0) * weights)[:, :-1]
    total[:, :-1] += (F.pad(shift(paths.boxes, paths.behind), (0, 1), value=1.0) * weights)[:, 1:]
    return paths._replace(boxes=total[..., :4] / total[..., 4:].clamp(min=1e-9))
