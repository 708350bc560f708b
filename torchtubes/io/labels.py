"""A folder of results and its review, read as labelled videos."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from torchtubes.errors import InputError
from torchtubes.io.results import find_results, result_name
from torchtubes.io.review import Review
from torchtubes.samples import Samples, Selection, select_samples
from torchtubes.tubes import Tubes, VideoInfo

Split = Literal["train", "val"]


@dataclass(frozen=True, kw_only=True)
class LabelledVideo:
    name: str
    result: Tubes  # with no tube left in it, so that thousands fit in memory
    samples: Samples
    classes: dict[int, str]  # by tube id, for the tubes that have a sample
    split: Split | None = None

    @property
    def video(self) -> VideoInfo:
        return self.result.video

    @property
    def content(self) -> str:
        """The same for two results of one video."""
        return self.video.fingerprint or self.video.path or self.name


@dataclass(frozen=True, kw_only=True)
class Labels:
    videos: list[LabelledVideo]  # those with at least one sample
    classes: list[str]  # sorted
    results: int
    processed_frames: int
    reviews: list[Path]


def read_labels(
    results: str | os.PathLike[str],
    selection: Selection,
    *,
    review: str | os.PathLike[str] | None = None,
    val_fraction: float = 0.0,
) -> Labels:
    """The samples of every result in a folder, as its review amends them. No video is opened."""
    if not 0 <= val_fraction < 1:
        raise InputError(f"The validation fraction must be at least 0 and under 1, got {val_fraction}.")
    folder = Path(results)
    paths = {result_name(path, folder): path for path in find_results(folder)}
    decisions = Review.load(folder, paths, review)
    videos, processed_frames = [], 0
    for name, path in paths.items():
        video = _label(name, Tubes.load(path), selection, decisions)
        processed_frames += len(video.result.frames)
        if video.samples:
            videos.append(video)
    if not videos:
        raise InputError(
            f"No frame in {folder} is a sample: each has no kept tube, or holds a doubtful one. "
            "Look at the tubes with `torchtubes report`, and keep or reject the doubtful ones there."
        )
    return Labels(
        videos=_split(videos, val_fraction) if val_fraction else videos,
        classes=sorted({name for video in videos for name in video.classes.values()}),
        results=len(paths),
        processed_frames=processed_frames,
        reviews=decisions.paths,
    )


def _label(name: str, tubes: Tubes, selection: Selection, review: Review) -> LabelledVideo:
    decisions, stale = review.match(name, tubes)
    if stale:
        raise InputError(
            f"The review judges tube {stale[0].tube_id} of {name}, but that video was extracted again and no longer "
            "has this tube. Run `torchtubes report`, look at the videos that it marks as changed, and save the review."
        )
    verdicts = {tube_id: decision.verdict for tube_id, decision in decisions.items() if decision.verdict}
    named = {tube_id: decision.class_name for tube_id, decision in decisions.items() if decision.class_name}
    samples = select_samples(tubes, selection, verdicts)
    classes = {i: named.get(i) or selection.class_of(tubes.video.path) for i in samples.tube_ids.unique().tolist()}
    return LabelledVideo(name=name, result=tubes[:0], samples=samples, classes=classes)


def _split(videos: list[LabelledVideo], val_fraction: float) -> list[LabelledVideo]:
    """Splits by a hash of the content, so that copies of a video share a side and new videos move few old ones."""
    contents = sorted({video.content for video in videos}, key=lambda text: hashlib.sha256(os.fsencode(text)).digest())
    if len(contents) < 2:
        raise InputError("A split by video needs two different videos with samples, and there is one. Leave it out.")
    held_out = set(contents[: min(max(round(val_fraction * len(contents)), 1), len(contents) - 1)])
    return [replace(video, split="val" if video.content in held_out else "train") for video in videos]
