"""Which frames and boxes of a result are training samples. Exports, datasets and streams all ask here."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.ignoring import IGNORED_SHARE, Ignored, Region
from torchtubes.ops.boxes import area, clip, intersection, iou, sides
from torchtubes.sparse import SparseBoxes, overlapping_pairs
from torchtubes.tubes import Tubes

# "keep" gives boxes, "doubtful" may be an object and so blocks its frames, "reject" is background.
Verdict = Literal["keep", "doubtful", "reject"]

DEFAULT_CLASS = "object"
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
        ignored: boxes that lie mostly here are no labels, and block no frame.
        min_size: nor are those with a side of fewer pixels than this.
    """

    min_score: float | None = None
    skip_duplicates: bool = False
    class_name: str | None = None
    class_from_folder: bool = False
    ignored: Ignored = field(default_factory=Ignored)
    min_size: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.min_size < math.inf:
            raise InputError(f"The minimum size must be 0 pixels or more, got {self.min_size}.")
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


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples:
    """The ``N`` boxes to train on in one video, ordered by frame, on the CPU."""

    frames: Tensor  # [N]
    boxes: Tensor  # [N, 4], inside the frame
    tube_ids: Tensor  # [N]
    scores: Tensor  # [N], of each box's tube
    box_scores: Tensor  # [N]
    ignored_frames: Tensor  # [M], each among ``frames``
    ignored_boxes: Tensor  # [M, 4]: regions that are neither label nor background
    left_out: Counter[str]  # how many frames are no samples, by the reason

    def __len__(self) -> int:
        return len(self.frames)

    def by_frame(self) -> Iterator[tuple[int, slice]]:
        """Yields each frame that is a sample, with the rows that hold its boxes."""
        frames, counts = self.frames.unique_consecutive(return_counts=True)
        for frame, count, end in zip(frames.tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True):
            yield frame, slice(end - count, end)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        tensors = [item.name for item in fields(cls) if item.name != "left_out"]
        left_out = sum((part.left_out for part in parts), Counter[str]())
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in tensors}, left_out=left_out)

    def only(self, frames: Tensor) -> Self:
        """The samples among ``frames``."""
        stays, ignored_stays = torch.isin(self.frames, frames), torch.isin(self.ignored_frames, frames)
        parts = {name: getattr(self, name)[stays] for name in ("frames", "boxes", "tube_ids", "scores", "box_scores")}
        parts |= {name: getattr(self, name)[ignored_stays] for name in ("ignored_frames", "ignored_boxes")}
        return replace(self, **parts)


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
    """The boxes of kept tubes, in the frames where nothing else may be an object.

    An object without a box teaches a detector that it is background, so a frame with a doubtful box is left out
    whole. ``reviewed`` holds a reader's verdicts by tube id, which override the scores, and ``regions`` what is to
    be ignored in this video alone.
    """
    tubes = tubes.to("cpu")
    labels, blocking, ignored = sort_boxes(tubes, selection, reviewed or {}, regions)
    length, damaged = len(tubes.frames), _damaged(tubes)
    usable = ~damaged[tubes.frames]
    left_out = Counter({"damaged": int(damaged.sum())})
    unlabelled = ~_marked(labels.columns, length)
    for reason, lost in (
        ("with a doubtful tube", _marked(blocking.columns, length)),
        ("with only ignored or small boxes", unlabelled & _marked(ignored.columns, length)),
        ("with no kept tube", unlabelled),
    ):
        left_out[reason] = int((usable & lost).sum())
        usable &= ~lost
    if selection.skip_duplicates:
        duplicates = _duplicates(labels[usable[labels.columns]], tubes.frames.tolist(), tubes.video.fps or 25)
        left_out["duplicates"], usable[duplicates] = len(duplicates), False

    labels = labels[usable[labels.columns]]
    ignored_frames, ignored_boxes = _unsure(ignored[usable[ignored.columns]], regions, tubes, tubes.frames[usable])
    return Samples(
        frames=tubes.frames[labels.columns],
        boxes=labels.boxes,
        tube_ids=tubes.ids[labels.rows],
        scores=tubes.scores[labels.rows],
        box_scores=labels.box_scores,
        ignored_frames=ignored_frames,
        ignored_boxes=ignored_boxes,
        left_out=+left_out,
    )


def sort_boxes(
    tubes: Tubes, selection: Selection, reviewed: Mapping[int, Verdict], regions: Sequence[Region]
) -> tuple[SparseBoxes, SparseBoxes, SparseBoxes]:
    """The labels, by frame; the doubtful boxes that block their frames; and the ignored boxes. All are clipped."""
    judged = zip(tubes.ids.tolist(), judge_tubes(tubes, selection.min_score), strict=True)
    verdicts = [reviewed.get(tube_id, verdict) for tube_id, verdict in judged]
    kept = tubes.keep.new_tensor([verdict == "keep" for verdict in verdicts])
    doubtful = tubes.keep.new_tensor([verdict == "doubtful" for verdict in verdicts])

    objects = replace(tubes.sparse, boxes=clip(tubes.sparse.boxes, tubes.video.height, tubes.video.width))
    objects = objects[(kept | doubtful)[objects.rows] & (sides(objects.boxes) >= MIN_SIDE).all(1)]
    is_ignored = _is_ignored(objects, tubes, selection, regions)
    ignored, objects = objects[is_ignored], objects[~is_ignored]
    labels = _without_repeats(objects[kept[objects.rows]], tubes.keep)
    labels = labels[labels.columns.argsort(stable=True)]
    doubts = objects[doubtful[objects.rows]]
    repeats, _, _ = overlapping_pairs(doubts, labels, REPEAT_IOU)
    return labels, doubts[~_marked(repeats, len(doubts))], ignored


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


def _unsure(ignored: SparseBoxes, regions: Sequence[Region], tubes: Tubes, frames: Tensor) -> tuple[Tensor, Tensor]:
    """The frames and boxes of ``ignored``, and of ``regions`` in each of ``frames`` that they cover."""
    parts = [(tubes.frames[ignored.columns], ignored.boxes)]
    for region in regions:
        box = clip(ignored.boxes.new_tensor(region.box), tubes.video.height, tubes.video.width)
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
