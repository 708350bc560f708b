"""The samples of whole folders of results, as exports and datasets take them."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchtubes.annotations.folders import Folders, as_folders, read_folders
from torchtubes.annotations.joining import join
from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.validation import split_by_name, split_by_share
from torchtubes.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Labels:
    videos: list[LabelledVideo]  # those with at least one sample; one that is split by time stands here twice
    classes: list[str]  # sorted
    results: int
    processed_frames: int
    left_out: Counter[str]  # how many frames are no samples, by the reason
    reviews: list[Path]
    notes: list[str]  # on decisions that were not used
    failures: dict[str, str]  # by result name, why it could not be read


def read_labels(
    results: Folders,
    selection: Selection,
    *,
    review: str | os.PathLike[str] | None = None,
    val_fraction: float = 0.0,
    val_videos: str | Sequence[str] = (),
) -> Labels:
    """The samples of every video in some folders of results, as their reviews amend them. No video is opened."""
    if not 0 <= val_fraction < 1:
        raise InputError(f"The validation fraction must be at least 0 and under 1, got {val_fraction}.")
    if val_fraction and val_videos:
        raise InputError("Give a validation fraction or name the validation videos, not both.")
    folders = as_folders(results)
    found = read_folders(folders, review)
    joined = (join(table, selection.min_score) for table in found.videos)
    everything = with_distinct_names([LabelledVideo.of(table, selection) for table in joined])
    left_out = sum((video.samples.left_out for video in everything), Counter[str]())
    if not (videos := [video for video in everything if video.samples]):
        raise InputError(" ".join(found.failures.values()) or _explain_emptiness(folders, left_out))

    images = _count_images(videos)
    if val_videos:
        videos = split_by_name(videos, [val_videos] if isinstance(val_videos, str) else val_videos)
    elif val_fraction:
        videos = split_by_share(videos, val_fraction)
    return Labels(
        videos=videos,
        classes=sorted({name for video in videos for name in video.classes.values()}),
        results=sum(len(table.results) for table in found.videos) + len(found.failures),
        processed_frames=sum(len(table.tubes.frames) for table in found.videos),
        left_out=left_out + Counter({"between train and val": images - _count_images(videos)}),
        reviews=found.reviews,
        notes=list(dict.fromkeys(found.notes)),
        failures=found.failures,
    )


def with_distinct_names(videos: list[LabelledVideo]) -> list[LabelledVideo]:
    """Different videos in different folders can have one name."""
    taken, named = set(), []
    for video in videos:
        name = video.name
        while name.casefold() in taken:
            name += "-" + hashlib.sha256(os.fsencode(video.content)).hexdigest()[:8]
        taken.add(name.casefold())
        named.append(replace(video, name=name))
    return named


def _count_images(videos: list[LabelledVideo]) -> int:
    return sum(len(video.samples.images) for video in videos)


def describe_left_out(left_out: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.most_common()) or "none"


def _explain_emptiness(folders: list[Path], left_out: Counter[str]) -> str:
    return (
        f"No frame in {', '.join(map(str, folders))} is a sample. Frames left out: {describe_left_out(left_out)}. "
        "Look at the tubes with `torchtubes review`, and keep or reject the doubtful ones there."
    )
