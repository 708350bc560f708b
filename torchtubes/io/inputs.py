"""From what the user names to a list of videos."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from torchtubes.errors import InputError
from torchtubes.io.lists import is_list, read_list
from torchtubes.io.results import EXPORT_RECORD, FAILURE_SUFFIX, OVERLAY_SUFFIX, RESULT_SUFFIX, SHEET_SUFFIX
from torchtubes.io.video.paths import (
    VIDEO_SUFFIXES,
    absolute,
    is_image,
    is_url,
    list_folder,
    longest_series,
    possible_frames,
)
from torchtubes.io.video.stack import is_stack


class Job(NamedTuple):
    video: str  # an absolute path
    name: str  # of its result, under the output folder and without a suffix


def find_videos(
    inputs: Iterable[str],
    out: Path,
    note: Callable[[str], None],
    passed_over: Counter[str] | None = None,
    are_photographs: Callable[[list[Path]], bool] | None = None,
) -> list[Job]:
    """Every video once, in order, under the name that it would like. A missing one is listed too, to fail in turn.

    The other files in the folders are counted into ``passed_over``, by extension. With ``are_photographs``, which
    judges a folder's numbered images, every image that is not a frame is listed by itself.
    """
    inputs = list(inputs)
    sources = [source for item in inputs for source in (read_list(Path(item), note) if is_list(item) else [item])]
    jobs: dict[str, Job] = {}
    others: set[Path] = set()
    passed_over = Counter() if passed_over is None else passed_over
    for source in sources:
        if is_url(source):
            found = [Job(source, Path(source).stem)]
        elif (path := absolute(source)).is_dir():
            found = list(_walk(path, path, out.resolve(), set(), others, are_photographs))
        else:
            found = [Job(str(path), path.stem)]
        if not found:
            note(f"{source} holds no video files and no frames.")
        for job in found:
            jobs.setdefault(os.path.realpath(job.video), job)
    named = {*inputs, *sources}
    passed_over.update(path.suffix.lower() for path in sorted(others - set(map(absolute, named))))
    if not jobs:
        instead = f" {describe_passed_over(passed_over)}." if passed_over else ""
        raise InputError(f"Found no video in {', '.join(inputs)}.{instead}")
    if not any(os.path.lexists(job.video) or is_url(job.video) for job in jobs.values()):
        rest = f", nor do the {len(jobs) - 1} other videos" if len(jobs) > 1 else ""
        raise InputError(f"{next(iter(jobs.values())).video} does not exist{rest}.")
    return list(jobs.values())


def describe_passed_over(suffixes: Counter[str]) -> str:
    kinds = ", ".join(f"{count} {suffix or 'with no extension'}" for suffix, count in suffixes.most_common())
    return f"Passed over {suffixes.total()} other {'file' if suffixes.total() == 1 else 'files'}: {kinds}"


def _walk(
    folder: Path,
    root: Path,
    out: Path,
    seen: set[Path],
    others: set[Path],
    are_photographs: Callable[[list[Path]], bool] | None,
) -> Iterator[Job]:
    if (real := folder.resolve()) in seen:  # a link back to a parent
        return
    seen.add(real)
    as_frames = Job(str(folder), folder.name if folder == root else folder.relative_to(root).as_posix())
    try:
        entries = [path for path in list_folder(folder) if not path.name.endswith((OVERLAY_SUFFIX, SHEET_SUFFIX))]
    except InputError:
        yield as_frames  # fails in turn, with the cause
        return
    subfolders = [path for path in entries if path.is_dir()]
    ours = _is_ours(folder, root, out)
    is_video = {path: path.suffix.lower() in VIDEO_SUFFIXES or (not ours and is_stack(path)) for path in entries}
    videos = [path for path in entries if is_video[path] and not path.is_dir()]
    images = [path for path in entries if is_image(path) and not is_video[path]]
    if are_photographs and not ours and (not _holds_frames(images, videos) or are_photographs(images)):
        videos, images = videos + images, []
    images = possible_frames(images)
    jobs = [Job(str(path), path.relative_to(root).with_suffix("").as_posix()) for path in videos]
    for subfolder in subfolders:
        jobs += _walk(subfolder, root, out, seen, others, are_photographs)
    holds_frames = (_holds_frames(images, videos) and not ours) or (images and folder == root and not jobs)
    if not ours:
        rest = set(entries).difference(subfolders, videos, images if holds_frames else ())
        others.update(path for path in rest if not path.name.endswith((RESULT_SUFFIX, FAILURE_SUFFIX)))
    if holds_frames:
        yield as_frames
    yield from jobs


def _is_ours(folder: Path, root: Path, out: Path) -> bool:
    """Whether the pictures in ``folder`` are this program's output, in the results or an export below ``root``."""
    if folder.resolve().is_relative_to(out) and not root.resolve().is_relative_to(out):
        return True
    return any((root / parent / EXPORT_RECORD).is_dir() for parent in folder.relative_to(root).parents[:-1])


def _holds_frames(images: list[Path], videos: list[Path]) -> bool:
    """Beside videos, images are mostly thumbnails or photos: they are frames only as a long, unbroken series."""
    series = longest_series(images)
    if len(series) < max(2, len(images) / 10):  # names that are hashes fall into small series by chance
        return False
    if not videos:
        return True
    numbers = [int(found[-1]) for path in series if (found := re.findall(r"\d+", path.stem))]
    steps = {after - before for before, after in pairwise(numbers)}
    named_alike = len(longest_series(series + videos)) > len(series)
    return len(series) > 2 * len(videos) and len(steps) == 1 and not named_alike
