"""The journal: every edit ever made to a folder of results, one action a line. Lines are only added."""

import heapq
import json
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock
from pydantic import Field

from torchtubes.errors import InputError
from torchtubes.io.edits import Edit, Entry, Join, Key, Reassign
from torchtubes.io.results import RESULT_SUFFIX
from torchtubes.schema import check_document

FILE_NAME = "review-edits.jsonl"


class Action(Entry):
    """Edits that are saved and undone together, or the undoing of an earlier action."""

    format: Literal[1] = 1
    id: Key
    time: float = Field(default_factory=time.time)
    title: str = ""
    edits: list[Edit] = Field(default_factory=list)
    undoes: Key | None = None


class Step(NamedTuple):
    """An edit in force, with the action and the journal's folder that it is from."""

    edit: Edit
    action: Action
    folder: Path


class Journal:
    """One file. Any number of processes may read it and add to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.actions: dict[str, Action] = {}
        self._version: tuple[int, int] | None = None
        self._intact_bytes = 0

    def refresh(self) -> bool:
        """Reads the file if it has changed, and says whether it had."""
        if (version := self._current_version()) == self._version:
            return False
        lines = self.path.read_bytes().splitlines(keepends=True) if version else []
        if lines and _is_torn(lines[-1]):
            lines.pop()
        actions = [self._parse(line, number) for number, line in enumerate(lines, 1) if line.strip()]
        self.actions = {action.id: action for action in actions}
        self._version, self._intact_bytes = version, sum(map(len, lines))
        return True

    def append(self, action: Action) -> None:
        """Returns once the action is on the disk. One that is already there is not added again."""
        line = json.dumps(action.model_dump(exclude_none=True), separators=(",", ":")).encode() + b"\n"
        with FileLock(self.path.with_name(f".{self.path.name}.lock")), self.path.open("a+b", buffering=0) as file:
            self.refresh()  # after opening, which makes a network disk tell the file's true size
            if action.id in self.actions:
                return
            file.truncate(self._intact_bytes)
            file.seek(max(self._intact_bytes - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                line = b"\n" + line
            if file.write(line) != len(line):
                raise InputError(f"Cannot add to {self.path}: the disk is full.")
            os.fsync(file.fileno())
            self.actions[action.id] = action
            self._version, self._intact_bytes = self._current_version(), self._intact_bytes + len(line)

    def _current_version(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def _parse(self, line: bytes, number: int) -> Action:
        try:
            return check_document(json.loads(line), Action)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Line {number} of {self.path} is not a usable edit: {error}.") from error


def _is_torn(last_line: bytes) -> bool:
    """Whether a kill cut the line short. Nobody was told that such a line was saved."""
    if last_line.endswith(b"\n"):
        return False
    try:
        json.loads(last_line)
    except (ValueError, RecursionError):
        return True
    return False


def covering_journals(results: Iterable[Path]) -> list[Journal]:
    """The journals in any folder that holds one of the result files, at whatever depth."""
    folders = {folder.resolve() for folder in {path.parent for path in results}}
    homes = folders | {parent for folder in folders for parent in folder.parents}
    return [Journal(path) for home in sorted(homes) if (path := home / FILE_NAME).is_file()]


class History:
    """The edits in force in some journals, by video and in the order in which they were made."""

    def __init__(self, journals: Collection[Journal]) -> None:
        for journal in journals:
            journal.refresh()
        self.paths = [journal.path for journal in journals if journal.actions]
        logs = ([(action, journal.path.parent) for action in journal.actions.values()] for journal in journals)
        undone: set[str | None] = set()
        self.steps: dict[str, list[Step]] = defaultdict(list)
        # From the newest back, since an undoing can itself be undone.
        for action, folder in reversed(list(heapq.merge(*logs, key=lambda entry: entry[0].time))):
            if action.id not in undone:
                undone.add(action.undoes)
                for edit in reversed(action.edits):
                    self.steps[edit.video].append(Step(edit, action, folder))
        self.steps = {video: steps[::-1] for video, steps in self.steps.items()}

    def edits(self, video: str) -> list[Edit]:
        return [step.edit for step in self.steps.get(video, [])]

    def edited_tubes(self, video: str) -> set[str | None]:
        """The keys of the tubes that the video's edits need."""
        edits = self.edits(video)
        joined = {edit.other for edit in edits if isinstance(edit, Join)}
        return {edit.to if isinstance(edit, Reassign) else edit.target for edit in edits} | joined

    def elsewhere(self, video: str, results: Collection[Path]) -> set[str]:
        """The keys of edited tubes that lie in other results of the video than ``results``, and so are not missed."""
        places = {(step.folder, step.edit.result) for step in self.steps.get(video, []) if step.edit.result}
        others = {
            (folder, name)
            for folder, name in places
            if (path := folder / f"{name}{RESULT_SUFFIX}").is_file() and not any(map(path.samefile, results))
        }
        return {step.edit.target for step in self.steps.get(video, []) if (step.folder, step.edit.result) in others}
