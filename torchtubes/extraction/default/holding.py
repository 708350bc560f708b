"""Keeping the box of an object that rests before a travelling camera. Flow says nothing then, so its look decides."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.tracks import Sightings, WindowTracks
from torchtubes.motion import FLOW_STRIDE
from torchtubes.ops.boxes import area, centres, clip, iom, shift, sides, take
from torchtubes.ops.components import pad_groups
from torchtubes.ops.images import halve, pixel_grid, sample_boxes
from torchtubes.ops.kernels import grid_sample
from torchtubes.ops.linking import first_and_last, interpolate, masked_mean
from torchtubes.streaming.window import WindowTubes
from torchtubes.tracking.duplicates import PART_OVERLAP

_TYPICAL = 0.9  # of a track's mean quality. Its boxes beyond the last such are worn by fading motion
_PATCH = 12  # samples across a box
_SAME_PATTERN = 0.7  # correlation
_SAME_COLOUR = 0.1
_HELD_QUALITY = 0.9  # of the track's mean
_CARRIED_QUALITY = 0.75  # times the tube's score in the window before, so that a box cannot rest for ever


def with_previous(sightings: Sightings, previous: WindowTubes, length: int) -> Sightings:
    """Adds the boxes that the window before had on its last frames, where no sighting is."""
    moves = centres(previous.boxes).diff(dim=1, prepend=centres(previous.boxes[:, :1]))
    moves = moves * (previous.visible & previous.visible.roll(1, 1))[..., None]
    quality = _CARRIED_QUALITY * previous.scores[:, None].expand_as(previous.visible)
    carried = WindowTracks(previous.boxes, previous.visible, quality, torch.cat([moves, -moves], 2))
    return _merge(sightings, carried.sightings(), length)


def hold_resting(tracks: WindowTracks, sure: Tensor, frames: Tensor, evidence: Evidence, chunk: int) -> Sightings:
    """The tracks' sightings, with the ``sure`` ones (Tensor[K]) carried on along the flow while they look the same."""
    assert evidence.flows is not None
    resting, others = tracks.select(sure), tracks.select(~sure).sightings()
    steps = torch.arange(len(frames), device=frames.device)
    typical = masked_mean(resting.quality, resting.known)[:, None]
    first, last = first_and_last(resting.known & (resting.quality >= _TYPICAL * typical))
    followed = _follow_flow(resting, first, last, evidence.flows)

    alike = _looks_alike(followed, resting.known, torch.where(steps < first, first, last), frames, evidence, chunk)
    core = resting.known & (steps >= first) & (steps <= last)
    free = ~((iom(followed[:, None], resting.boxes) > PART_OVERLAP) & core).any(1)
    after = (steps > last) & (((steps > last) & ~(alike & free)).cumsum(1) == 0)
    before = (steps < first) & (((steps < first) & ~(alike & free)).flip(1).cumsum(1).flip(1) == 0)
    # Two tracks of one object may both reach into its rest. The earlier keeps it.
    before &= ~((iom(followed[:, None], followed) > PART_OVERLAP) & after).any(1)
    held = after | before

    moves = F.pad(centres(followed).diff(dim=1), (0, 0, 0, 1))
    resting = WindowTracks(
        torch.where(held[..., None], followed, resting.boxes),
        resting.known | held,
        torch.where(held, _HELD_QUALITY * typical, resting.quality),
        torch.where(held[..., None], torch.cat([moves, -moves], 2), resting.shifts),
    )
    return _merge(resting.sightings(), others, len(frames))


def _merge(first: Sightings, second: Sightings, length: int) -> Sightings:
    """All of ``first``, and those of ``second`` that are not part or whole of one of them."""
    rivals = pad_groups(first.boxes, first.frames, length)[second.frames]
    rows = (iom(second.boxes[:, None], rivals) <= PART_OVERLAP).all(1).nonzero()[:, 0]
    merged = Sightings(*(torch.cat([a, b[rows]]) for a, b in zip(first, second, strict=True)))
    order = merged.frames.argsort(stable=True)
    return Sightings(*(part[order] for part in merged))


def _follow_flow(tracks: WindowTracks, first: Tensor, last: Tensor, flows: Tensor) -> Tensor:
    """A box in every frame (Tensor[K, T, 4]): interpolated from ``first`` to ``last``, and moved by the flow beyond."""
    boxes, _ = interpolate(tracks.boxes, tracks.known)
    length = boxes.shape[1]
    frames = torch.arange(length, device=boxes.device)
    # Both directions advance in one loop, in grid_sample's coordinates.
    scale = torch.stack([boxes.new_full((), 2 / FLOW_STRIDE / side) for side in flows.shape[:1:-1]])
    fields = torch.stack([flows[:, :2], flows[:, 2:].flip(0)], 1)  # [T, 2, 2, h, w]
    starts = torch.stack([take(boxes, last), take(boxes, first)])  # [2, K, 1, 4]
    lattice = (pixel_grid(boxes.new_empty(3, 3)).flatten(1).T - 1) / 5
    points = (centres(starts) + lattice * sides(starts)) * scale - 1  # [2, K, 9, 2]
    moving = rearrange(torch.stack([frames >= last, frames >= length - 1 - first]), "way k t -> t way k 1 1") * scale
    offsets = [torch.zeros_like(points[:, :, :1])]
    for field, gate in zip(fields[:-1], moving, strict=False):
        samples = rearrange(grid_sample(field, points + offsets[-1], "border"), "way xy k point -> way k point xy")
        median_of_nine = samples.sort(2).values[:, :, 4:5]
        offsets.append(offsets[-1].addcmul(gate, median_of_nine))
    onward, back = shift(starts, torch.cat(offsets, 2) / scale)
    boxes = torch.where((frames > last)[..., None], onward, boxes)
    return torch.where((frames < first)[..., None], back.flip(1), boxes)


def _looks_alike(
    boxes: Tensor, known: Tensor, anchors: Tensor, frames: Tensor, evidence: Evidence, chunk: int
) -> Tensor:
    """Whether each box (Tensor[K, T]) is in the picture, with its anchor frame's pattern and its track's colour."""
    table = boxes.transpose(0, 1)
    patches = torch.cat(
        [
            sample_boxes(halve(part) / 255, places / 2, _PATCH)
            for part, places in zip(frames.split(chunk), table.split(chunk), strict=True)
        ]
    )
    weights = sample_boxes(evidence.probability, table / evidence.stride, _PATCH) + 1e-3
    patches, weights = (rearrange(part, "t c k y x -> k t c (y x)") for part in (patches, weights))

    def colours(weights: Tensor) -> Tensor:
        return (patches * weights).sum(3) / weights.sum(3)

    # A last box may have slipped onto the ground, which then stays the same for ever. It has not the object's colour.
    usual = masked_mean(colours(weights).mT, known[:, None])
    same_colour = (colours(take(weights, anchors)) - usual[:, None]).norm(dim=2) < _SAME_COLOUR
    patterns = (patches - patches.mean(3, keepdim=True)).flatten(2)
    same_pattern = F.cosine_similarity(patterns, take(patterns, anchors), 2) > _SAME_PATTERN
    return same_colour & same_pattern & (area(clip(boxes, *frames.shape[2:])) > area(boxes) / 2)
