"""The report: static pages that show a collection in whole frames, to be shared."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from jinja2 import Environment, PackageLoader

from torchtubes.annotations.samples import spread
from torchtubes.annotations.selection import Selection
from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError
from torchtubes.export.format import digest
from torchtubes.io.results import folder_of
from torchtubes.io.video import read_frames
from torchtubes.progress import progress_bar
from torchtubes.review import listing
from torchtubes.review.collection import Collection
from torchtubes.review.pictures import Pictures, shrink, to_image, to_jpeg
from torchtubes.review.summary import VideoSummary
from torchtubes.threads import map_in_threads, until

FRAMES_SHOWN = 4  # of each video
PICTURE_SIDE = 640
VIDEOS_ON_A_PAGE = 100

_SIGNATURE = b'<meta name="generator" content="torchtubes report">'


@dataclass(frozen=True, kw_only=True)
class ReportSummary:
    page: Path
    videos: int
    tubes: int
    failures: int
    without_pictures: dict[str, str]  # by result name, why its video could not be read


def write_report(
    results: Path,
    out: Path | None = None,
    *,
    review: str | os.PathLike[str] | None = None,
    video_root: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> ReportSummary:
    """Writes the pages and the pictures that ``out`` lacks. It defaults to ``report`` in ``results``."""
    out, collection = out or folder_of(results) / "report", Collection(results, Selection(), review)
    collection.read_all()
    videos = listing.in_order(collection)
    starts = range(0, max(len(videos), 1), VIDEOS_ON_A_PAGE)
    pages = ["index.html", *(f"page-{number}.html" for number in range(2, len(starts) + 1))]
    for page in map(out.joinpath, pages):
        if page.exists() and _SIGNATURE not in page.read_bytes():
            raise InputError(f"{page} is in the way, and it is not a report. Move it, or choose another --out.")

    with progress_bar("Making pictures", len(videos)) as progress:
        errors = map_in_threads(partial(_write_pictures, out, Pictures(video_root)), videos, workers, progress)
    problems = {video.name: error for video, error in zip(videos, errors, strict=True) if error}
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html")
    shared = {"title": results.resolve().name, "pages": pages, "failures": collection.failures, "unread": problems}
    shared |= listing.overview(collection)
    for page_name, start in zip(pages, starts, strict=True):
        shown = [(video, _frames(collection, video)) for video in videos[start : start + VIDEOS_ON_A_PAGE]]
        with atomic_path(out / page_name) as temporary:
            temporary.write_text(template.render(shared, page=page_name, videos=shown), "utf-8", "backslashreplace")
    _remove_leftovers(out, {*pages, *(name for video in videos for name in _picture_names(video).values())})
    return ReportSummary(
        page=out / pages[0],
        videos=len(videos),
        tubes=sum(len(video.tubes) for video in videos),
        failures=len(collection.failures),
        without_pictures=problems,
    )


def _picture_names(video: VideoSummary) -> dict[int, str]:
    """By frame. They are spread over the whole video, where a missed object shows, not over its tubes."""
    frames = video.frames[spread(len(video.frames), FRAMES_SHOWN)].tolist()
    return {frame: f"frames/{digest(f'{video.key} {frame}')}.jpg" for frame in frames}


def _write_pictures(out: Path, pictures: Pictures, video: VideoSummary, stop: Event) -> str | None:
    """Returns why the video cannot be read, if so."""
    missing = {frame: out / name for frame, name in _picture_names(video).items() if not (out / name).exists()}
    try:
        for frame, pixels in until(stop, read_frames(pictures.locate(video), missing) if missing else ()):
            with atomic_path(missing[frame]) as temporary:
                temporary.write_bytes(to_jpeg(shrink(to_image(pixels), PICTURE_SIDE)))
    except InputError as error:
        return str(error)
    return None


def _frames(collection: Collection, summary: VideoSummary) -> list[dict[str, Any]]:
    video, frames = collection.video(summary.key), []
    columns = spread(len(summary.frames), FRAMES_SHOWN)
    for column, (frame, name) in zip(columns, _picture_names(summary).items(), strict=True):
        (boxes,) = video.boxes(range(column, column + 1))
        fate = "exported" if video.exported[column] else "left out" if video.blocked[column] else "not exported"
        if video.exported[column] and video.unsure[column]:
            fate += ", with unsure boxes painted out"
        frames.append({"number": frame, "picture": name, "boxes": boxes, "fate": fate})
    return frames


def _remove_leftovers(out: Path, wanted: set[str]) -> None:
    pictures = [path for path in out.glob("frames/*.jpg") if re.fullmatch("[0-9a-f]{20}", path.stem)]
    pages = [path for path in out.glob("page-*.html") if _SIGNATURE in path.read_bytes()]
    for path in pictures + pages:
        if path.relative_to(out).as_posix() not in wanted:
            path.unlink()
