"""Holding the look-alikes that DINOv2 found to what it sees of them later."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.kind import KindProbes
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import extent_of
from torchtubes.ops.boxes import box_sums, enlarge, iou

_REFITS = 6  # tracks in each survey
_UNRELATED = 0.2  # in a survey
_FIT_RATE = 0.5
_OUTGROWN = 0.55  # IoU of a track's filter with its object


def check_look_alikes(
    tracks: Tracks, image: Tensor, survey: Tensor, probes: KindProbes, layout: Layout, turn: int, skip_first: bool
) -> Tracks:
    """They keep DINOv2's score while ``survey`` bears it out, and take turns to be fitted to a close-up."""
    cores = enlarge(tracks.outlines, 0.6) * (extent_of(survey) / extent_of(image)).repeat(2)
    sums = box_sums(torch.cat([survey, torch.ones_like(survey)], 1), cores[None])[0]
    borne_out = (sums[:, 0] > _UNRELATED * sums[:, 1]) | (tracks.hidden > 0)
    tracks = replace(tracks, probe_scores=tracks.probe_scores * borne_out)
    rows = [
        row for row in ((tracks.probe_scores > 0) & (tracks.hidden == 0)).nonzero()[:, 0].tolist() if row >= skip_first
    ]
    for place in range(min(_REFITS, len(rows))):
        row = rows[(turn * _REFITS + place) % len(rows)]
        box, closed, score = (part[0] for part in probes.read(image, tracks.outlines[row, None]))
        tracks = tracks.fit(row, box, _FIT_RATE * closed * score.clamp(0, 1) * tracks.is_alone(row), 0, score)
        if iou(outline := tracks.outlines[row], tracks.boxes[row]) < _OUTGROWN:
            tracks = tracks.restart(row, Tracks.start(image, outline[None], tracks.likeness[row, None], layout))
    return tracks
