"""Which frames and boxes of a result are training samples. Exports, datasets and streams all ask here."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchtubes.annotations.ignoring import IGNORED_SHARE, Region
from torchtubes.annotations.painting import Painting
from torchtubes.annotations.repeats import without_repeats
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.annotations.unsure import grown, mostly_unsure, surely_empty
from torchtubes.ops.boxes import area, clip, intersection, iou, sides
from torchtubes.sparse import SparseBoxes, fill_gaps, overlaps_any
from torchtubes.tracking.tracks import REPEAT_IOU
from torchtubes.tubes import Tubes

DUPLICATE_IOU = 0.8
MIN_SIDE = 1.0  # pixels; detectors refuse boxes without area


class Place(NamedTuple):
    """One image of some ``Samples``: its frame, and the half-open spans of its boxes and of its unsure regions."""

    frame: int
    start: int
    stop: int
    unsure_start: int
    unsure_stop: int

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def unsure_rows(self) -> slice:
        return slice(self.unsure_start, self.unsure_stop)


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """The ``N`` boxes to train on in one video and their ``F`` images, ordered by frame, on the CPU."""

    images: Tensor  # [F], the frames that are samples. Those with no box are background images
    frames: Tensor  # [N]
    boxes: Tensor  # [N, 4], inside the frame
    tube_ids: Tensor  # [N]
    scores: Tensor  # [N], of each box's tube
    box_scores: Tensor  # [N]
    unsure_frames: Tensor  # [M], each among ``images``
    unsure_boxes: Tensor  # [M, 4]: regions that are neither label nor background
    painted: bool  # whether those are painted out
    left_out: Counter[str]  # how many frames are no samples, by the reason

    def __len__(self) -> int:
        return len(self.frames)

    def table(self) -> Tensor:
        """Tensor[F, 5]: each image's ``Place``."""
        lists = self.frames, self.unsure_frames
        ends = [torch.searchsorted(frames, self.images, right=right) for frames in lists for right in (False, True)]
        return torch.stack([self.images, *ends], 1)

    def places(self) -> list[Place]:
        return [Place(*row) for row in self.table().tolist()]

    def by_frame(self) -> Iterator[tuple[int, slice]]:
        """Yields each frame that is a sample, with the rows that hold its boxes."""
        return ((place.frame, place.rows) for place in self.places())

    def painting(self, place: Place) -> Painting:
        return Painting.of(self.unsure_boxes[place.unsure_rows], self.boxes[place.rows]) if self.painted else Painting()

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> tuple[Self, Tensor]:
        """Several videos' samples in one, and their ``table``, which the whole cannot work out as its frames repeat."""
        names = [item.name for item in fields(cls) if item.name not in ("painted", "left_out")]
        tensors = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
        tables, boxes, regions = [], 0, 0
        for part in parts:
            tables.append(part.table() + part.images.new_tensor([0, boxes, boxes, regions, regions]))
            boxes, regions = boxes + len(part), regions + len(part.unsure_frames)
        left_out = sum((part.left_out for part in parts), Counter[str]())
        return cls(**tensors, painted=parts[0].painted, left_out=left_out), torch.cat(tables)

    def only(self, frames: Tensor) -> Self:
        """The samples among ``frames``."""
        groups = ["images"], ["frames", "boxes", "tube_ids", "scores", "box_scores"], ["unsure_frames", "unsure_boxes"]
        parts: dict[str, Any] = {}
        for names in groups:
            stays = torch.isin(getattr(self, names[0]), frames)
            parts |= {name: getattr(self, name)[stays] for name in names}
        return replace(self, **parts)


class SortedBoxes(NamedTuple):
    """A video's boxes by what becomes of them, all clipped. Rejected boxes and repeats are in none."""

    labels: SparseBoxes  # in frame order
    doubts: SparseBoxes
    gaps: SparseBoxes  # guesses, where a kept or doubtful tube has no box between two that it has
    ignored: SparseBoxes

    @property
    def unsure(self) -> SparseBoxes:
        return SparseBoxes.concatenate([self.doubts, self.gaps])

    def blocked(self, tubes: Tubes, selection: Selection) -> Tensor:
        """Tensor[T]: the frames that are too unsure to be samples."""
        unsure, labelled = (_marked(boxes.columns, len(tubes.frames)) for boxes in (self.unsure, self.labels))
        if selection.unsure == "skip":
            return unsure
        return (unsure & ~labelled) | mostly_unsure(grown(self.unsure, tubes.video), self.labels, tubes)


def select_samples(table: Annotations, selection: Selection) -> Samples:
    """The boxes of kept tubes, the regions beside them that may be an object, and a few frames that are empty.

    An object without a box teaches a detector that it is background, so such regions are painted out.
    """
    tubes, found = table.tubes, sort_boxes(table, selection)
    labels, length, damaged = found.labels, len(tubes.frames), _damaged(tubes)
    intact, unlabelled = ~damaged[tubes.frames], ~_marked(labels.columns, length)
    usable, left_out = intact.clone(), Counter({"damaged": int(damaged.sum())})
    for reason, lost in (
        ("too unsure", found.blocked(tubes, selection)),
        ("with only ignored or small boxes", unlabelled & _marked(found.ignored.columns, length)),
        ("with no kept tube", unlabelled),
    ):
        left_out[reason] = int((usable & lost).sum())
        usable &= ~lost
    if selection.skip_duplicates:
        duplicates = _duplicates(labels[usable[labels.columns]], tubes.frames.tolist(), tubes.video.fps or 25)
        left_out["duplicates"], usable[duplicates] = len(duplicates), False

    # A low score is no proof that nothing is there, but a reader's word is.
    stirring = _marked(table.boxes_of(table.where(lambda row: row.verdict != "reject")).columns, length)
    empty = intact & ~stirring & surely_empty(SparseBoxes.concatenate(found), tubes)
    backgrounds = _backgrounds(empty, int(usable.sum()), selection.background_fraction)
    left_out["with no kept tube"] -= len(backgrounds)
    usable[backgrounds] = True

    labels, images = labels[usable[labels.columns]], tubes.frames[usable]
    unsure = SparseBoxes.concatenate([grown(found.unsure, tubes.video), found.ignored])
    regions = [*table.regions.values(), *selection.ignored.regions(tubes.video)]
    unsure_frames, unsure_boxes = _with_regions(unsure[usable[unsure.columns]], regions, tubes, images)
    return Samples(
        images=images,
        frames=tubes.frames[labels.columns],
        boxes=labels.boxes,
        tube_ids=tubes.ids[labels.rows],
        scores=tubes.scores[labels.rows],
        box_scores=labels.box_scores,
        unsure_frames=unsure_frames,
        unsure_boxes=unsure_boxes,
        painted=selection.unsure == "paint",
        left_out=+left_out,
    )


def sort_boxes(table: Annotations, selection: Selection) -> SortedBoxes:
    tubes, regions = table.tubes, [*table.regions.values()]
    kept = table.judged("keep", min_score=selection.min_score)
    doubtful = table.judged("doubtful", min_score=selection.min_score)

    def in_view(boxes: SparseBoxes) -> SparseBoxes:
        boxes = replace(boxes, boxes=clip(boxes.boxes, tubes.video.height, tubes.video.width))
        return boxes[(sides(boxes.boxes) >= MIN_SIDE).all(1)]

    own = table.boxes_of(kept | doubtful)
    objects = in_view(own)
    gaps = _apart_from(in_view(_where_not_absent(fill_gaps(own, tubes.frames), table)), objects)
    is_ignored, gap_is_ignored = (_is_ignored(boxes, tubes, selection, regions) for boxes in (objects, gaps))
    ignored, objects = SparseBoxes.concatenate([objects[is_ignored], gaps[gap_is_ignored]]), objects[~is_ignored]
    labels = without_repeats(objects[kept[objects.rows]], table)
    labels = labels[labels.columns.argsort(stable=True)]

    # Who deleted a box in a complete frame has seen what lies there, whatever other tubes suspect.
    withdrawn = table.boxes_of(table.where(lambda row: row.origin == "withdrawn"))
    seen = SparseBoxes.concatenate([labels, in_view(withdrawn[table.complete[withdrawn.columns]])])
    doubts, gaps = _apart_from(objects[doubtful[objects.rows]], seen), _apart_from(gaps[~gap_is_ignored], seen)
    return SortedBoxes(labels, doubts, gaps, ignored)


def _where_not_absent(gaps: SparseBoxes, table: Annotations) -> SparseBoxes:
    absent = [frame * len(table) + place for place, row in enumerate(table.rows) for frame in row.absent]
    return gaps[~torch.isin(table.tubes.frames[gaps.columns] * len(table) + gaps.rows, gaps.rows.new_tensor(absent))]


def _apart_from(boxes: SparseBoxes, others: SparseBoxes) -> SparseBoxes:
    return boxes[~overlaps_any(boxes, others, REPEAT_IOU)]


def _backgrounds(empty: Tensor, labelled: int, fraction: float) -> Tensor:
    """Columns spread evenly over the ``empty`` ones, to make up ``fraction`` of the samples."""
    columns = empty.nonzero()[:, 0]
    return columns[spread(len(columns), round(labelled * fraction / (1 - fraction)))]


def spread(length: int, count: int) -> list[int]:
    """The middles of ``count`` equal parts of ``range(length)``, or all of it."""
    count = min(count, length)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


def _marked(places: Tensor, length: int) -> Tensor:
    return places.new_zeros(length, dtype=torch.bool).index_fill_(0, places, True)


def _damaged(tubes: Tubes) -> Tensor:
    """Whether each frame number is damaged, up to the last one that is processed or damaged."""
    spans = tubes.video.damaged
    damaged = tubes.keep.new_zeros(max([0, *(tubes.frames[-1:] + 1).tolist(), *(stop for _, stop in spans)]))
    for first, stop in spans:
        damaged[first:stop] = True
    return damaged


def _is_ignored(objects: SparseBoxes, tubes: Tubes, selection: Selection, regions: Sequence[Region]) -> Tensor:
    boxes = objects.boxes
    ignored = (sides(boxes) < selection.min_size).any(1) | selection.ignored.hides(boxes, tubes.video)
    for region in regions:
        inside = intersection(boxes, boxes.new_tensor(region.box)) >= IGNORED_SHARE * area(boxes)
        ignored |= inside & region.covers(tubes.frames[objects.columns])
    return ignored


def _with_regions(
    unsure: SparseBoxes, regions: Sequence[Region], tubes: Tubes, frames: Tensor
) -> tuple[Tensor, Tensor]:
    """The frames and boxes of ``unsure``, and of ``regions`` in each of ``frames`` that they cover."""
    parts = [(tubes.frames[unsure.columns], unsure.boxes)]
    for region in regions:
        box = clip(unsure.boxes.new_tensor(region.box), tubes.video.height, tubes.video.width)
        covered = frames[region.covers(frames) & (area(box) > 0)]
        parts.append((covered, box.expand(len(covered), 4)))
    frames, boxes = map(torch.cat, zip(*parts, strict=True))
    order = frames.argsort(stable=True)
    return frames[order], boxes[order]


def _duplicates(labels: SparseBoxes, frames: list[int], fps: float) -> list[int]:
    """The columns with the same objects in the same places as the last frame taken. ``labels`` are in frame order.

    One frame a second is taken regardless: under a camera that follows its object, the picture changes and the
    box does not.
    """
    columns, counts = (part.tolist() for part in labels.columns.unique_consecutive(return_counts=True))
    duplicates: list[int] = []
    taken_frame, taken_rows, taken_boxes = -math.inf, labels.rows, labels.boxes
    for column, rows, boxes in zip(columns, labels.rows.split(counts), labels.boxes.split(counts), strict=True):
        same_objects = frames[column] - taken_frame < fps and rows.equal(taken_rows)
        if same_objects and iou(boxes, taken_boxes).min() >= DUPLICATE_IOU:
            duplicates.append(column)
        else:
            taken_frame, taken_rows, taken_boxes = frames[column], rows, boxes
    return duplicates
