"""Masks scored against true ones, by DAVIS's region measure J and boundary measure F."""

import math
import os
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from torchtubes.errors import InputError
from torchtubes.evaluation.folder import find_truths
from torchtubes.evaluation.metrics import mean_over_clips
from torchtubes.io.results import find_results, locate_video, result_name
from torchtubes.masks.mask import Mask, VideoMasks, shared_window, slices
from torchtubes.masks.masker import Masker
from torchtubes.masks.mots import read_mots
from torchtubes.progress import progress_bar
from torchtubes.tubes import Tubes

_BOUNDARY_REACH = 0.008  # of the frame's diagonal


class MaskScores(NamedTuple):
    """Means over a clip's true masks, of which one that is missed counts 0. NaN if there are none."""

    j: float  # with masks matched one to one in each frame
    f: float
    tube_j: float  # with one tube for each object in the whole clip


@dataclass(frozen=True)
class MaskEvaluation:
    clips: dict[str, MaskScores]
    notes: list[str]

    @property
    def mean(self) -> MaskScores:
        return MaskScores(*map(mean_over_clips, zip(*self.clips.values(), strict=True)))


def evaluate_masks(
    results: str | os.PathLike[str],
    truth: str | os.PathLike[str],
    masker: Masker,
    *,
    video_root: str | os.PathLike[str] | None = None,
) -> MaskEvaluation:
    """Scores the masks of the kept tubes of each result that has MOTS text of the same name in ``truth``."""
    paths = {result_name(path, results): path for path in find_results(results)}
    sources, clips = find_truths(Path(truth), paths), {}
    loaded = {name: Tubes.load(paths[name]) for name in sources}
    truths = {name: _read_truth(source, name, loaded[name]) for name, source in sources.items()}  # before the long work
    with progress_bar("Outlining", sum(int(own.keep[own.sparse.rows].sum()) for own in loaded.values())) as progress:
        for name, tubes in loaded.items():
            found = masker.of_kept(tubes, partial(locate_video, tubes, video_root), progress)
            clips[name] = score_masks(found, truths[name], tubes.video.height, tubes.video.width)
    return MaskEvaluation(clips, [f"{name} has no truth and is not scored." for name in paths if name not in sources])


def _read_truth(source: Path, name: str, tubes: Tubes) -> VideoMasks:
    video = tubes.video
    masks = read_mots(source, video.height, video.width)
    if tubes.settings.get("end_seconds") is None and (last := max(masks, default=-1)) >= video.frames:
        raise InputError(
            f"{source} describes {last + 1} frames, but {name} has {video.frames}. Is it this video's truth?"
        )
    return masks


def score_masks(found: VideoMasks, truth: VideoMasks, height: int, width: int) -> MaskScores:
    j, f, by_pair = 0.0, 0.0, defaultdict[tuple[int, int], float](float)
    for frame, true in truth.items():
        masks = found.get(frame, {})
        overlaps = {(one, other): _iou(true[one], masks[other]) for one in true for other in masks}
        for one, other in _matched(overlaps):
            j, f = j + overlaps[one, other], f + _boundary_f(true[one], masks[other], height, width)
        for pair, overlap in overlaps.items():
            by_pair[pair] += overlap
    count = sum(map(len, truth.values())) or math.nan
    return MaskScores(j / count, f / count, sum(by_pair[pair] for pair in _matched(by_pair)) / count)


def _matched(overlaps: dict[tuple[int, int], float]) -> list[tuple[int, int]]:
    """The pairs, one to one, with the most overlap in all."""
    objects, tubes = (sorted({pair[side] for pair in overlaps}) for side in (0, 1))
    table = np.array([overlaps.get((one, other), 0) for one in objects for other in tubes])
    table = table.reshape(len(objects), len(tubes))
    pairs = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    return [(objects[row], tubes[column]) for row, column in pairs if table[row, column] > 0]


def _iou(first: Mask, second: Mask) -> float:
    if not (shared := shared_window(first.window, second.window)):
        return 0.0
    one, other = first.pixels, second.pixels
    both = int((one[slices(shared, first.window)] & other[slices(shared, second.window)]).sum())
    return both / int(one.sum() + other.sum() - both)


def _boundary_f(first: Mask, second: Mask, height: int, width: int) -> float:
    """The harmonic mean of the shares of each boundary that lie near the other."""
    one, other = _boundary(first, height, width), _boundary(second, height, width)
    if not (len(one) and len(other)):  # a mask that fills the frame has none
        return float(len(one) == len(other))
    reach = math.ceil(_BOUNDARY_REACH * math.hypot(height, width))
    return harmonic_mean([float(np.mean(KDTree(b).query(a)[0] <= reach)) for a, b in ((one, other), (other, one))])


def _boundary(mask: Mask, height: int, width: int) -> np.ndarray:
    """The pixels [N, 2] that differ from one to their right or below, as DAVIS defines it."""
    padded = np.pad(mask.in_frame(height, width), ((0, 1), (0, 1)), "edge")
    own = padded[:-1, :-1]
    return np.argwhere((own != padded[:-1, 1:]) | (own != padded[1:, :-1]) | (own != padded[1:, 1:]))
