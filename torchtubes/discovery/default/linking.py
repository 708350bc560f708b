"""From the look-alikes detected in some frames of a shot to their tubes, by the shared tracker."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from torchtubes.discovery.findings import LEFT, LOST, Findings
from torchtubes.discovery.pruning import find_strays
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.ops.boxes import area, centres, enlarge
from torchtubes.ops.components import group_ranks
from torchtubes.sparse import SparseBoxes, best_of_each, fill_gaps
from torchtubes.tracking.association import Detections, Linker, study_shot
from torchtubes.tracking.duplicates import are_duplicates
from torchtubes.tracking.links import EVEN_COST, USUAL_MAX_GAP
from torchtubes.tracking.tracks import row_means
from torchtubes.tubes import VideoInfo

LINKED, _KEPT = 0.75, 0.85  # of the threshold: the score of a box that is linked, and the mean of a tube that moves
_STAYS = 0.5  # of its size: the mean distance of a tube from its own middle
_MIN_SIGHTINGS = 3
_MAX_FILLED = 12  # frames. An object that is unseen for longer is hidden
_AT_EDGE = 2.0  # times a tube's last box: if that reaches out of the frame, its object has left


@dataclass
class Sightings:
    """What was seen in one shot, on the CPU, by frame number and in any order."""

    numbers: list[int] = field(default_factory=list)
    detected: dict[int, Tensor] = field(default_factory=dict)  # [N, 5 + C]: corners, score, colours
    cameras: dict[int, Tensor] = field(default_factory=dict)  # [3, 3], from the frame before


def add_look_alikes(
    findings: Findings, shot: Sightings, marked: SparseBoxes, settings: DiscoverySettings, video: VideoInfo
) -> None:
    """``marked`` holds the marked object's boxes in this shot, if any. Each is its frame's first detection."""
    frames = marked.rows.new_tensor(sorted(shot.numbers))
    marked = replace(marked, columns=torch.searchsorted(frames, marked.columns))
    seen = _link(shot, frames, marked, findings.endings[0])
    scores, weak = _judge(seen, settings.threshold, len(shot.detected))
    best = torch.zeros_like(scores).scatter_reduce(0, seen.rows, seen.box_scores, "amax")
    seen = seen[best[seen.rows] > settings.threshold]
    boxes = SparseBoxes.concatenate([seen, fill_gaps(seen, frames, seen.columns.diff() <= _MAX_FILLED)])
    if len(marked):  # the follower's boxes take the place of the tracker's
        beyond = (boxes.columns < marked.columns.min()) | (boxes.columns > marked.columns.max())
        boxes = boxes[(boxes.rows > 0) | beyond]
    merits = (scores - 2 * weak)[boxes.rows].masked_fill(boxes.rows == 0, torch.inf)
    boxes = boxes[merits.argsort(descending=True, stable=True)]
    boxes = boxes[boxes.columns.argsort(stable=True)]
    boxes = boxes[group_ranks(boxes.columns) + torch.isin(boxes.columns, marked.columns) < settings.max_objects]

    offset, findings.last_row = findings.last_row, findings.last_row + len(scores)
    boxes = replace(boxes, rows=boxes.rows + offset * (boxes.rows > 0))
    findings.parts.append(replace(boxes, columns=frames[boxes.columns]))
    for row in weak[1:].nonzero()[:, 0].tolist():
        findings.rejections[offset + 1 + row] = "not kept: it looks too little like the marked object"
    _note_endings(findings, boxes, marked, len(frames), video)
    if settings.prune and len(marked):
        still = torch.eye(3, device="cpu")  # the first frame has none before it
        cameras = torch.stack([shot.cameras.get(number, still) for number in frames.tolist()])
        for row, column in find_strays(SparseBoxes.concatenate([marked, boxes]), cameras):
            findings.prune(row, int(frames[column]))


def _link(shot: Sightings, frames: Tensor, marked: SparseBoxes, endings: dict[int, str]) -> SparseBoxes:
    """The detections by track and then by frame. Track 0 is the marked object, also beyond where it was lost."""
    searched = sorted(shot.detected)
    table = torch.cat([shot.detected[number] for number in searched])
    times = torch.repeat_interleave(frames.new_tensor([len(shot.detected[number]) for number in searched]))
    seen = SparseBoxes(times, torch.searchsorted(frames, frames.new_tensor(searched))[times], table[:, :4], table[:, 4])
    if not len(seen):
        return seen
    detections = Detections(times, seen.boxes, seen.box_scores.clamp(max=1), table[:, 5:], None)
    own = torch.isin(seen.columns, marked.columns) & (group_ranks(times) == 0)

    def link(usable: Tensor) -> SparseBoxes:
        known = own[usable].nonzero()[:, 0]
        linker = Linker(study_shot(detections.at(usable), USUAL_MAX_GAP), EVEN_COST)
        return replace(seen[usable], rows=linker.run(torch.stack([known[:-1], known[1:]])) + 1)

    # Parts and merged boxes show only beside whole tracks, and may have taken those tracks' links.
    usable = own | ~are_duplicates(link(torch.ones_like(own)))
    seen, own = link(usable), own[usable]
    if own.any():
        rows, (first, last) = seen.rows, seen.columns[own].aminmax()
        joined = rows == rows[own][0]
        rows = rows.masked_fill(joined, 0)
        for direction, beyond in ((-1, seen.columns < first), (1, seen.columns > last)):
            if endings.get(direction) != LOST[direction]:  # the next to enter is another object
                rows = rows.where(~(joined & beyond), rows.max() + 1)
        seen = replace(seen, rows=rows)
    return seen[seen.rows.argsort(stable=True)]


def _judge(seen: SparseBoxes, threshold: float, searches: int) -> tuple[Tensor, Tensor]:
    """Each track's mean score, and whether it is too weak or brief to keep."""
    rows, sightings, places = seen.rows, seen.rows.bincount(), centres(seen.boxes)
    scores = row_means(seen.box_scores, rows, len(sightings))
    offsets = (places - row_means(places, rows, len(scores))[rows]).norm(dim=1) / area(seen.boxes).sqrt()
    # Scenery that is mistaken for an object stays where it is.
    needed = threshold * torch.where(row_means(offsets, rows, len(scores)) < _STAYS, 1, _KEPT)
    return scores, (scores < needed) | (sightings < min(_MIN_SIGHTINGS, searches))


def _note_endings(findings: Findings, boxes: SparseBoxes, marked: SparseBoxes, length: int, video: VideoInfo) -> None:
    """Says why each tube stops within its shot. Where the follower's box is the last, its own note stands."""
    boxes = SparseBoxes.concatenate([marked, boxes])
    near = enlarge(boxes.boxes, _AT_EDGE)
    at_edge = (near[:, :2] < 0).any(1) | (near[:, 2] > video.width) | (near[:, 3] > video.height)
    for direction, limit in ((-1, 0), (1, length - 1)):
        for tip in best_of_each(boxes.rows, direction * boxes.columns).tolist():
            if tip >= len(marked):
                why = (LEFT if at_edge[tip] else LOST)[direction]
                findings.endings[int(boxes.rows[tip])][direction] = why if boxes.columns[tip] != limit else ""
