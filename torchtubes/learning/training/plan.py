"""Which videos a detector trains on, and for how long."""

import hashlib
import math
import os
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from torchtubes.annotations.folders import StoredVideo
from torchtubes.errors import InputError
from torchtubes.io.results import locate_video
from torchtubes.learning.model.storage import FORMAT
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training.examples import Example, gather_named, gather_true
from torchtubes.learning.training.labelled import TrueImage
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.progress import progress_bar
from torchtubes.version import __version__

MIN_BOXES = 20
VIEWS_OF_A_VIDEO, _FEWEST_OF_A_VIDEO = 64, 4
_VIEWS_OF_AN_IMAGE = 8
_MIN_VIEWS, _MAX_VIEWS = 320, 4096
_MIN_STEPS = 500
_ALWAYS_DIGESTED = ("views", "steps", "seed", "segmenter")


class _Source(NamedTuple):
    stored: StoredVideo
    video: Path
    patches: int
    reviewed: bool


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    sources: list[_Source]  # the videos to take views from
    images: list[TrueImage]  # of a labelled set
    views: int
    image_views: int  # how many of the views are cut from ``images``
    steps: int
    settings: LearnSettings
    named: dict[str, list[Example]]  # a few boxes of each class, in case no view shows it
    faults: dict[str, str]  # by name, why a video cannot be used
    digest: str  # of all that shapes the detector


def plan_training(
    videos: Sequence[StoredVideo],
    settings: LearnSettings | None = None,
    *,
    images: Sequence[TrueImage] = (),
    video_root: str | os.PathLike[str] | None = None,
) -> TrainingPlan:
    """Reads each result once. Where there are too many videos, it takes the reviewed ones and a sample of the rest."""
    settings = settings or LearnSettings()
    sources, faults, boxes, digest = [], {}, 0, hashlib.sha256()
    named: dict[str, list[Example]] = {}
    for image in images:
        digest.update(repr(image._replace(file=Path())).encode())  # the set may move
        gather_true(named, image)
    with progress_bar("Reading results", len(videos)) as progress:
        for stored in videos:
            progress()
            try:
                pseudo_labels = PseudoLabels.of(stored.load())
                video = locate_video(pseudo_labels.table.tubes, video_root)
            except InputError as error:  # relabelling reports it
                faults[stored.name] = str(error)
                continue
            has_names = gather_named(named, pseudo_labels, video)
            # A video with no box may be full of objects that motion missed, so it is no example of background.
            if len(pseudo_labels.trusted) or len(pseudo_labels.rejected):
                sources.append(_Source(stored, video, pseudo_labels.patches, pseudo_labels.is_reviewed))
                boxes += len(pseudo_labels.trusted)
            elif not has_names:
                continue
            digest.update(pseudo_labels.digest.encode())
    if boxes < MIN_BOXES and (not images or len(faults) == len(videos)):
        advice = (
            f"{len(faults)} of the {len(videos)} videos could not be used. The first: {next(iter(faults.values()))}"
            if faults
            else "Extract more videos in which objects move, or keep or draw some tubes in `torchtubes review`."
        )
        raise InputError(
            f"Too little to learn from: {boxes} trusted boxes, and at least {MIN_BOXES} are needed. {advice}"
        )

    wanted = VIEWS_OF_A_VIDEO * len(sources) + _VIEWS_OF_AN_IMAGE * len(images)
    views = settings.views or min(max(wanted, _MIN_VIEWS), _MAX_VIEWS)
    image_views = 0 if not images else math.ceil(views / 2) if sources else views
    steps = settings.steps or max(views, _MIN_STEPS)
    random.Random(settings.seed).shuffle(sources)
    most = max(1, (views - image_views) // _FEWEST_OF_A_VIDEO)
    sources = sorted(sources, key=lambda source: not source.reviewed)[:most]
    digest.update(f"{views} {steps} {settings.seed} {FORMAT} {__version__}".encode())
    digest.update(settings.segmenter.removeprefix("none").encode())
    for name, value in asdict(settings).items():  # a setting at its default leaves earlier detectors up to date
        if name not in _ALWAYS_DIGESTED and value != getattr(LearnSettings(), name):
            digest.update(f"{name} {value}".encode())
    return TrainingPlan(
        sources=sources,
        images=list(images[:image_views]),
        views=views,
        image_views=image_views,
        steps=steps,
        settings=replace(settings, seed=settings.seed % 2**32),
        named=named,
        faults=faults,
        digest=digest.hexdigest()[:16],
    )
