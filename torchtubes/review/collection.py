"""A folder of results with its edits. It is read a video at a time, so that a large one can be used at once."""

import json
import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import RLock

from torchtubes.annotations import edits as ops
from torchtubes.annotations.folders import read_result
from torchtubes.annotations.journal import FILE_NAME, Action, History, Journal, covering_files, covering_journals
from torchtubes.annotations.review_file import Review
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.errors import InputError, TorchtubesError
from torchtubes.io.results import FAILURE_SUFFIX, RESULT_SUFFIX, find_results, folder_of, result_name
from torchtubes.learning.model.classes import record_names
from torchtubes.learning.model.storage import FILE_NAME as DETECTOR
from torchtubes.progress import progress_bar
from torchtubes.review.summary import VideoSummary
from torchtubes.review.video import ReviewedVideo

_VIDEOS_KEPT_OPEN = 16
_SUMMARISED_AT_ONCE = 8  # after an edit; any more videos that it touched wait for ``catch_up``


class Collection:
    """Hold ``lock`` to use it from several threads.

    Attributes:
        summaries: of the videos read so far, by key.
        failures: why a video has no usable result, by its name or path.
        revision: rises with every change.
    """

    def __init__(self, results: Path, selection: Selection, review: str | os.PathLike[str] | None = None) -> None:
        self.results, self.selection, self._review_file = results, selection, review
        self.lock, self.revision = RLock(), 0
        self.summaries: dict[str, VideoSummary] = {}
        self.failures: dict[str, str] = {}
        self.history = History([])
        self._journal = Journal(folder_of(results).resolve() / FILE_NAME)
        self._journals = {self._journal.path: self._journal}
        self._review = Review([])
        self._paths: dict[str, Path] = {}  # by result name, as are the next three
        self._versions: dict[str, tuple[int, int] | None] = {}
        self._video_of: dict[str, str] = {}
        self._unread: OrderedDict[str, None] = OrderedDict()
        self._names: dict[str, set[str]] = {}  # by video, as are the next two
        self._outdated: dict[str, None] = {}
        self._open: OrderedDict[str, ReviewedVideo] = OrderedDict()
        self._saved_classes: set[str] = set()
        self._given_classes: list[str] = []
        self._failed_runs: dict[str, str] = {}
        self._detectors: list[Path] = []
        self._unrecorded: dict[Path, str] = {}
        self.rescan()

    @property
    def backlog(self) -> int:
        return len(self._unread) + len(self._outdated)

    @property
    def is_read(self) -> bool:
        return not self._unread

    @property
    def class_names(self) -> list[str]:
        """Those in the results and ``review.json``, then those of edits. No edit or restart changes a name's place."""
        return list(dict.fromkeys([*sorted(self._saved_classes), *self._given_classes]))

    def rescan(self) -> None:
        """Notices results and reviews that are new, changed or gone."""
        failed_runs = dict(map(_read_failure, sorted(self.results.rglob(f"[!.]*{FAILURE_SUFFIX}"))))
        all_failed = failed_runs and not any(self.results.rglob(f"[!.]*{RESULT_SUFFIX}"))
        paths = {result_name(path, self.results): path for path in ([] if all_failed else find_results(self.results))}
        versions = {name: _version(path) for name, path in paths.items()}
        review, journals = Review.load(self.results, paths, self._review_file), covering_journals(paths.values())
        detectors = covering_files(paths.values(), DETECTOR)
        with self.lock:
            changed = {
                name for name in self._paths if review != self._review or versions.get(name) != self._versions[name]
            }
            for name in changed:
                self._forget(name)
            self._unread.update((name, None) for name in sorted(paths) if name in changed or name not in self._paths)
            self.revision += failed_runs != self._failed_runs
            self.failures = {name: why for name, why in self.failures.items() if name not in self._failed_runs}
            self.failures |= failed_runs
            self._paths, self._versions, self._review, self._failed_runs = paths, versions, review, failed_runs
            self._detectors = detectors
            self._saved_classes.update(d.class_name for own in review.videos.values() for d in own if d.class_name)
            self._journals = {journal.path: journal for journal in journals} | self._journals
            self.read_journals()

    def read_journals(self, changed: bool = False) -> None:
        """Notices edits, whichever process made them."""
        if not (sum(journal.refresh() for journal in self._journals.values()) or changed):
            return
        before, self.history = self.history, History(self._journals.values())
        self._given_classes = self.history.class_names()
        edited = before.steps.keys() | self.history.steps.keys()
        touched = [
            video for video in edited if video in self._names and before.edits(video) != self.history.edits(video)
        ]
        old, new = before.group_steps, self.history.group_steps
        if groups := {group for group in old.keys() | new.keys() if old.get(group) != new.get(group)}:
            touched += [key for key, video in self.summaries.items() if not groups.isdisjoint(video.groups)]
        self._outdated.update(dict.fromkeys(touched))
        for video in touched[:_SUMMARISED_AT_ONCE]:
            self._summarise(video)
        self.revision += 1

    def save(self, action: Action) -> None:
        self._journal.append(action)
        self.read_journals(changed=True)
        if action.undoes or not all(isinstance(edit, ops.Judge | ops.Place | ops.Erase) for edit in action.edits):
            self.record_classes()

    def record_classes(self) -> None:
        """Writes them into the files of these results' detectors, so that a copy of one has them too."""
        for file in self._detectors:
            try:
                record_names(file, self._journals)
                self._unrecorded.pop(file, None)
            except (TorchtubesError, OSError) as error:  # the edit itself is saved
                self._unrecorded[file] = f"A copy of {file} would lack the latest class names. {error}"

    def is_saved(self, action_id: str) -> bool:
        return any(action_id in journal.actions for journal in self._journals.values())

    def history_undoing(self, action_id: str) -> History:
        return History(self._journals.values(), action_id)

    def is_current(self, video: str) -> bool:
        """Whether its summary shows the latest edits."""
        return video in self.summaries and video not in self._outdated

    def catch_up(self) -> bool:
        """Does a little of the backlog, and says whether there was any."""
        if self._outdated:
            self._summarise(next(iter(self._outdated)))
        elif self._unread:
            self._read(next(iter(self._unread)))
        else:
            return False
        return True

    def read_all(self) -> None:
        with progress_bar("Reading results", self.backlog) as progress:
            while self.catch_up():
                progress(1)

    def summary(self, video: str) -> VideoSummary:
        while video not in self.summaries and self.catch_up():
            pass
        if video in self._outdated:
            self._summarise(video)
        if video not in self.summaries:
            raise InputError("That video is not among these results.")
        return self.summaries[video]

    def video(self, video: str) -> ReviewedVideo:
        for name in list(self._names.get(video, ())):
            if (version := _version(self._paths[name])) != self._versions[name]:
                self._forget(name)
                self._versions[name] = version
                self._read(name)
        self.summary(video)
        if video not in self._open:
            self._open[video] = ReviewedVideo(self._stack(video), self.history, self.selection)
        self._open.move_to_end(video)
        if len(self._open) > _VIDEOS_KEPT_OPEN:
            self._open.popitem(last=False)
        return self._open[video]

    def version(self, video: str) -> str:
        """Changes when the video's result files do."""
        return str(sorted(map(str, map(self._versions.get, self._names[video]))))

    def problems(self) -> list[str]:
        """What an export would say of the entries in ``review.json`` that match no result."""
        found = {key for summary in self.summaries.values() for key in summary.tubes}
        try:
            absent = [] if self._unread else self._review.check_absent([folder_of(self.results)], found, self._paths)
        except InputError as error:
            absent = [str(error)]
        return [*self._review.notes, *absent, *self._unrecorded.values()]

    def _read(self, name: str) -> None:
        self._unread.pop(name, None)
        with self._listing_failure(name):
            result = self._load(name)
            info, video = result.video, result.key
            if (known := self.summaries.get(video)) and known.size != (info.width, info.height):
                raise InputError(f"Its frames have another size than those of {known.name}, from the same video.")
            self._video_of[name] = video
            if any(row.group for row in result.rows):  # one result names all its detector's groups
                self._saved_classes.update(filter(None, result.results[0].head.settings.get("group_names", ())))
            self._names.setdefault(video, set()).add(name)
            self._open.pop(video, None)
            self._summarise(video, result)

    def _load(self, name: str) -> Annotations:
        return read_result(name, self._paths[name], self._review)

    def _stack(self, video: str, at_hand: Annotations | None = None) -> Annotations:
        names = sorted(self._names[video])
        return Annotations.stack([at_hand if at_hand and at_hand.name == name else self._load(name) for name in names])

    def _summarise(self, video: str, at_hand: Annotations | None = None) -> None:
        self._outdated.pop(video, None)
        self.summaries.pop(video, None)
        was_open = self._open.pop(video, None)
        with self._listing_failure(min(self._names[video])):
            source = was_open.source if was_open else self._stack(video, at_hand)
            reviewed = ReviewedVideo(source, self.history, self.selection)
            self.summaries[video] = VideoSummary.of(reviewed)
            if was_open or len(self._open) < _VIDEOS_KEPT_OPEN:
                self._open[video] = reviewed

    def _forget(self, name: str) -> None:
        self._unread.pop(name, None)
        self.failures.pop(name, None)
        self.revision += 1
        if (video := self._video_of.pop(name, None)) is None:
            return
        self._names[video].remove(name)
        self._open.pop(video, None)
        self._outdated[video] = None
        if not self._names[video]:
            del self._names[video], self._outdated[video]
            self.summaries.pop(video, None)

    @contextmanager
    def _listing_failure(self, name: str) -> Iterator[None]:
        self.revision += 1
        try:
            yield
        except InputError as error:
            self.failures[name] = str(error)


def _version(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):  # reading it will name the cause
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _read_failure(path: Path) -> tuple[str, str]:
    try:
        document = json.loads(path.read_bytes())
        return str(document["video"]), str(document["error"])
    except (OSError, ValueError, KeyError, TypeError):
        return str(path), "It failed, and this record of the cause cannot be read."
