"""Following one box of a tube into the next frames, for as long as that is surely the same object."""

from collections.abc import Callable
from threading import Lock
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import ClassName, Edit, Key
from torchtubes.errors import InputError, TorchtubesError
from torchtubes.io.video import read_frames
from torchtubes.ops.boxes import centres, iou, shift, sides
from torchtubes.result_file import Box, Frame
from torchtubes.review.collection import Collection
from torchtubes.review.editing import Outcome, act
from torchtubes.review.pictures import Pictures
from torchtubes.review.video import ReviewedVideo, rounded
from torchtubes.sparse import SparseBoxes, overlapping_pairs
from torchtubes.tracking.tracks import REPEAT_IOU
from torchtubes.tubes import Tubes

REACH = 100  # processed frames; more takes longer
_WORKING_SIDE = 960  # larger frames are shrunk to this, as all of them are held in memory
_SMALLEST_SIDE = 16  # of the box, which shrinking must leave large enough to follow
_SURE_SCORE = 0.7  # of a box, where the first has 1
_STEADY_IOU = 0.6  # of a box with where it was expected

Discover = Callable[..., Tubes]  # called as ``torchtubes.discover`` is


class _Followed(NamedTuple):
    boxes: dict[int, list[float]]  # by frame, without the one that it started from
    why_stopped: str


class Follower:
    """Follows one box at a time. ``progress`` is the share of that which is done, or None when it is idle."""

    def __init__(self, collection: Collection, pictures: Pictures, discover: Discover) -> None:
        self._collection, self._pictures, self._discover = collection, pictures, discover
        self._turn = Lock()
        self.progress: float | None = None

    def follow(self, id: Key, title: str, video: str, key: Key, frame: Frame, backwards: bool = False) -> Outcome:
        """Adds boxes to a tube, from its box in ``frame`` on."""
        with self._collection.lock:
            if self._collection.is_saved(id):
                return Outcome(saved=True, note="")
            own = self._collection.video(video).boxes_by_frame(key)
        if frame not in own:
            raise InputError(f"That tube has no box in frame {frame}.")
        boxes, why = self._find(video, key, frame, own[frame], backwards)
        with self._collection.lock:
            self._collection.read_journals()
            taken = _closed_frames(self._collection.video(video), key)  # afresh: another window may have gone on
            if not (frames := sorted(number for number in boxes if not taken(number))):
                return Outcome(saved=False, note=why)
            place = ops.Place(video=video, target=key, frames=frames, boxes=[boxes[number] for number in frames])
            return Outcome(saved=act(self._collection, id, title, [place])["saved"], note=why)

    def draw(
        self, id: Key, title: str, video: str, key: Key, frame: Frame, box: Box, name: ClassName | None = None
    ) -> Outcome:
        """Makes a tube of a box and of those that following it finds, as one action."""
        try:
            found, why = self._find(video, key, frame, box, backwards=False)
        except (TorchtubesError, OSError) as error:  # the drawn box is worth saving without them
            found, why = {}, f"It was not followed. {error}"
        draw = ops.Draw(video=video, target=key, frames=[frame, *found], boxes=[box, *found.values()], name=name)
        with self._collection.lock:
            return Outcome(saved=act(self._collection, id, title, [draw])["saved"], note=why)

    def _find(self, video: str, key: str, frame: int, box: list[float], backwards: bool) -> _Followed:
        with self._collection.lock:
            reviewed = self._collection.video(video)
        if (column := reviewed.column_of(frame)) is None:
            raise InputError(f"Frame {frame} of {reviewed.name} was not processed.")
        columns, why = _open_columns(reviewed, key, column, -1 if backwards else 1)
        if len(columns) == 1:
            return _Followed({}, why)
        frames = reviewed.tubes.frames[columns].tolist()
        found = self._track(video, frames, torch.tensor(box))
        if (sure := sure_length(found)) < len(frames):
            why = f"Following was unsure of frame {frames[sure]}"
        if met := _first_meeting(reviewed, columns[:sure], found.boxes[:sure]):
            sure, why = met[0], f"Following met tube {met[1]} in frame {frames[met[0]]}"
        return _Followed(dict(zip(frames[1:sure], rounded(found.boxes[1:sure]), strict=True)), why)

    def _track(self, video: str, frames: list[int], box: Tensor) -> SparseBoxes:
        """The boxes of the object that is at ``box`` in the first of ``frames``. Their columns are places in those."""
        with self._collection.lock:
            summary = self._collection.summary(video)
        scale = min(max(_WORKING_SIDE / max(summary.size), _SMALLEST_SIDE / (sides(box).min().item() or 1)), 1)
        width, height = (round(side * scale) for side in summary.size)

        def advance(count: int) -> None:
            self.progress = min((self.progress or 0) + count / len(frames), 1)

        with self._turn:
            self.progress = 0.0
            try:
                clip = torch.empty(len(frames), 3, height, width, dtype=torch.uint8)
                for frame, pixels in read_frames(self._pictures.locate(summary), sorted(frames)):
                    small = interpolate(pixels[None], (height, width), mode="bilinear", antialias=True)
                    clip[frames.index(frame)] = small[0]
                tubes = self._discover(clip, box * scale, frame=0, preset="offline", max_objects=1, progress=advance)
            finally:
                self.progress = None
        tubes = tubes.to("cpu")
        found = tubes.of_tube(0)
        return SparseBoxes(found.rows, tubes.frames[found.columns], found.boxes / scale, found.box_scores)


def sure_length(found: SparseBoxes) -> int:
    """How many of one object's boxes come before the first that is missing, scores low, or jumps."""
    boxes = found.boxes
    going_on = shift(boxes[1:-1], centres(boxes[1:-1]) - centres(boxes[:-2]))
    steady = iou(boxes[1:], boxes[:-1]) >= _STEADY_IOU
    steady[1:] |= iou(boxes[2:], going_on) >= _STEADY_IOU
    # Only the next step tells a fast object's first from a jump.
    steady[:1] |= (iou(boxes[2:3], going_on[:1]) >= _STEADY_IOU).any()
    sure = steady & (found.columns.diff() == 1) & (found.box_scores[1:] >= _SURE_SCORE)
    return 1 + int(sure.cumprod(0).sum())


def _open_columns(video: ReviewedVideo, key: str, column: int, step: int) -> tuple[list[int], str]:
    """``column`` and those after it that the tube may be followed into, and why there are no more."""
    frames, closed, columns = video.tubes.frames, _closed_frames(video, key), [column]
    while len(columns) <= REACH:
        if not 0 <= (following := columns[-1] + step) < len(frames):
            return columns, f"Following reached the {'end' if step > 0 else 'start'} of the video"
        if why := closed(int(frames[following])):
            return columns, why
        columns.append(following)
    return columns, f"Following goes {REACH} frames at a time"


def _closed_frames(video: ReviewedVideo, key: str) -> Callable[[int], str | None]:
    """Says of a frame why following may not put a box of the tube there."""
    own, trims = video.boxes_by_frame(key) if key in video.keys else {}, _trims(video.edits, key)

    def why(frame: int) -> str | None:
        if frame in own:
            return f"Following reached the tube's own box in frame {frame}"
        if any(frame in trim for trim in trims):
            return f"Following does not enter frame {frame}, where the tube's box was removed"
        return None

    return why


def _trims(edits: list[Edit], key: str) -> list[range]:
    """The frames that were erased from the tube, or from one that it was made of."""
    heirs = {edit.target: edit.to for edit in edits if isinstance(edit, ops.Reassign)}
    keys, trims = {key, *(old for old, heir in heirs.items() if heir == key)}, []
    for edit in reversed(edits):
        match edit:
            case ops.Erase() if edit.target in keys:
                trims.append(range(edit.first, edit.last + 1))
            case ops.Join() if edit.target in keys:
                keys.add(edit.other)
            case ops.Split() if edit.new in keys:
                keys.add(edit.target)
    return trims


def _first_meeting(video: ReviewedVideo, columns: list[int], boxes: Tensor) -> tuple[int, int] | None:
    """The place of the first of ``boxes`` that lies on another kept tube, and that tube's id.

    The tubes that the very first lies on do not count: a person may be drawing their object anew.
    """
    labels, places = video.tubes.sparse[video.has_role("label")], torch.arange(len(boxes))
    own, theirs, _ = overlapping_pairs(SparseBoxes(places, torch.tensor(columns), boxes, places), labels, REPEAT_IOU)
    rows = labels.rows[theirs]
    new = ~torch.isin(rows, rows[own == 0])
    return (int(own[new][0]), int(video.tubes.ids[rows[new][0]])) if new.any() else None
