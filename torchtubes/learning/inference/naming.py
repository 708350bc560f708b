"""Which of the earlier tubes each new track has its class from. A named object keeps its name."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.annotations.table import Annotations, Row
from torchtubes.sparse import SparseBoxes, best_of_each, overlapping_pairs
from torchtubes.tracking.tracks import REPEAT_IOU, Tracks

_NOBODY = Row(origin="appearance")


def split_between_names(tracks: Tracks, earlier: SparseBoxes, table: Annotations) -> Tracks:
    """Cuts each track where it passes from a named tube to one of another name. ``earlier`` are the table's boxes."""
    boxes = tracks.boxes[tracks.boxes.columns.argsort(stable=True)]
    boxes = boxes[boxes.rows.argsort(stable=True)]
    places, donors = _donors(boxes, earlier, table)
    numbers = {name: number for number, name in enumerate({row.name for row in table.rows})}
    names = places.new_tensor([numbers[row.name] for row in table.rows])[donors]
    starts = boxes.rows.diff(prepend=boxes.rows.new_tensor([-1])) > 0
    starts[places[1:][(names.diff() != 0) & (boxes.rows[places].diff() == 0)]] = True
    origins = boxes.rows[starts]
    return Tracks(replace(boxes, rows=starts.cumsum(0) - 1), tracks.scores[origins], tracks.embeddings[origins])


def inherited_names(boxes: SparseBoxes, count: int, earlier: SparseBoxes, table: Annotations) -> list[Row]:
    """For each of ``count`` tracks, the row of the named tube that it follows, or else a row with no name."""
    places, donors = _donors(boxes, earlier, table)
    (tracks, donors), times = torch.stack([boxes.rows[places], donors]).unique(dim=1, return_counts=True)
    best = best_of_each(tracks, _merits(times, donors, table))
    found = dict(zip(tracks[best].tolist(), donors[best].tolist(), strict=True))
    return [table.rows[found[track]] if track in found else _NOBODY for track in range(count)]


def _donors(boxes: SparseBoxes, earlier: SparseBoxes, table: Annotations) -> tuple[Tensor, Tensor]:
    """The ascending places of the boxes that lie on a named tube which their track follows, and that tube's row."""
    # A group's name says little of a tube that was never exported.
    named = table.where(lambda row: row.own_name) | (table.where(lambda row: row.name) & table.judged("keep"))
    earlier = earlier[(named & ~table.judged("reject"))[earlier.rows]]
    places, theirs, _ = overlapping_pairs(boxes, earlier, REPEAT_IOU)
    tracks, donors = boxes.rows[places], earlier.rows[theirs]
    _, pairs, times = (tracks * len(table) + donors).unique(return_inverse=True, return_counts=True)
    follows = 2 * times[pairs] > torch.minimum(boxes.rows.bincount()[tracks], earlier.rows.bincount()[donors])
    places, donors, times = places[follows], donors[follows], times[pairs][follows]
    best = best_of_each(places, _merits(times, donors, table))
    return places[best], donors[best]


def _merits(times: Tensor, donors: Tensor, table: Annotations) -> Tensor:
    """A name on the tube itself comes before a group's, and then the tube that is followed for longer."""
    return times + (len(table.tubes.frames) + 1) * table.where(lambda row: row.own_name)[donors]
