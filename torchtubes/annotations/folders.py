"""Folders of results and their reviews, read as one table for each video."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchtubes.annotations.journal import History, covering_journals
from torchtubes.annotations.replay import correct
from torchtubes.annotations.review_file import Review
from torchtubes.annotations.table import Annotations, video_key
from torchtubes.errors import InputError
from torchtubes.io.results import content_of, find_results, folder_of, result_name
from torchtubes.result_file import ResultHead
from torchtubes.schema import read_document
from torchtubes.tubes import Tubes, VideoInfo

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_Identity = tuple[str, int, int]  # a video's content and size


@dataclass
class Reading:
    """Some folders of results, read whole."""

    videos: list[Annotations] = field(default_factory=list)
    reviews: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on decisions that were not used
    failures: dict[str, str] = field(default_factory=dict)  # by result name, why it could not be read


@dataclass(frozen=True)
class StoredVideo:
    """Where a video's results lie, and its edits as they were when it was listed. It can be pickled."""

    names: list[str]
    paths: list[Path]
    review: Review
    history: History

    @property
    def name(self) -> str:
        return self.names[0]

    def load(self) -> Annotations:
        """Reads this video's results, and nothing else."""
        results = zip(self.names, self.paths, strict=True)
        return _corrected([read_result(name, path, self.review) for name, path in results], self.history)


def read_result(name: str, path: Path, review: Review) -> Annotations:
    """One result with the decisions in ``review``, before any edit."""
    return review.apply(Annotations.of(Tubes.load(path), name, path))


def read_folders(folders: list[Path], review: str | os.PathLike[str] | None) -> Reading:
    reading, seen, names, reviews = Reading(), set[str](), {}, []
    videos: dict[_Identity, list[Annotations]] = defaultdict(list)
    for folder in folders:
        paths = _results_by_name(folder)
        reviews.append(decisions := Review.load(folder, paths, review))
        names[folder] = list(paths)
        for name, path, real in _unseen(paths, seen):
            try:
                tubes = Tubes.load(path)
            except InputError as error:
                reading.failures[name if len(folders) == 1 else str(path)] = str(error)
                continue
            videos[_identity(tubes.video, real)].append(decisions.apply(Annotations.of(tubes, name, path)))

    results = [table for own in videos.values() for table in own]
    keys = {row.key for table in results for row in table.rows if row.own_verdict or row.own_name}
    for folder, decisions in zip(folders, reviews, strict=True):
        # A file that the user names speaks of all the folders, and one that lies in a folder of that one alone.
        homes = [folder] if review is None else folders
        known = [name for home in homes for name in names[home]]
        reading.notes += decisions.notes + decisions.check_absent(map(folder_of, homes), keys, known)
    history = History(covering_journals(table.results[0].path for table in results))
    reading.videos = [_corrected(own, history) for own in videos.values()]
    reading.reviews = [*dict.fromkeys(path for decisions in reviews for path in decisions.paths), *history.paths]
    return reading


def list_videos(folder: str | os.PathLike[str], review: str | os.PathLike[str] | None = None) -> list[StoredVideo]:
    """Each distinct video in a folder of results, in order of name, to be loaded one at a time."""
    paths = _results_by_name(folder := Path(folder))
    decisions, history = Review.load(folder, paths, review), History(covering_journals(paths.values()))
    decisions.check_absent([folder_of(folder)], (), paths)  # which refuses a misspelt name
    videos: dict[tuple[_Identity, str], list[str]] = defaultdict(list)
    for name, path, real in _unseen(paths, set()):
        try:
            head = read_document(path, ResultHead, "result").video
            video = VideoInfo(path=head.path, width=head.width, height=head.height, fingerprint=head.fingerprint)
        except InputError:
            video = VideoInfo()  # it stands alone, and loading it names the fault
        videos[_identity(video, real), video_key(video, path)].append(name)
    return [
        StoredVideo(names, [paths[name] for name in names], decisions.only(names), history.only(key))
        for (_, key), names in videos.items()
    ]


def as_folders(results: Folders) -> list[Path]:
    if not (folders := [Path(results)] if isinstance(results, str | os.PathLike) else list(map(Path, results))):
        raise InputError("Give at least one folder of results.")
    return folders


def _corrected(results: list[Annotations], history: History) -> Annotations:
    table = correct(Annotations.stack(results), history)
    if table.misfits:
        raise InputError(
            f"The review judges a tube of {table.name}, which has no such tube, or was extracted again. "
            "Run `torchtubes review`, and settle the edits that its overview lists as no longer fitting."
        )
    return table


def _results_by_name(folder: Path) -> dict[str, Path]:
    return {result_name(path, folder): path for path in find_results(folder)}


def _unseen(paths: dict[str, Path], seen: set[str]) -> Iterator[tuple[str, Path, str]]:
    """Each result's name, path and real path, unless that is in ``seen``, to which it is added."""
    for name, path in sorted(paths.items()):
        if (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            yield name, path, real


def _identity(video: VideoInfo, real_path: str) -> _Identity:
    return content_of(video, real_path), video.width, video.height
