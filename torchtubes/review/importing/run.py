"""An import from start to end: read the labels, find each image's video and frame, and save one action."""

import math
import re
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from torchtubes.annotations.edits import AnyEdit
from torchtubes.annotations.journal import Action
from torchtubes.annotations.samples import Selection
from torchtubes.errors import InputError
from torchtubes.export.bundle import Label, LabelledImage, open_bundle
from torchtubes.export.coco import read_coco
from torchtubes.export.format import file_name
from torchtubes.export.mot import read_mot
from torchtubes.export.yolo import read_yolo
from torchtubes.review.collection import Collection
from torchtubes.review.importing.relabelling import relabel
from torchtubes.review.summary import VideoSummary

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # which Label Studio puts before a file's name
_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class ImportSummary:
    videos: int
    images: int
    emptied: int  # images that have no box
    boxes: int
    unmatched: list[str]  # the images that are of no frame in the results


def import_labels(
    file: Path, results: Path, sequence: Path | None = None, min_score: float | None = None
) -> ImportSummary:
    """Makes each image's labels in ``file`` the whole truth about its frame. Bad input changes nothing."""
    with open_bundle(file) as bundle:
        images = read_mot(bundle, sequence) or read_yolo(bundle) or read_coco(bundle)
    if not images:
        raise InputError(
            f"{file} holds no labels that can be imported. Give a COCO file, a YOLO dataset with its list of classes, "
            "or a MOT sequence, as a folder or a ZIP file."
        )
    collection = Collection(results, Selection(min_score=min_score))
    collection.read_all()
    finder, unmatched = _Finder(collection), []
    videos: dict[str, dict[int, list[Label]]] = defaultdict(dict)
    for image in images:
        if (found := finder.find(image.stem)) is None:
            unmatched.append(image.stem)
            continue
        video, frame = found
        labels = _in_pixels(image, video)
        if videos[video.key].setdefault(frame, labels) != labels:
            raise InputError(f"{file} labels {image.stem} twice, in different ways. Give only the corrected file.")
    if not videos:
        raise InputError(
            f"No image in {file} is a frame of the results in {results}: the first is called {unmatched[0]}. "
            "Give the folder that was exported, and keep the images' names."
        )
    edits: list[AnyEdit] = [edit for key, frames in videos.items() for edit in relabel(collection.video(key), frames)]
    collection.save(Action(id=uuid.uuid4().hex, title=f"Import {file.absolute().name}", edits=edits))
    counts = [sum(not label.ignored for label in labels) for frames in videos.values() for labels in frames.values()]
    return ImportSummary(
        videos=len(videos), images=len(counts), emptied=counts.count(0), boxes=sum(counts), unmatched=unmatched
    )


class _Finder:
    """Undoes the export's naming of images, and what Label Studio does to those names."""

    def __init__(self, collection: Collection) -> None:
        self._exact = {file_name(video.name): video for video in collection.summaries.values()}
        self._uploaded = defaultdict(list)
        for name, video in self._exact.items():
            self._uploaded[name.replace(" ", "_")].append(video)

    def find(self, stem: str) -> tuple[VideoSummary, int] | None:
        name, _, number = unquote(stem).rpartition("_")
        original = _UPLOAD_PREFIX.sub("", name)
        alike = self._uploaded.get(original.replace(" ", "_"), [])
        video = self._exact.get(name) or (alike[0] if len(alike) == 1 else None)
        is_frame = video and re.fullmatch(r"\d{6,9}", number) and int(number) in video.frames
        return (video, int(number)) if video and is_frame else None


def _in_pixels(image: LabelledImage, video: VideoSummary) -> list[Label]:
    width, height = video.size
    own_width, own_height = image.size or video.size
    if image.size != (1, 1) and not math.isclose(own_width * height, own_height * width, rel_tol=_ASPECT_TOLERANCE):
        raise InputError(f"{image.stem} is {own_width:g}x{own_height:g}, and {video.name} is {width}x{height}.")
    labels = []
    for label in image.labels:
        x1, x2 = (round(min(max(x * width / own_width, 0.0), width), 2) for x in label.box[::2])
        y1, y2 = (round(min(max(y * height / own_height, 0.0), height), 2) for y in label.box[1::2])
        if not (x1 <= x2 and y1 <= y2):  # which NaN fails too
            raise InputError(f"{image.stem} has a box with the corners {list(label.box)}, which is no box.")
        labels.append(label._replace(box=(x1, y1, x2, y2), name=label.name.strip()))
    return labels
