"""Folders of results and their reviews, read as labelled videos."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from torchtubes.errors import InputError
from torchtubes.ignoring import Region
from torchtubes.io.corrections import correct
from torchtubes.io.joining import Result, VideoTubes
from torchtubes.io.journal import History, covering_journals
from torchtubes.io.labelled import LabelledVideo, content_of
from torchtubes.io.results import find_results, folder_of, result_name
from torchtubes.io.review import Review
from torchtubes.io.validation import split_by_name, split_by_share
from torchtubes.samples import Selection, select_samples
from torchtubes.tubes import Tubes

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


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


@dataclass
class _Found:
    videos: dict[tuple[str, int, int], list[Result]] = field(default_factory=lambda: defaultdict(list))
    reviews: list[Review] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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
    found = _read_results(folders, review)
    history = History(covering_journals(result.path for own in found.videos.values() for result in own))
    everything = _with_distinct_names([_label_corrected(own, history, selection) for own in found.videos.values()])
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
        results=sum(map(len, found.videos.values())) + len(found.failures),
        processed_frames=sum(len(torch.cat([r.tubes.frames for r in own]).unique()) for own in found.videos.values()),
        left_out=left_out + Counter({"between train and val": images - _count_images(videos)}),
        reviews=list(dict.fromkeys(path for review in found.reviews for path in review.paths)) + history.paths,
        notes=list(dict.fromkeys(found.notes)),
        failures=found.failures,
    )


def as_folders(results: Folders) -> list[Path]:
    if not (folders := [Path(results)] if isinstance(results, str | os.PathLike) else list(map(Path, results))):
        raise InputError("Give at least one folder of results.")
    return folders


def _label_corrected(results: list[Result], history: History, selection: Selection) -> LabelledVideo:
    corrected = correct(VideoTubes.stack(results), history)
    if corrected.misfits:
        raise InputError(
            f"The review judges a tube of {results[0].name}, which has no such tube, or was extracted again. "
            "Run `torchtubes review`, and settle the edits that its overview lists as no longer fitting."
        )
    return label_video(corrected.stack, selection, [*corrected.regions.values()])


def label_video(stack: VideoTubes, selection: Selection, regions: Sequence[Region] = ()) -> LabelledVideo:
    """One set of labels from all of a video's results."""
    joined = stack.join(selection.min_score)
    samples = select_samples(joined.tubes, selection, joined.verdicts, regions)
    classes, origins = {}, {}
    for tube_id in samples.tube_ids.unique().tolist():
        place, own_id = joined.origins.get(tube_id, (0, tube_id))
        result = stack.results[place]
        classes[tube_id] = joined.names.get(tube_id) or selection.class_of(result.tubes.video.path)
        origins[tube_id] = result.name, own_id
    results = [(result.name, result.tubes[:0]) for result in stack.results]
    return LabelledVideo(name=results[0][0], results=results, samples=samples, classes=classes, origins=origins)


def _read_results(folders: list[Path], review: str | os.PathLike[str] | None) -> _Found:
    found, seen, names = _Found(), set(), {}
    for folder in folders:
        paths = {result_name(path, folder): path for path in find_results(folder)}
        found.reviews.append(decisions := Review.load(folder, paths, review))
        names[folder] = list(paths)
        for name, path in sorted(paths.items()):
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            try:
                tubes = Tubes.load(path)
            except InputError as error:
                found.failures[name if len(folders) == 1 else str(path)] = str(error)
                continue
            key = content_of(tubes.video, real), tubes.video.width, tubes.video.height
            found.videos[key].append(Result(name, tubes, *decisions.match(name, tubes), path))

    used = {d.digest for results in found.videos.values() for result in results for d in result.decisions.values()}
    for folder, decisions in zip(folders, found.reviews, strict=True):
        # A file that the user names speaks of all the folders, and one that lies in a folder of that one alone.
        homes = [folder] if review is None else folders
        known = [name for home in homes for name in names[home]]
        found.notes += decisions.notes + decisions.check_absent(map(folder_of, homes), used, known)
    return found


def _with_distinct_names(videos: list[LabelledVideo]) -> list[LabelledVideo]:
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
