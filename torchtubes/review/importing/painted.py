"""The painted regions of an export, which a tool may hand back as ordinary boxes."""

from collections import defaultdict
from dataclasses import replace

import torch

from torchtubes.annotations.edits import Ignore
from torchtubes.annotations.ignoring import IGNORED_SHARE, Region
from torchtubes.annotations.table import Annotations
from torchtubes.annotations.unsure import grown
from torchtubes.export.bundle import Label
from torchtubes.ops.boxes import area, clip, intersection, iou
from torchtubes.review.video import ReviewedVideo
from torchtubes.sparse import SparseBoxes, fill_gaps, overlapping_pairs, overlaps_any
from torchtubes.tracking.tracks import REPEAT_IOU

_COPY_IOU = 0.95
_ROUNDING = 0.6  # pixels. Any more, and a person may just have enlarged the box of a tube that is not unsure now


def without_painted(video: ReviewedVideo, frames: dict[int, list[Label]]) -> tuple[dict[int, list[Label]], set[str]]:
    """The other labels of each frame, and the keys of the tubes that the export turns out to have painted.

    The review may have changed since the export, so this looks at all that could have been painted.
    """
    listed = [(frame, label) for frame, labels in frames.items() for label in labels]
    boxes = _as_sparse(video, frames)
    numbers, info = video.tubes.frames[boxes.columns], video.tubes.video
    unsure = SparseBoxes.concatenate([grown(video.unsure_boxes, info), video.ignored_boxes])
    is_painted, keys = overlaps_any(boxes, unsure, _COPY_IOU), set()
    for table in video.source, video.table:
        places, rows = _grown_copies(boxes, table, table.tubes.sparse)
        keys |= {table.rows[row].key for row in rows}
        is_painted[places] = True
        is_painted[_grown_copies(boxes, table, fill_gaps(table.tubes.sparse, table.tubes.frames))[0]] = True

    is_crowd = is_painted.new_tensor([label.ignored for _, label in listed])
    drawn = {Region(tuple(e.box), e.first, e.last) for e in video.edits if isinstance(e, Ignore) and e.box}
    for region in (*drawn, *video.labelled.selection.ignored.regions(info)):
        box = clip(boxes.boxes.new_tensor(region.box), info.height, info.width)
        inside = is_crowd & (intersection(boxes.boxes, box) >= IGNORED_SHARE * area(boxes.boxes))
        is_painted |= region.covers(numbers) & (inside | (iou(boxes.boxes, box) >= _COPY_IOU))

    rest = defaultdict(list)
    for (frame, label), painted in zip(listed, is_painted.tolist(), strict=True):
        if not painted:
            rest[frame].append(label)
    return {frame: rest[frame] for frame in sorted(frames)}, keys


def _as_sparse(video: ReviewedVideo, frames: dict[int, list[Label]]) -> SparseBoxes:
    """The labels in order, each in a row of its own."""
    numbers = torch.tensor([frame for frame, labels in frames.items() for _ in labels], dtype=torch.int64)
    boxes = torch.tensor([label.box for labels in frames.values() for label in labels]).float().reshape(-1, 4)
    columns = torch.searchsorted(video.tubes.frames, numbers)
    return SparseBoxes(torch.arange(len(boxes)), columns, boxes, torch.ones(len(boxes)))


def _grown_copies(boxes: SparseBoxes, table: Annotations, own: SparseBoxes) -> tuple[list[int], list[int]]:
    """The places of the ``boxes`` that are one of the table's ``own`` as an export grows it, and that one's row."""
    own = replace(own, boxes=clip(own.boxes, table.video.height, table.video.width))
    larger = grown(own, table.video)
    places, theirs, _ = overlapping_pairs(boxes, larger, REPEAT_IOU)
    to_larger, to_own = ((boxes.boxes[places] - other.boxes[theirs]).abs().amax(1) for other in (larger, own))
    is_copy = (to_larger <= _ROUNDING) & (to_larger < to_own)  # the frame's edges can leave a box no room to grow
    return places[is_copy].tolist(), own.rows[theirs[is_copy]].tolist()
