"""Which frames and boxes of a result are training samples. Exports, datasets and streams all ask here."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, get_args

import torch
from torch import Tensor

from torchtubes.annotations.ignoring import IGNORED_SHARE, Ignored, Region
from torchtubes.annotations.painting import Painting
from torchtubes.annotations.unsure import grown, mostly_unsure, surely_empty
from torchtubes.errors import InputError
from torchtubes.ops.boxes import area, clip, intersection, iou, sides
from torchtubes.sparse import SparseBoxes, fill_gaps, overlapping_pairs, overlaps_any
from torchtubes.tubes import Tubes

# "keep" gives boxes, "doubtful" may be an object and so is unsure, "reject" is background.
Verdict = Literal["keep", "doubtful", "reject"]
# What becomes of a frame with an unsure region: it is painted out, or the frame is left out.
Unsure = Literal["paint", "skip"]

DEFAULT_CLASS = "object"
BACKGROUND_FRACTION = 0.1
DOUBTFUL_SCORE = 0.25
REPEAT_IOU = 0.5
DUPLICATE_IOU = 0.8
MIN_SIDE = 1.0  # pixels; detectors refuse boxes without area


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to train on, and under which class.

    Attributes:
        min_score: use the tubes that score at least this, in place of those marked ``keep``.
        skip_duplicates: leave out frames whose boxes have hardly moved since the last sample.
        class_name: the class of every tube; "object" when not given.
        class_from_folder: the class is the name of the folder that holds the video.
        ignored: boxes that lie mostly here are no labels, and cost no frame.
        min_size: nor are those with a side of fewer pixels than this.
        unsure: "paint" hides unsure regions. "skip" paints nothing, and leaves out frames with a doubtful box or a gap.
        background_fraction: the share of a video's samples that are surely empty frames, where it has enough.
    """

    min_score: float | None = None
    skip_duplicates: bool = False
    class_name: str | None = None
    class_from_folder: bool = False
    ignored: Ignored = field(default_factory=Ignored)
    min_size: float = 0.0
    unsure: Unsure = "paint"
    background_fraction: float = BACKGROUND_FRACTION

    def __post_init__(self) -> None:
        if not 0 <= self.min_size < math.inf:
            raise InputError(f"The minimum size must be 0 pixels or more, got {self.min_size}.")
        if self.unsure not in get_args(Unsure):
            raise InputError(f"Unknown treatment of unsure regions {self.unsure!r}. Choose from paint, skip.")
        if not 0 <= self.background_fraction < 1:
            raise InputError(f"The background fraction must be at least 0 and under 1, got {self.background_fraction}.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise InputError(f"The score threshold must lie in 0..1, got {self.min_score}.")
        if self.class_name is not None and self.class_from_folder:
            raise InputError("Give a class name or take the class from the folder, not both.")
        if self.class_name is not None and not self.class_name.strip():
            raise InputError(f"The class name {self.class_name!r} is blank. Give a word, such as 'person'.")

    def class_of(self, video_path: str | None) -> str:
        if not self.class_from_folder:
            return (self.class_name or DEFAULT_CLASS).strip()
        if video_path is None:
            raise InputError("Frames from memory have no folder to take a class from. Give a class name instead.")
        return Path(video_path).parent.name or DEFAULT_CLASS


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


def judge_tubes(tubes: Tubes, min_score: float | None = None) -> list[Verdict]:
    """Each tube's verdict when no reader has given one."""
    passing = tubes.keep if min_score is None else tubes.scores >= min_score
    verdicts: list[Verdict] = []
    for tube_id, score, keep, passes in zip(
        tubes.ids.tolist(), tubes.scores.tolist(), tubes.keep.tolist(), passing.tolist(), strict=True
    ):
        pruned = not keep and tube_id in tubes.notes  # a real object, set aside for a reason other than its score
        if passes and not pruned:
            verdicts.append("keep")
        else:
            verdicts.append("doubtful" if keep or pruned or score >= DOUBTFUL_SCORE else "reject")
    return verdicts


def select_samples(
    tubes: Tubes, selection: Selection, reviewed: Mapping[int, Verdict] | None = None, regions: Sequence[Region] = ()
) -> Samples:
    """The boxes of kept tubes, the regions beside them that may be an object, and a few frames that are empty.

    An object without a box teaches a detector that it is background, so such regions are painted out. ``reviewed``
    holds a reader's verdicts by tube id, which override the scores, and ``regions`` what is to be ignored in this
    video alone.
    """
    tubes, reviewed = tubes.to("cpu"), reviewed or {}
    found = sort_boxes(tubes, selection, reviewed, regions)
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
    unjudged = tubes.keep.new_tensor([reviewed.get(tube_id) != "reject" for tube_id in tubes.ids.tolist()])
    stirring = _marked(tubes.sparse.columns[unjudged[tubes.sparse.rows]], length)
    empty = intact & ~stirring & surely_empty(SparseBoxes.concatenate(found), tubes)
    backgrounds = _backgrounds(empty, int(usable.sum()), selection.background_fraction)
    left_out["with no kept tube"] -= len(backgrounds)
    usable[backgrounds] = True

    labels, images = labels[usable[labels.columns]], tubes.frames[usable]
    unsure = SparseBoxes.concatenate([grown(found.unsure, tubes.video), found.ignored])
    regions = [*regions, *selection.ignored.regions(tubes.video)]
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


def sort_boxes(
    tubes: Tubes, selection: Selection, reviewed: Mapping[int, Verdict], regions: Sequence[Region]
) -> SortedBoxes:
    judged = zip(tubes.ids.tolist(), judge_tubes(tubes, selection.min_score), strict=True)
    verdicts = [reviewed.get(tube_id, verdict) for tube_id, verdict in judged]
    kept = tubes.keep.new_tensor([verdict == "keep" for verdict in verdicts])
    doubtful = tubes.keep.new_tensor([verdict == "doubtful" for verdict in verdicts])

    def in_view(boxes: SparseBoxes) -> SparseBoxes:
        boxes = replace(boxes, boxes=clip(boxes.boxes, tubes.video.height, tubes.video.width))
        return boxes[(sides(boxes.boxes) >= MIN_SIDE).all(1)]

    own = tubes.sparse[(kept | doubtful)[tubes.sparse.rows]]
    objects = in_view(own)
    gaps = _apart_from(in_view(fill_gaps(own, tubes.frames)), objects)
    is_ignored, gap_is_ignored = (_is_ignored(boxes, tubes, selection, regions) for boxes in (objects, gaps))
    ignored, objects = SparseBoxes.concatenate([objects[is_ignored], gaps[gap_is_ignored]]), objects[~is_ignored]
    labels = _without_repeats(objects[kept[objects.rows]], tubes.keep)
    labels = labels[labels.columns.argsort(stable=True)]
    return SortedBoxes(labels, _apart_from(objects[doubtful[objects.rows]], labels), gaps[~gap_is_ignored], ignored)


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


def _without_repeats(kept: SparseBoxes, marked_keep: Tensor) -> SparseBoxes:
    """A tube that is let in, not marked ``keep``, gives only the boxes that repeat no better tube's."""
    used = marked_keep[kept.rows]
    let_in = (~used).nonzero()[:, 0]
    own, others, _ = overlapping_pairs(kept[let_in], kept, REPEAT_IOU)
    own = let_in[own]
    box_counts = kept.rows[let_in].unique_consecutive(return_counts=True)[1].tolist()
    pair_counts = kept.rows[own].unique_consecutive(return_counts=True)[1].tolist()  # every box pairs with itself
    by_tube = zip(let_in.split(box_counts), own.split(pair_counts), others.split(pair_counts), strict=True)
    for boxes, mine, theirs in by_tube:
        repeated = mine[used[theirs]]
        used[boxes] = True
        used[repeated] = False
    return kept[used]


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
