"""What a format is: the files that it wants for each video, and for the whole dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.painting import Painting
from torchtubes.masks.mask import Mask, VideoMasks

Crop = tuple[int, int, int, int]  # xyxy


class Picture(NamedTuple):
    frame: int
    crop: Crop | None = None
    painting: Painting = Painting()
    alpha: Mask | None = None  # over the crop, which is then a PNG

    def recipe(self, content: str) -> str:
        """Changes when the picture's pixels do. That of an unpainted picture is the same in every release's record."""
        painting = f" {tuple(self.painting)}" if self.painting.hidden else ""
        return f"{content} {self.frame} {self.crop}{painting}" + (f" {digest(self.alpha.packed)}" if self.alpha else "")


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    tube_id: int
    score: float
    box_score: float


class Format:
    """A format only names files and their contents. Paths are relative, with forward slashes."""

    has_images = True
    index_files: tuple[str, ...] = ()  # every path that ``index`` can return
    caches: tuple[str, ...] = ()  # what trainers derive from the labels, and would not notice is out of date

    def __init__(self, classes: list[str], masks: dict[str, VideoMasks] | None = None) -> None:
        self.classes = classes
        self.masks = masks  # by the name of the video, or None for boxes alone
        self.class_index = {name: index for index, name in enumerate(classes)}

    def mask(self, video: LabelledVideo, frame: int, tube_id: int) -> Mask | None:
        return None if self.masks is None else self.masks[video.name][frame][tube_id]

    def arrange(self, videos: list[LabelledVideo]) -> list[LabelledVideo]:
        """The videos, split further if the format needs that."""
        return videos

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        raise NotImplementedError

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        return {}

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        return {}

    def remarks(self, videos: list[LabelledVideo]) -> list[str]:
        """For the summary."""
        return []


def whole_frames(video: LabelledVideo) -> list[Picture]:
    return [Picture(place.frame, painting=video.samples.painting(place)) for place in video.samples.places()]


def boxes_by_frame(video: LabelledVideo) -> Iterator[tuple[int, list[Box]]]:
    samples = video.samples
    columns = (*samples.boxes.T, samples.tube_ids, samples.scores, samples.box_scores)
    boxes = [Box(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]
    return ((frame, boxes[rows]) for frame, rows in samples.by_frame())


def unsure_by_frame(video: LabelledVideo) -> dict[int, list[list[float]]]:
    """The xyxy regions that are neither label nor background."""
    regions = defaultdict(list)
    for frame, box in zip(video.samples.unsure_frames.tolist(), video.samples.unsure_boxes.tolist(), strict=True):
        regions[frame].append(box)
    return dict(regions)


def split_folder(video: LabelledVideo) -> str:
    return video.split or "train"


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # file names need not be valid Unicode


def digest(content: str | bytes) -> str:
    return hashlib.sha256(encode(content) if isinstance(content, str) else content).hexdigest()[:20]
