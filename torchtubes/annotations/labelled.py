"""One video with its samples, as exports and datasets take it."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from torch import Tensor

from torchtubes.annotations.samples import Samples
from torchtubes.errors import InputError
from torchtubes.io.results import locate_video
from torchtubes.tubes import Tubes, VideoInfo

Split = Literal["train", "val"]


@dataclass(frozen=True, kw_only=True)
class LabelledVideo:
    name: str  # that of its first result
    results: list[tuple[str, Tubes]]  # by name; with no tube left in them, so that thousands fit in memory
    samples: Samples
    classes: dict[int, str]  # by tube id, for the tubes that have a sample
    origins: dict[int, tuple[str, int]]  # by tube id, its result's name and its id there
    split: Split | None = None

    @property
    def video(self) -> VideoInfo:
        return self.results[0][1].video

    @property
    def content(self) -> str:
        return content_of(self.video, self.name)

    def locate(self, video_root: str | os.PathLike[str] | None) -> Path:
        """The video, from whichever of its results still leads to it."""
        errors = []
        for _, tubes in self.results:
            try:
                return locate_video(tubes, video_root)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def only(self, frames: Tensor) -> Self:
        samples = self.samples.only(frames)
        return replace(self, samples=samples, classes={i: self.classes[i] for i in samples.tube_ids.unique().tolist()})

    def boxes_by_class(self) -> Counter[str]:
        boxes: Counter[str] = Counter()
        tube_ids, counts = self.samples.tube_ids.unique(return_counts=True)
        for tube_id, count in zip(tube_ids.tolist(), counts.tolist(), strict=True):
            boxes[self.classes[tube_id]] += count
        return boxes


def content_of(video: VideoInfo, name: str) -> str:
    """The same for all results of one video, or of its copies."""
    return video.fingerprint or video.path or name
