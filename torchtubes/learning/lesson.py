"""From a collection of results to its detector: choose views, train the heads on them, and find the groups."""

import hashlib
import os
import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

from torchtubes.annotations.folders import StoredVideo
from torchtubes.appearance.dino import DinoTokens
from torchtubes.errors import InputError
from torchtubes.io.results import locate_video
from torchtubes.learning.collages import make_collages
from torchtubes.learning.cuts import cut_views
from torchtubes.learning.examples import Example, gather_named, pool_examples
from torchtubes.learning.fitting import fit_head
from torchtubes.learning.ground import fit_object_test
from torchtubes.learning.groups import find_groups
from torchtubes.learning.network import DetectorNetwork
from torchtubes.learning.storage import FORMAT, Description, identify
from torchtubes.learning.teaching import Teaching
from torchtubes.learning.views import read_examples, read_views
from torchtubes.progress import progress_bar
from torchtubes.version import __version__

MIN_BOXES = 20
_VIEWS_OF_A_VIDEO, _FEWEST_OF_A_VIDEO = 64, 4
_MIN_VIEWS, _MAX_VIEWS = 320, 4096
_MIN_STEPS = 500
_LEAST_USUAL = 0.1  # of the object test on the examples. Near 0, it tells them from nothing


class _Source(NamedTuple):
    stored: StoredVideo
    video: Path
    patches: int
    reviewed: bool


@dataclass(frozen=True, kw_only=True)
class Lesson:
    sources: list[_Source]  # the videos to take views from
    views: int
    steps: int
    seed: int
    named: dict[str, list[Example]]  # a few boxes of each class, in case no view shows it
    faults: dict[str, str]  # by name, why a video cannot be used
    digest: str  # of all that shapes the detector


def plan_lesson(
    videos: Sequence[StoredVideo],
    *,
    views: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    video_root: str | os.PathLike[str] | None = None,
) -> Lesson:
    """Reads each result once. Where there are too many videos, it takes the reviewed ones and a sample of the rest."""
    sources, faults, boxes, digest = [], {}, 0, hashlib.sha256()
    named: dict[str, list[Example]] = {}
    with progress_bar("Reading results", len(videos)) as progress:
        for stored in videos:
            progress()
            try:
                teaching = Teaching.of(stored.load())
                video = locate_video(teaching.table.tubes, video_root)
            except InputError as error:  # relabelling reports it
                faults[stored.name] = str(error)
                continue
            has_names = gather_named(named, teaching, video)
            # A video with no box may be full of objects that motion missed, so it is no example of background.
            if len(teaching.trusted) or len(teaching.rejected):
                sources.append(_Source(stored, video, teaching.patches, teaching.is_reviewed))
                boxes += len(teaching.trusted)
            elif not has_names:
                continue
            digest.update(teaching.digest.encode())
    if boxes < MIN_BOXES:
        advice = (
            f"{len(faults)} of the {len(videos)} videos could not be used. The first: {next(iter(faults.values()))}"
            if faults
            else "Extract more videos in which objects move, or keep or draw some tubes in `torchtubes review`."
        )
        raise InputError(
            f"Too little to learn from: {boxes} trusted boxes, and at least {MIN_BOXES} are needed. {advice}"
        )

    views = views or min(max(_VIEWS_OF_A_VIDEO * len(sources), _MIN_VIEWS), _MAX_VIEWS)
    steps = steps or max(views, _MIN_STEPS)
    random.Random(seed).shuffle(sources)
    sources = sorted(sources, key=lambda source: not source.reviewed)[: max(1, views // _FEWEST_OF_A_VIDEO)]
    digest.update(f"{views} {steps} {seed} {FORMAT} {__version__}".encode())
    return Lesson(
        sources=sources,
        views=views,
        steps=steps,
        seed=seed % 2**32,
        named=named,
        faults=faults,
        digest=digest.hexdigest()[:16],
    )


def learn_lesson(lesson: Lesson, backbone: DinoTokens, scratch: Path) -> tuple[DetectorNetwork, Description]:
    """Keeps its work in the folder ``scratch``, and goes on from what a stopped run of this lesson left there."""
    work = scratch / lesson.digest
    for other in scratch.glob("*"):
        if other != work:
            shutil.rmtree(other)

    files: list[list[Path]] = []  # of each video
    with progress_bar("Preparing examples", lesson.views) as progress:
        for place, source in enumerate(lesson.sources):
            numbers = range(place, lesson.views, len(lesson.sources))
            seeds = {work / f"{number}.safetensors": hash((lesson.seed, number)) % 2**32 for number in numbers}
            try:
                cut_views(Teaching.of(source.stored.load()), source.video, seeds, backbone, progress)
            except InputError as error:
                progress.print(f"Not learning from all of {source.stored.name}: {error}")
            files.append([file for file in seeds if file.exists()])

    examples = [read_examples(own) for own in files if own]
    if not (names := [name for _, own in examples for name in own]):
        raise InputError("Too little to learn from: no view shows a trusted box. Raise --views.")
    # Every video weighs the same, so that a kind which only one of them shows can have its group.
    weights = torch.cat([pooled.new_ones(len(pooled)) / len(pooled) for pooled, _ in examples])
    pooled = torch.cat([pooled for pooled, _ in examples])
    rare, rare_names = pool_examples({n: own for n, own in lesson.named.items() if n not in names}, backbone)
    groups, group_names = find_groups(
        torch.cat([pooled, rare]),
        torch.cat([weights, weights.mean().expand(len(rare))]),
        names + rare_names,
        torch.Generator().manual_seed(lesson.seed),
    )

    views = [file for own in files for file in own]
    test = fit_object_test(lambda: (read_views([view], backbone.mean.device) for view in views), len(examples))
    with progress_bar("Making collages", len(views)) as progress:
        collages = [
            file for own in files for file in make_collages(own, views, test.cpu(), backbone, lesson.seed, progress)
        ]
    with progress_bar("Training", lesson.steps) as progress:
        head = fit_head(views + collages, backbone, test, lesson.steps, lesson.seed, work / "checkpoint.pt", progress)
    network = DetectorNetwork(backbone, head, groups).eval()
    usual = (pooled.to(test.device) @ test[:-1] + test[-1]).median()
    network.object_test = test / usual.clamp(min=_LEAST_USUAL)
    return network, Description(
        id=identify(network),
        patches=round(median(source.patches for source in lesson.sources)),
        attention_heads=backbone.network.blocks[0].attn.num_heads,
        group_names=group_names,
        rejected=[False] * len(group_names),
        lesson=lesson.digest,
    )
