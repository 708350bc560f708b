"""Holding the tracks to what DINOv2 sees. A filter learns whatever it follows, so it never sees itself slip."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.kinship import CloseUp, Kinship
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import extent_of
from torchtubes.ops.boxes import box_sums, enlarge, iom, iou, sides

CHECK_EVERY = 3  # frames
_GONE, _PLAIN = 0.3, 0.6  # kinship: the object is not there; it is, well enough to return to or to learn from
_ALONE = 0.2  # intersection over the smaller area, with any other track
_FIT_RATE = 0.5
_OUTGROWN = 0.55  # IoU of a track's filter with its object


def check_marked(
    tracks: Tracks, image: Tensor, kinship: Kinship, layout: Layout
) -> tuple[Tracks, tuple[Tensor, Tensor]]:
    """Fits the first track to its object, or calls it lost. If it is hidden, also returns what is in its place."""
    looked_at = tracks.outlines[:1]
    close_up = kinship.read(image, looked_at)
    plain = close_up.kinship > _PLAIN
    sighted = close_up.boxes[plain], close_up.kinship[plain]
    if tracks.hidden[0]:
        return tracks, sighted
    if close_up.kinship < _GONE:
        return tracks.lose_first(extent_of(image)), sighted
    tracks = refit(tracks, 0, close_up, image, layout)
    if plain & close_up.closed.all() & is_alone(tracks, 0):
        kinship.learn(close_up.tokens[0], looked_at[0], tracks.outlines[0])
    return tracks, sighted


def refit(tracks: Tracks, row: int, close_up: CloseUp, image: Tensor, layout: Layout) -> Tracks:
    """Moves a track's outline towards ``close_up``. Its filter starts afresh once it no longer fits that outline."""
    box, outline = tracks.boxes[row], tracks.outlines[row]
    rate = _FIT_RATE * close_up.closed[0] * close_up.kinship.clamp(0, 1) * is_alone(tracks, row)
    outline = outline.lerp(close_up.boxes[0], rate)
    if iou(outline, box) < _OUTGROWN:
        tracks = tracks.restart(row, Tracks.start(image, outline[None], tracks.likeness[row, None], layout))
        box = outline
    margins, kinship = tracks.margins.clone(), tracks.kinship.clone()
    margins[row], kinship[row] = (outline - box) / sides(box).repeat(2), close_up.kinship[0]
    return replace(tracks, margins=margins, kinship=kinship)


def surveyed(survey: Tensor, boxes: Tensor, image: Tensor) -> Tensor:
    """The mean of ``survey`` in the middle of each of ``boxes``."""
    cores = enlarge(boxes, 0.6) * (extent_of(survey) / extent_of(image)).repeat(2)
    sums = box_sums(torch.cat([survey, torch.ones_like(survey)], 1), cores[None])[0]
    return sums[:, 0] / sums[:, 1].clamp(min=1e-3)


def is_alone(tracks: Tracks, row: int) -> Tensor:
    overlaps = iom(tracks.boxes, tracks.boxes[row]) * (tracks.hidden == 0)
    overlaps[row] = 0
    return (overlaps < _ALONE).all()
