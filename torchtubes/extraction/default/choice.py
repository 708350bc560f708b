"""Choosing one reading of each frame from overlapping candidates, by what the frames around it show."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.candidates import Candidates
from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.tracks import Sightings
from torchtubes.motion import FLOW_STRIDE
from torchtubes.ops.boxes import box_sums, centres, iom, iou, shift, take
from torchtubes.tracking.duplicates import PART_OVERLAP

_BREAK_EVEN = 0.25  # the quality at which a box adds nothing to a path
_MIN_OVERLAP = 0.3  # of two boxes on one path
_SLACK = 0.8  # without flow, this share of the way between two boxes is taken to be the object's own travel
# How much of a path's worth is passed to the next frame, and the cost of a step between boxes that do not overlap.
_WITH_FLOW, _WITHOUT_FLOW = (0.98, 1.0), (0.85, 2.0)
_PAIRS_AT_ONCE = 2**22


def choose_sightings(candidates: Candidates, evidence: Evidence, chunk: int) -> Sightings:
    """Keeps the candidates on the best paths through time. No two in a frame are part and whole."""
    boxes, quality = candidates
    shifts = None if evidence.flows is None else _box_shifts(boxes, evidence.probability, evidence.flows, chunk)
    batch = max(1, _PAIRS_AT_ONCE // boxes.shape[1] ** 2)
    order = _path_worth(candidates, shifts, batch).argsort(dim=1, descending=True, stable=True)
    ranked = zip(take(boxes, order).split(batch), (take(quality, order) > _BREAK_EVEN).split(batch), strict=True)
    frames, places = torch.cat([_suppress(*part) for part in ranked]).nonzero().T.contiguous()
    chosen = frames, order[frames, places]
    return Sightings(frames, boxes[chosen], quality[chosen], (0 * boxes if shifts is None else shifts)[chosen])


def _box_shifts(boxes: Tensor, probability: Tensor, flows: Tensor, chunk: int) -> Tensor:
    """The flow of each box's foreground to the next frame and to the one before, as Tensor[T, N, 4]."""
    shifts = []
    for part, maps, flow in zip(*(whole.split(chunk) for whole in (boxes, probability, flows)), strict=True):
        weights = maps.square()
        sums = box_sums(F.avg_pool2d(torch.cat([weights, weights * flow], 1), 2), part / (2 * FLOW_STRIDE))
        shifts.append(sums[..., 1:] / sums[..., :1].clamp(min=1e-3))
    return torch.cat(shifts)


def _path_worth(candidates: Candidates, shifts: Tensor | None, batch: int) -> Tensor:
    """The worth of the best path through each candidate, by dynamic programming both ways, as Tensor[T, N]."""
    boxes, quality = candidates
    memory, jump_cost = _WITHOUT_FLOW if shifts is None else _WITH_FLOW
    pairs = torch.arange(len(boxes) - 1, device=boxes.device).split(batch)
    steps = boxes.new_empty(len(boxes) - 1, boxes.shape[1], boxes.shape[1])  # from each frame to the next
    for rows in pairs:
        now, then = boxes[rows, :, None], boxes[rows + 1, None]
        if shifts is None:
            overlap = iou(shift(now, _SLACK * (centres(then) - centres(now))), then)
        else:
            onward, back = shift(now, shifts[rows, :, None, :2]), shift(then, shifts[rows + 1, None, :, 2:])
            overlap = (iou(onward, then) + iou(now, back)) / 2
        steps[rows] = (jump_cost * (overlap - 1)).masked_fill(overlap < _MIN_OVERLAP, -torch.inf)

    gains = quality - _BREAK_EVEN
    ways = torch.stack([gains, gains.flip(0)], 1)  # both directions advance in one loop
    worth, frame = F.pad(ways, (0, 1)), 0  # one more candidate, worth nothing, from which a new path starts for free
    for rows in pairs:
        for step in F.pad(torch.stack([steps[rows].mT, steps[-1 - rows]], 1), (0, 1)) + ways[rows + 1, ..., None]:
            torch.amax(step.add(worth[frame, :, None], alpha=memory), 2, out=worth[frame + 1, :, :-1])
            frame += 1
    past, future = worth[..., :-1].unbind(1)
    return past + future.flip(0) - gains


def _suppress(ranked: Tensor, usable: Tensor) -> Tensor:
    """Greedy suppression among each frame's ``ranked`` boxes. Each round settles one more level of it."""
    beats = (iom(ranked[:, :, None], ranked[:, None]) > PART_OVERLAP).triu(1)
    kept = usable
    while not torch.equal(kept, settled := usable & ~(beats & kept[..., None]).any(1)):
        kept = settled
    return kept
