"""What an earlier run has left: whose result is whose, and whether it is still good."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchtubes.batch.inputs import Job
from torchtubes.errors import InputError
from torchtubes.io.results import RESULT_SUFFIX, result_name
from torchtubes.io.video.paths import fingerprint
from torchtubes.tubes import Tubes

_ABANDONED_SECONDS = 600


def assign_names(jobs: list[Job], out: Path) -> list[Job]:
    """Gives each video the result that it already has, even after a move, or else a name that no other video has."""
    recorded = _recorded_videos(out)
    wanted = {os.path.realpath(job.video) for job in jobs}
    by_path: dict[str, str] = {}
    unclaimed: dict[str, dict[str, str]] = {}  # by file name and fingerprint
    for name, video in recorded.items():
        if (path := video.get("path")) and (real := os.path.realpath(path)) in wanted:
            by_path.setdefault(real, name)
        elif path:
            unclaimed.setdefault(Path(path).name, {})[video.get("fingerprint", "")] = name

    taken = {name.casefold() for name in recorded}  # some file systems ignore case
    named = []
    for job in jobs:
        name = by_path.get(os.path.realpath(job.video), "")
        if not name and (namesakes := unclaimed.get(Path(job.video).name)):
            with suppress(InputError):
                name = namesakes.pop(fingerprint(Path(job.video)), "")
        if not name:
            name = job.name
            while name.casefold() in taken:
                name += "-" + hashlib.sha256(os.fsencode(job.video)).hexdigest()[:8]
        taken.add(name.casefold())
        named.append(job._replace(name=name))
    return named


def _recorded_videos(out: Path) -> dict[str, dict[str, Any]]:
    recorded = {}
    for path in sorted(out.rglob(f"*{RESULT_SUFFIX}")):
        with suppress(ValueError, KeyError, TypeError):  # a damaged result is nobody's, and is replaced
            recorded[result_name(path, out)] = dict(json.loads(path.read_bytes())["video"])
    return recorded


def current_result(path: Path, video: Path, settings: dict[str, Any]) -> Tubes | None:
    """The saved tubes, unless the video or one of ``settings``, which are those that shape tubes, has changed."""
    try:
        tubes = Tubes.load(path)
    except InputError:
        return None
    saved = {name: tubes.settings.get(name) for name in settings}
    saved["start_seconds"] = saved.get("start_seconds") or None
    expected = json.loads(json.dumps(settings)) | {"start_seconds": settings.get("start_seconds") or None}
    return tubes if saved == expected and tubes.video.fingerprint == fingerprint(video) else None


def remove_abandoned_parts(out: Path) -> None:
    """Deletes the hidden temporary files of killed runs. A recent one may belong to a run that is still going."""
    for path in out.rglob(f".{'[0-9a-f]' * 32}.part"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
