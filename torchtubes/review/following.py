"""Following one box of a tube into the frames around it."""

from collections.abc import Callable
from threading import Lock

import torch
from torch.nn.functional import interpolate

from torchtubes.annotations.edits import Key, Place
from torchtubes.errors import InputError
from torchtubes.io.video import read_frames
from torchtubes.ops.boxes import sides
from torchtubes.review.collection import Collection
from torchtubes.review.editing import act
from torchtubes.review.pictures import Pictures
from torchtubes.review.video import ReviewedVideo, rounded
from torchtubes.tubes import Tubes

REACH = 100  # processed frames each way; more takes longer, and lets a lost object gather more wrong boxes
_WORKING_SIDE = 960  # larger frames are shrunk to this, as all of them are held in memory
_SMALLEST_SIDE = 16  # of the box, which shrinking must leave large enough to follow

Discover = Callable[..., Tubes]  # called as ``torchtubes.discover`` is


class Follower:
    """Follows one box at a time. ``progress`` is the share of that which is done, or None when it is idle."""

    def __init__(self, collection: Collection, pictures: Pictures, discover: Discover) -> None:
        self._collection, self._pictures, self._discover = collection, pictures, discover
        self._turn = Lock()
        self.progress: float | None = None

    def follow(self, id: Key, title: str, video: str, key: Key, frame: int) -> None:
        """Saves the boxes that it finds in the frames where the tube has none."""
        with self._turn:
            self.progress = 0.0
            try:
                found = self._find(video, key, frame)
            finally:
                self.progress = None
        with self._collection.lock:
            own = _boxes_by_frame(self._collection.video(video), key)  # afresh: a person may have gone on meanwhile
            if not (new := {number: box for number, box in found.items() if number not in own}):
                raise InputError("The object was found in no nearby frame where its tube lacks a box.")
            act(self._collection, id, title, [Place(video=video, target=key, frames=[*new], boxes=[*new.values()])])

    def _find(self, video: str, key: str, frame: int) -> dict[int, list[float]]:
        with self._collection.lock:
            reviewed, summary = self._collection.video(video), self._collection.summary(video)
        own, column = _boxes_by_frame(reviewed, key), reviewed.column_of(frame)
        if column is None or frame not in own:
            raise InputError(f"That tube has no box in frame {frame}.")
        frames = summary.frames[max(column - REACH, 0) : column + REACH + 1].tolist()
        box, info = torch.tensor(own[frame]), reviewed.tubes.video
        scale = min(
            max(_WORKING_SIDE / max(info.width, info.height), _SMALLEST_SIDE / (sides(box).min().item() or 1)), 1
        )
        size = round(info.height * scale), round(info.width * scale)
        clip = torch.empty(len(frames), 3, *size, dtype=torch.uint8)
        for place, (_, pixels) in enumerate(read_frames(self._pictures.locate(summary), frames)):
            clip[place] = interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]

        def advance(count: int) -> None:
            self.progress = min((self.progress or 0) + count / len(frames), 1)

        tubes = self._discover(
            clip, box * scale, frame=frames.index(frame), preset="offline", max_objects=1, progress=advance
        )
        found = tubes.of_tube(0)
        numbers = [frames[place] for place in tubes.frames[found.columns].tolist()]
        return dict(zip(numbers, rounded(found.boxes / scale), strict=True))


def _boxes_by_frame(video: ReviewedVideo, key: str) -> dict[int, list[float]]:
    if key not in video.keys:
        raise InputError("That tube is gone.")
    own = video.tubes.of_tube(video.keys.index(key))
    return dict(zip(video.tubes.frames[own.columns].tolist(), own.boxes.tolist(), strict=True))
