"""An import from start to end: read the labels, find each image's video and frame, and save one action."""

import math
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from torchtubes.annotations.edits import AnyEdit
from torchtubes.annotations.journal import Action
from torchtubes.annotations.replay import numbered
from torchtubes.annotations.selection import Selection
from torchtubes.errors import InputError
from torchtubes.export.bundle import SHARES, Label, LabelledImage
from torchtubes.export.reading import open_dataset
from torchtubes.review.collection import Collection
from torchtubes.review.importing.changes import Changes, count_changes
from torchtubes.review.importing.finding import Found, find_frames
from torchtubes.review.importing.relabelling import relabel
from torchtubes.review.summary import VideoSummary

_ASPECT_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class ImportSummary:
    videos: int
    images: int
    emptied: int  # images that have no box
    boxes: int
    changes: Changes
    unseen: list[str]  # further images with no box, whose frames are left alone as perhaps nobody looked at them
    unmatched: dict[str, str]  # the images that are of no frame in the results, and why


def import_labels(
    file: Path,
    results: Path,
    sequence: Path | None = None,
    selection: Selection | None = None,
    trust_empty: bool = False,
    allow_removal: bool = False,
) -> ImportSummary:
    """Makes each image's labels in ``file`` the whole truth about its frame. Bad input changes nothing.

    ``selection`` is that of the export, which says what the images did not show.
    """
    with open_dataset(file, sequence, trust_empty) as dataset:
        collection = Collection(results, selection or Selection())
        collection.read_all()
        found = find_frames(dataset.images, collection.summaries.values())
    if found.unmatched and not found.frames:
        stem, why = next(iter(found.unmatched.items()))
        raise InputError(
            f"No image in {file} is a frame of the results in {results}: the first is called {stem}, and {why}. "
            "Give the folder that was exported, and keep the images' names."
        )
    videos = _labels_by_video(found, file)
    edits: list[AnyEdit] = []
    changes: dict[str, Changes] = {}  # by the video's name
    for key, frames in videos.items():
        video = collection.video(key)
        edits += numbered(relabel(video, frames), video.source, collection.history)
        changes[video.name] = count_changes(video, frames)
    if not allow_removal:
        _refuse_large_removals(changes, file)
    if edits:
        collection.save(Action(id=uuid.uuid4().hex, title=f"Import {file.absolute().name}", edits=edits))
    counts = [len(_objects(labels)) for frames in videos.values() for labels in frames.values()]
    return ImportSummary(
        videos=len(videos),
        images=len(counts),
        emptied=counts.count(0),
        boxes=sum(counts),
        changes=sum(changes.values(), Changes()),
        unseen=dataset.unseen,
        unmatched=found.unmatched,
    )


def _refuse_large_removals(changes: dict[str, Changes], file: Path) -> None:
    """Labels that failed to load in the other tool, or are of another recording, look just like this."""
    total = sum(changes.values(), Changes())
    if total.removes_much or any(own.removes_much for own in changes.values()):
        name, worst = max(changes.items(), key=lambda item: (item[1].removes_much, item[1].removed))
        raise InputError(
            f"Nothing was imported, as {file} would remove {worst.removed:,} of the {worst.before:,} boxes in its "
            f"images of {name}. In all: {total}. If that is meant, give --allow-removal."
        )


def _labels_by_video(found: Found, file: Path) -> dict[str, dict[int, list[Label]]]:
    """By the video's key and the frame. Several files may hold an image, and only some of them its regions."""
    videos: dict[str, dict[int, list[Label]]] = defaultdict(dict)
    for video, frame, image in found.frames:
        labels = _in_pixels(image, video)
        known = videos[video.key].setdefault(frame, labels)
        if _objects(known) != _objects(labels):
            raise InputError(f"{file} labels {image.stem} twice, in different ways. Give only the corrected file.")
        known += [label for label in labels if label not in known]
    return videos


def _objects(labels: list[Label]) -> list[Label]:
    return [label for label in labels if not label.ignored]


def _in_pixels(image: LabelledImage, video: VideoSummary) -> list[Label]:
    width, height = video.size
    own_width, own_height = image.size or video.size
    if image.size != SHARES and not math.isclose(own_width * height, own_height * width, rel_tol=_ASPECT_TOLERANCE):
        raise InputError(
            f"{image.stem} is {own_width:g}x{own_height:g}, and {video.name} is {width}x{height}. "
            "If Roboflow stretched it, give the whole download, whose README says so."
        )
    labels = []
    for label, scaled in zip(image.labels, image.resized(width, height).labels, strict=True):
        x1, y1, x2, y2 = (round(min(max(v, 0.0), side), 2) for v, side in zip(scaled.box, video.size * 2, strict=True))
        if not (x1 <= x2 and y1 <= y2 and math.isfinite(sum(label.box))):
            raise InputError(f"{image.stem} has a box with the corners {list(label.box)}, which is no box.")
        labels.append(label._replace(box=(x1, y1, x2, y2), name=label.name.strip()))
    return labels
