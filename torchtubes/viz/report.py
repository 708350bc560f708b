"""A static page for looking at tubes, and judging them, before training."""

import json
import os
import re
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from string import Template
from threading import Event
from typing import Any

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError
from torchtubes.io import review as reviews
from torchtubes.io.results import FAILURE_SUFFIX, RESULT_SUFFIX, find_results, result_name
from torchtubes.io.review import Decision, Review, default_review, tube_digests
from torchtubes.progress import progress_bar
from torchtubes.samples import judge_tubes
from torchtubes.threads import map_in_threads
from torchtubes.tubes import Tubes
from torchtubes.viz.report_strips import write_strips

_SIGNATURE = b'<meta name="generator" content="torchtubes report">'


@dataclass(frozen=True, kw_only=True)
class ReportSummary:
    page: Path
    videos: int
    tubes: int
    failures: int
    without_thumbnails: dict[str, str]  # by result name, why its video could not be read


def write_report(
    results: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    review: str | os.PathLike[str] | None = None,
    video_root: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> ReportSummary:
    """Writes ``out/index.html`` and the thumbnails that it lacks. ``out`` defaults to ``report`` in ``results``."""
    folder = Path(results)
    page = Path(out or default_review(folder).with_name("report"), "index.html")
    if page.exists() and _SIGNATURE not in page.read_bytes():
        raise InputError(f"{page} is in the way, and it is not a report. Move it, or choose another --out.")
    failures = [_failure(path) for path in sorted(folder.rglob(f"[!.]*{FAILURE_SUFFIX}"))]
    all_failed = failures and not any(folder.rglob(f"[!.]*{RESULT_SUFFIX}"))
    paths = {} if all_failed else {result_name(path, folder): path for path in find_results(folder)}
    decisions, strips = Review.load(folder, paths, review), page.with_name("strips")

    with progress_bar("Making thumbnails", len(paths)) as progress:
        entries = map_in_threads(partial(_entry, decisions, strips, video_root), paths.items(), workers, progress)
    videos = [entry for entry in entries if "tubes" in entry]
    failures += [entry for entry in entries if "error" in entry]
    digests = {tube["digest"] for video in videos for tube in video["tubes"]}
    data = {
        "format": reviews.FORMAT,
        "reviewPath": str(Path(review or default_review(folder)).absolute()),
        "videos": videos,
        "failures": failures,
        "otherDecisions": _decisions_not_shown(decisions, {video["name"] for video in videos}, digests),
    }
    with atomic_path(page) as temporary:
        temporary.write_text(_html(data), encoding="utf-8")
    for path in strips.glob("*.jpg"):
        if re.fullmatch("[0-9a-f]{16}", path.stem) and path.stem not in digests:
            path.unlink()
    return ReportSummary(
        page=page,
        videos=len(videos),
        tubes=sum(len(video["tubes"]) for video in videos),
        failures=len(failures),
        without_thumbnails={video["name"]: video["problem"] for video in videos if video["problem"]},
    )


def _failure(path: Path) -> dict[str, str]:
    try:
        document = json.loads(path.read_bytes())
        return {"video": str(document["video"]), "error": str(document["error"])}
    except (OSError, ValueError, KeyError, TypeError):
        return {"video": str(path), "error": "It failed, and this record of the cause cannot be read."}


def _entry(
    review: Review, strips: Path, video_root: str | os.PathLike[str] | None, result: tuple[str, Path], stop: Event
) -> dict[str, Any]:
    """A video as the page's script takes it, or a failure if its result is unreadable."""
    name, path = result
    try:
        tubes = Tubes.load(path)
    except InputError as error:
        return {"video": name, "error": str(error)}
    digests, problem = tube_digests(tubes), None
    paths = [strips / f"{digest}.jpg" for digest in digests]
    try:
        write_strips(tubes, paths, video_root, stop)
    except InputError as error:
        problem = str(error)
    decisions, stale = review.match(name, tubes)
    rows = zip(tubes.ids.tolist(), tubes.scores.tolist(), judge_tubes(tubes), strict=True)
    return {
        "name": name,
        "path": tubes.video.path,
        "size": f"{tubes.video.width}×{tubes.video.height}",
        "frames": tubes.video.frames,
        "problem": problem,
        "inReview": name in review.videos,
        "changed": bool(stale),
        "tubes": [
            {"id": tube_id, "score": round(score, 4), "verdict": verdict, "span": _span(tubes, row)}
            | {"digest": digests[row], "strip": paths[row].exists()}
            | ({"note": tubes.notes[tube_id]} if tube_id in tubes.notes else {})
            | ({"saved": _choices(decisions[tube_id])} if tube_id in decisions else {})
            for row, (tube_id, score, verdict) in enumerate(rows)
        ],
    }


def _span(tubes: Tubes, row: int) -> str:
    if not (columns := tubes.of_tube(row).columns.tolist()):
        return "no box"
    first, last = columns[0], columns[-1]
    span = f"frames {int(tubes.frames[first])}–{int(tubes.frames[last])}"
    times = tubes.timestamps
    return span if times is None else f"{span}\n{float(times[first]):.1f}–{float(times[last]):.1f} s"


def _choices(decision: Decision) -> dict[str, str]:
    return {key: value for key, value in (("verdict", decision.verdict), ("class", decision.class_name)) if value}


def _decisions_not_shown(review: Review, names: set[str], digests: set[str]) -> dict[str, list[dict[str, Any]]]:
    """Those on results that are absent or unreadable just now, which a saved review must not lose."""
    others = {
        name: [{"id": d.tube_id, "digest": d.digest} | _choices(d) for d in decisions if d.digest not in digests]
        for name, decisions in review.videos.items()
        if name not in names
    }
    return {name: entries for name, entries in others.items() if entries}


def _html(data: dict[str, Any]) -> str:
    html, style, script = (
        files("torchtubes.viz").joinpath("report_page", name).read_text(encoding="utf-8")
        for name in ("index.html", "style.css", "script.js")
    )
    inert = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # no name can close the script element
    return Template(html).substitute(style=style, script=script, data=inert)
