"""Scoring a folder of results against a folder of truth."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import torch

from torchtubes.errors import InputError
from torchtubes.evaluation.metrics import IOU_THRESHOLD, Scores, score_tubes
from torchtubes.io.results import FAILURE_SUFFIX, find_results, result_name
from torchtubes.io.truth import Truth, read_truth
from torchtubes.io.video.paths import is_image
from torchtubes.tubes import Tubes

_TEXT_SUFFIXES = (".txt", ".csv")
_INNER_FILES = ("gt/gt.txt", "groundtruth.txt", "groundtruth_rect.txt")  # MOTChallenge; VOT and LaSOT; OTB
_FRAME_FOLDERS = ("img1", "img", "color")  # where those sets keep a sequence's frames


@dataclass(frozen=True)
class Evaluation:
    clips: dict[str, Scores]
    notes: list[str]  # what the figures leave out or count against the tubes

    @property
    def overall(self) -> Scores:
        return Scores.pool(self.clips.values())


def evaluate_folder(
    results: str | os.PathLike[str],
    truth: str | os.PathLike[str],
    *,
    no_precision: Collection[str] = (),
    iou: float = IOU_THRESHOLD,
    every_frame: bool = False,
) -> Evaluation:
    """Scores each result that has truth of the same name. With one result, ``truth`` may be its file or masks.

    Args:
        no_precision: clips in which not every moving object is annotated, to leave out of precision.
        iou, every_frame: as for :func:`score_tubes`.
    """
    paths = {result_name(path, results): path for path in find_results(results)}
    if unknown := sorted(set(no_precision) - paths.keys()):
        raise InputError(f"{results} has no result called {unknown[0]!r} to leave out of precision.")
    sources = find_truths(Path(truth), paths)
    clips, notes = {}, [f"{name} has no truth and is not scored." for name in paths if name not in sources]
    for name, source in sources.items():
        tubes, true = Tubes.load(paths[name]), read_truth(source)
        _check_fit(name, tubes, source, true)
        scores = score_tubes(tubes, true, iou=iou, every_frame=every_frame)
        clips[name] = scores.without_precision() if name in no_precision else scores
        if not len(true.frames):
            notes.append(f"{name}: {source.name} has no rows, so every box counts as false.")
        if missed := int((~torch.isin(true.frames, tubes.frames)).sum()):
            notes.append(f"{name}: {missed} annotated frames were not processed, and count as misses.")
    for failure in sorted(Path(results).rglob(f"*{FAILURE_SUFFIX}")):
        if (name := result_name(failure, results).removesuffix(FAILURE_SUFFIX)) not in paths:
            notes.append(f"{name} failed in extraction and is not scored.")
    return Evaluation(clips, notes)


def find_truths(root: Path, names: Collection[str]) -> dict[str, Path]:
    """The truth of each of the results that has one."""
    if not root.exists():
        raise InputError(f"The truth {root} does not exist.")
    sources = {name: source for name in names if (source := _find_truth(root, name, names))}
    if not sources and len(names) == 1 and (root.is_file() or _has_images(root)):
        sources = dict.fromkeys(names, root)
    if not sources:
        example = next(iter(names))
        raise InputError(
            f"No result has truth in {root}. Expected, say, {example}.txt or a folder of masks {example}/."
        )
    return sources


def _find_truth(root: Path, name: str, others: Collection[str]) -> Path | None:
    for candidate in _truth_names(name, others):
        texts = [root / f"{candidate}{suffix}" for suffix in _TEXT_SUFFIXES]
        for path in (*texts, *(root / candidate / inner for inner in _INNER_FILES)):
            if path.is_file():
                return path
        if candidate == name and _has_images(root / name) and PurePosixPath(name).name not in _FRAME_FOLDERS:
            return root / name
    return None


def _truth_names(name: str, others: Collection[str]) -> Iterator[str]:
    yield name
    path = PurePosixPath(name)
    if path.name in _FRAME_FOLDERS:
        yield str(path.parent)
    elif sum(other.endswith(f"/{path.name}") or other == path.name for other in others) == 1:
        yield path.name


def _has_images(folder: Path) -> bool:
    return folder.is_dir() and any(is_image(path) for path in folder.iterdir())


def _check_fit(name: str, tubes: Tubes, source: Path, truth: Truth) -> None:
    video, last = tubes.video, max(truth.frames.tolist(), default=-1)
    whole = tubes.settings.get("end_seconds") is None
    if whole and (last >= video.frames or truth.length not in (None, video.frames)):
        raise InputError(
            f"{source} describes {last + 1} frames, but {name} has {video.frames}. Is it this video's truth?"
        )
    if truth.size not in (None, (video.width, video.height)):
        width, height = truth.size or (0, 0)
        raise InputError(f"The masks in {source} are {width}x{height}, but {name} is {video.width}x{video.height}.")
