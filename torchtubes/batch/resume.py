"""What an earlier run has left: whose result is whose, whether it is still good, and whether it may be replaced."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import SoftFileLock

from torchtubes.annotations.journal import History, covering_journals
from torchtubes.annotations.review_file import Review
from torchtubes.annotations.table import tube_digests, video_key
from torchtubes.errors import InputError
from torchtubes.io.inputs import Job
from torchtubes.io.results import RESULT_SUFFIX, Request, result_name
from torchtubes.io.video.paths import fingerprint
from torchtubes.result_file import FORMAT
from torchtubes.tubes import Tubes

REVIEWED = "has been reviewed, and other tubes would lose those decisions. Give another --out, or --replace-reviewed"
_ABANDONED_SECONDS = 600
_CHECKPOINT_SECONDS = 30 * 24 * 3600
_LOCK_SECONDS = 60  # far longer than a write


class _Record(NamedTuple):
    """Whose a result is. That of a later format is nobody's here, and has only empty fields."""

    video: str = ""
    fingerprint: str = ""
    request: Request | None = None


def assign_names(jobs: list[Job], out: Path, request: Request) -> list[Job]:
    """Gives each video the result that it has for ``request``, even after a move, or else a name that is free.

    A video is read only where its path does not decide. :func:`save_result` has the last word.
    """
    records = {result_name(path, out): read_record(path) for path in sorted(out.rglob(f"*{RESULT_SUFFIX}"))}
    wanted = {os.path.realpath(job.video) for job in jobs}
    by_path: dict[str, dict[str, str]] = defaultdict(dict)  # names, by real path and fingerprint
    unclaimed: dict[str, dict[str, str]] = defaultdict(dict)  # by file name and fingerprint
    for name, record in records.items():
        if record and record.video and record.request == request:
            real = os.path.realpath(record.video)
            home = by_path[real] if real in wanted else unclaimed[Path(record.video).name]
            home.setdefault(record.fingerprint, name)

    taken = {name.casefold() for name, record in records.items() if record}  # some file systems ignore case
    named = []
    for job in jobs:
        own = by_path[os.path.realpath(job.video)]
        name = next(iter(own.values())) if len(own) == 1 else ""
        if not name and (candidates := own or unclaimed[Path(job.video).name]):
            with suppress(InputError):
                name = candidates.pop(fingerprint(Path(job.video)), "")
        if not name:
            name = job.name
            while name.casefold() in taken:
                name += _suffix(job.video, request)
        taken.add(name.casefold())
        named.append(job._replace(name=name))
    return named


def read_record(path: Path) -> _Record | None:
    """None for a file that is missing, or too broken to tell."""
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            return _Record()
        video = document["video"]
        request = Request.of(document.get("settings", {}))
        return _Record(str(video.get("path") or "").replace("\0", ""), str(video.get("fingerprint")), request)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        return None
    except OSError:
        return _Record()


def _suffix(*identity: object) -> str:
    return "-" + hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]


def save_result(tubes: Tubes, out: Path, name: str, *, replace_reviewed: bool = False) -> Path:
    """Saves as ``name``, or with a suffix if the result there has other content, frames or command. Returns where."""
    identity = tubes.video.fingerprint, Request.of(tubes.settings)
    while True:
        path = out / f"{name}{RESULT_SUFFIX}"
        # Another run may want the same name. Locks of the operating system do not reach across every shared disk.
        lock = path.with_name(f".{hashlib.sha256(os.fsencode(path.name.casefold())).hexdigest()[:32]}.part")
        with SoftFileLock(lock, timeout=_LOCK_SECONDS):
            if (record := read_record(path)) is None or (record.fingerprint, record.request) == identity:
                if path.exists():
                    _make_way(path, tubes, replace_reviewed)
                tubes.save(path)
                return path
        name += _suffix(*identity)


def _make_way(path: Path, new: Tubes, replace_reviewed: bool) -> None:
    try:
        old = Tubes.load(path)
    except InputError:  # perhaps a person's edits, with a slip
        path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:4]}.broken"))
        return
    if not replace_reviewed and not reviewed_tubes(path, old) <= _named_tubes(new):
        raise InputError(f"{path} {REVIEWED}.")


def reviewed_tubes(path: Path, tubes: Tubes) -> set[tuple[int, str]]:
    """The ids and digests of the tubes, saved at ``path``, on which a person has decided something."""
    name = result_name(path, path.parent)
    decisions, _ = Review.load(path.parent, [name]).match(name, tubes)
    edited = History(covering_journals([path])).edited_tubes(video_key(tubes.video, path))
    return {(tube_id, digest) for tube_id, digest in _named_tubes(tubes) if tube_id in decisions or digest in edited}


def _named_tubes(tubes: Tubes) -> set[tuple[int, str]]:
    return set(zip(tubes.ids.tolist(), tube_digests(tubes.to("cpu")), strict=True))


def earlier_result(path: Path, video: Path, request: Request) -> Tubes | None:
    """The saved tubes, if they are usable and answer ``request`` for this very video."""
    try:
        tubes = Tubes.load(path)
    except InputError:
        return None
    return tubes if Request.of(tubes.settings) == request and tubes.video.fingerprint == fingerprint(video) else None


def has_settings(tubes: Tubes, settings: dict[str, Any]) -> bool:
    return {name: tubes.settings.get(name) for name in settings} == json.loads(json.dumps(settings))


def checkpoint_folder(out: Path, name: str, request: Request) -> Path:
    """Where a video's unfinished work is kept. Runs on other frames of it may go on at the same time."""
    return out / f".{hashlib.sha256(json.dumps([name, *request]).encode()).hexdigest()[:32]}.checkpoint"


def remove_abandoned(out: Path) -> None:
    """Deletes the hidden files of killed runs. A recent one may belong to a run that is going on, or will resume."""
    hidden = f".{'[0-9a-f]' * 32}"
    for path in out.rglob(f"{hidden}.part"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    for path in out.glob(f"{hidden}.checkpoint"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _CHECKPOINT_SECONDS:
                shutil.rmtree(path, ignore_errors=True)
