"""Which frames and boxes of a result are training samples. Exports, datasets and streams all ask here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from torchvision.ops import box_iou, clip_boxes_to_image

from torchtubes.errors import InputError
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
    """

    min_score: float | None = None
    skip_duplicates: bool = False
    class_name: str | None = None
    class_from_folder: bool = False

    def __post_init__(self) -> None:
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

    def __len__(self) -> int:
        return len(self.frames)

    def by_frame(self) -> Iterator[tuple[int, slice]]:
        """Yields each frame that is a sample, with the rows that hold its boxes."""
        frames, counts = self.frames.unique_consecutive(return_counts=True)
        for frame, count, end in zip(frames.tolist(), counts.tolist(), counts.cumsum(0).tolist(), strict=True):
            yield frame, slice(end - count, end)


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


def select_samples(tubes: Tubes, selection: Selection, reviewed: Mapping[int, Verdict] | None = None) -> Samples:
    """The boxes of kept tubes, in the frames where nothing else may be an object.

    An object without a box teaches a detector that it is background, so a frame with a doubtful box is left out
    whole. ``reviewed`` holds a reader's verdicts by tube id, which override the scores.
    """
    tubes, reviewed = tubes.to("cpu"), reviewed or {}
    judged = zip(tubes.ids.tolist(), judge_tubes(tubes, selection.min_score), strict=True)
    verdicts = [reviewed.get(tube_id, verdict) for tube_id, verdict in judged]
    boxes = clip_boxes_to_image(tubes.boxes, (tubes.video.height, tubes.video.width))
    visible = tubes.visible & (boxes[..., 2:] - boxes[..., :2] >= MIN_SIDE).all(-1)

    kept = visible.new_tensor([verdict == "keep" for verdict in verdicts])
    used = visible & (kept & tubes.keep)[:, None]  # [K, T]
    for row in (kept & ~tubes.keep).nonzero()[:, 0].tolist():
        used[row] = _new_objects(boxes, visible, used, row)
    usable = used.any(0)  # [T]
    for row, verdict in enumerate(verdicts):
        if verdict == "doubtful":
            usable &= ~_new_objects(boxes, visible, used, row)
    if selection.skip_duplicates:
        usable = _without_duplicates(boxes, used, usable, tubes.frames.tolist(), tubes.video.fps or 25)

    columns, rows = (used & usable).T.nonzero(as_tuple=True)
    return Samples(
        frames=tubes.frames[columns],
        boxes=boxes[rows, columns],
        tube_ids=tubes.ids[rows],
        scores=tubes.scores[rows],
        box_scores=tubes.box_scores[rows, columns],
    )


def _new_objects(boxes: Tensor, visible: Tensor, used: Tensor, row: int) -> Tensor:
    """Tensor[T]: where tube ``row`` has a box that does not just repeat a used one."""
    columns = visible[row].nonzero()[:, 0]
    overlap = box_iou(boxes[row, columns, None], boxes[:, columns].transpose(0, 1))[:, 0]  # [columns, K]
    repeats = ((overlap >= REPEAT_IOU) & used[:, columns].T).any(1)
    return visible[row].index_put((columns,), ~repeats)


def _without_duplicates(boxes: Tensor, used: Tensor, usable: Tensor, frames: list[int], fps: float) -> Tensor:
    """Tensor[T]: ``usable`` less the frames with the same objects in the same places as the last frame taken.

    One frame a second is taken regardless: under a camera that follows its object, the picture changes and the
    box does not.
    """
    taken, last = torch.zeros_like(usable), None
    for column in usable.nonzero()[:, 0].tolist():
        rows = used[:, column]
        if last is not None and frames[column] - frames[last] < fps and rows.equal(used[:, last]):
            overlap = box_iou(boxes[rows, column], boxes[rows, last]).diagonal()
            if overlap.min() >= DUPLICATE_IOU:
                continue
        taken[column], last = True, column
    return taken
