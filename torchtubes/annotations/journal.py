"""The journal: every edit ever made to a folder of results, one action a line. Lines are only added."""

import codecs
import copy
import errno
import heapq
import json
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from filelock import FileLock
from pydantic import Field
from pydantic_core import from_json

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import AnyEdit, Edit, Entry, Group, GroupEdit, Join, Key, Reassign
from torchtubes.errors import InputError
from torchtubes.io.results import RESULT_SUFFIX
from torchtubes.schema import check_document

FILE_NAME = "review-edits.jsonl"

EditType = TypeVar("EditType")


class Action(Entry):
    """Edits that are saved and undone together, or the undoing of an earlier action."""

    format: Literal[1] = 1
    id: Key
    time: float = Field(default_factory=time.time)
    title: str = ""
    edits: list[AnyEdit] = Field(default_factory=list)
    undoes: Key | None = None
    carries: Key | None = None  # the video whose decisions in another folder these edits repeat


class Step(NamedTuple, Generic[EditType]):
    """An edit in force, with the action and the journal's folder that it is from."""

    edit: EditType
    action: Action
    folder: Path


class Journal:
    """One file. Any number of processes may read it and add to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.actions: dict[str, Action] = {}
        self._version: tuple[int, int] | None = None
        self._intact = b""  # the lines that ``actions`` are from

    def refresh(self) -> bool:
        """Reads the file if it has changed, and says whether it had."""
        if (version := self._current_version()) == self._version:
            return False
        content = self.path.read_bytes() if version else b""
        known = self._intact if content.startswith(self._intact) else b""
        lines = content[len(known) :].splitlines(keepends=True)
        if lines and _is_torn(lines[-1]):
            lines.pop()
        numbered = enumerate(lines, known.count(b"\n") + 1)
        actions = [self._parse(line, number) for number, line in numbered if line.strip()]
        self.actions = (self.actions if known else {}) | {action.id: action for action in actions}
        self._version, self._intact = version, known + b"".join(lines)
        return True

    def append(self, action: Action) -> None:
        """Returns once the action is on the disk. One that is already there is not added again."""
        line = json.dumps(action.model_dump(exclude_none=True), separators=(",", ":")).encode() + b"\n"
        with FileLock(self.path.with_name(f".{self.path.name}.lock")), self.path.open("a+b", buffering=0) as file:
            self.refresh()  # after opening, which makes a network disk tell the file's true size
            if action.id in self.actions:
                return
            file.truncate(len(self._intact))
            if self._intact[-1:] not in (b"", b"\n"):
                line = b"\n" + line
            try:
                if file.write(line) != len(line):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                os.fsync(file.fileno())
            except OSError as error:
                raise InputError(f"Cannot add to {self.path}: {error.strerror}.") from error
            self.actions[action.id] = action
            self._version, self._intact = self._current_version(), self._intact + line

    def _current_version(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def _parse(self, line: bytes, number: int) -> Action:
        if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{self.path} is not UTF-8 text. Save it as UTF-8.")
        if zeros := line.count(0):
            raise InputError(
                f"Line {number} of {self.path} has {zeros:,} zero bytes in place of edits, as a power cut or a broken "
                "copy leaves. Restore the file from a backup, or delete that line to go on without those edits."
            )
        try:
            return check_document(json.loads(line), Action)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Line {number} of {self.path} is not a usable edit: {error}.") from error


def _is_torn(last_line: bytes) -> bool:
    """Whether a kill cut the line short. Nobody was told that such a line was saved."""
    if last_line.endswith(b"\n") or 0 in last_line:
        return False
    try:
        from_json(last_line)
    except ValueError as error:
        return str(error).startswith("EOF")  # any other fault is a slip in a line that was saved whole
    return False


def covering_files(results: Iterable[Path], name: str) -> list[Path]:
    """The files of that ``name`` in any folder that holds one of the result files, at whatever depth."""
    folders = {folder.resolve() for folder in {path.parent for path in results}}
    homes = folders | {parent for folder in folders for parent in folder.parents}
    return [path for home in sorted(homes) if (path := home / name).is_file()]


def covering_journals(results: Iterable[Path]) -> list[Journal]:
    return [Journal(path) for path in covering_files(results, FILE_NAME)]


class History:
    """The edits in force in some journals, by video or group, and in the order in which they were made.

    What was carried over from another folder comes first, and only the last such action of a video counts.
    With ``undoing``, it is what would be in force once that action was undone.
    """

    def __init__(self, journals: Collection[Journal], undoing: str | None = None) -> None:
        for journal in journals:
            journal.refresh()
        self.paths = [journal.path for journal in journals if journal.actions]
        logs = ([(action, journal.path.parent) for action in journal.actions.values()] for journal in journals)
        log = list(heapq.merge(*logs, key=lambda entry: entry[0].time))
        self._actions = [action for action, _ in log]  # also those that are undone
        undone: set[str | None] = {undoing}
        carried: set[tuple[Path, str | None]] = set()
        steps: dict[str, list[Step[Edit]]] = defaultdict(list)
        group_steps: dict[Group, list[Step[GroupEdit]]] = defaultdict(list)
        # From the newest back, since an undoing can itself be undone.
        for action, folder in reversed(log):
            replaced = action.carries and (folder, action.carries) in carried
            carried.add((folder, action.carries))
            if action.id not in undone and not replaced:
                undone.add(action.undoes)
                for edit in reversed(action.edits):
                    if isinstance(edit, GroupEdit):
                        group_steps[Group(edit.detector, edit.group)].append(Step(edit, action, folder))
                    else:
                        steps[edit.video].append(Step(edit, action, folder))
        self.steps = {video: sorted(own[::-1], key=lambda s: not s.action.carries) for video, own in steps.items()}
        self.group_steps = {group: own[::-1] for group, own in group_steps.items()}

    def only(self, video: str) -> Self:
        """Without the edits of other videos, or any that are undone."""
        part = copy.copy(self)
        part.steps, part._actions = {video: self.steps.get(video, [])}, []
        return part

    def edits(self, video: str) -> list[Edit]:
        return [step.edit for step in self.steps.get(video, [])]

    def class_names(self) -> list[str]:
        """All that were ever given, the oldest first, so that no later edit moves one."""
        named = ops.Name, ops.NameGroup, ops.Draw, ops.LabelledTube
        parts = (part for action in self._actions for edit in action.edits for part in _parts(edit))
        return list(dict.fromkeys(part.name for part in parts if isinstance(part, named) and part.name))

    def last_number(self, video: str) -> int:
        """The highest that an edit ever gave to a new tube of the video."""
        making = ops.Draw, ops.Split, ops.LabelledTube
        edits = (e for action in self._actions for e in action.edits if isinstance(e, Edit) and e.video == video)
        return max((part.number or 0 for e in edits for part in _parts(e) if isinstance(part, making)), default=0)

    def edited_tubes(self, video: str) -> set[str | None]:
        """The keys of the tubes that the video's edits need, but for edits that can be carried over again."""
        edits = [step.edit for step in self.steps.get(video, []) if not step.action.carries]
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


def _parts(edit: AnyEdit) -> Sequence[Entry]:
    return edit.tubes if isinstance(edit, ops.Relabel) else [edit]
