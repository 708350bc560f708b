"""Folders of result files, and finding the videos that they describe."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from torchtubes.errors import InputError
from torchtubes.io.video.paths import fingerprint
from torchtubes.tubes import Tubes, VideoInfo

RESULT_SUFFIX = ".tubes.json"
FAILURE_SUFFIX = ".failed.json"
OVERLAY_SUFFIX = ".tubes.mp4"
SHEET_SUFFIX = ".tubes.jpg"
EXPORT_RECORD = ".torchtubes"  # the hidden folder in which an export lists its files


class Request(NamedTuple):
    """What a run was asked for. Results of one video that differ in this stand side by side."""

    command: str
    mark: str  # for `discover`, the box and its frame
    start_seconds: float
    end_seconds: float | None
    stride: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        marked = "box" in settings
        return cls(
            str(settings.get("command", "discover" if marked else "extract")),
            f"{settings['box']} {settings.get('frame')}" if marked else "",
            float(settings.get("start_seconds") or 0),
            None if (end := settings.get("end_seconds")) is None else float(end),
            int(settings.get("stride", 1)),
        )


def find_results(folder: str | os.PathLike[str]) -> list[Path]:
    """Every result file under ``folder``, sorted. A result file stands for itself."""
    root = Path(folder)
    if root.is_file() and root.name.endswith(RESULT_SUFFIX):
        return [root]
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Give the --out folder of `torchtubes extract`.")
    # macOS leaves a ._name beside each file on foreign disks.
    results = sorted(path for path in root.rglob(f"*{RESULT_SUFFIX}") if not path.name.startswith("._"))
    if not results:
        raise InputError(f"{root} holds no *{RESULT_SUFFIX} files. Give the --out folder of `torchtubes extract`.")
    return results


def result_name(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> str:
    """``day1/clip`` for ``folder/day1/clip.tubes.json``."""
    relative = Path(path).name if Path(path) == Path(folder) else Path(path).relative_to(folder).as_posix()
    return relative.removesuffix(RESULT_SUFFIX)


def folder_of(results: Path) -> Path:
    """Where files about ``results``, a folder or one result file, go by default."""
    return results if results.is_dir() else results.parent


def locate_video(tubes: Tubes, video_root: str | os.PathLike[str] | None = None) -> Path:
    """The unchanged video that ``tubes`` came from: under ``video_root`` if it is there, else where it was."""
    if tubes.video.path is None:
        raise InputError("These tubes came from frames in memory, so they name no video. Extract from a file instead.")
    recorded = Path(tubes.video.path)
    changed = None
    for path in _candidates(recorded, video_root):
        if path.exists():
            if tubes.video.fingerprint in (None, fingerprint(path)):
                return path
            changed = changed or path
    if changed is not None:
        raise InputError(
            f"{changed} has changed since its tubes were found. Give the folder that holds the old recording as "
            "--video-root, or delete the old result and extract again."
        )
    elsewhere = "" if video_root is None else f", and it is not under {video_root}"
    raise InputError(f"{recorded} is missing{elsewhere}. Give the folder that it has moved to as --video-root.")


def locate_any(results: Iterable[Tubes], video_root: str | os.PathLike[str] | None = None) -> Path:
    """A video, from whichever of its ``results`` still leads to it."""
    errors = []
    for tubes in results:
        try:
            return locate_video(tubes, video_root)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def content_of(video: VideoInfo, name: str) -> str:
    """The same for all results of one video, or of its copies."""
    return video.fingerprint or video.path or name


def _candidates(recorded: Path, video_root: str | os.PathLike[str] | None) -> Iterator[Path]:
    if video_root is not None:
        for start in range(bool(recorded.anchor), len(recorded.parts)):  # the longest tail of the old path first
            yield Path(video_root, *recorded.parts[start:]).absolute()
    yield recorded
