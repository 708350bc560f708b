"""`torchtubes detect`: tubes from appearance alone, in videos, frames and photographs."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from PIL import ExifTags, Image
from torch import nn

from torchtubes.batch.inputs import Job, find_videos
from torchtubes.batch.resume import assign_names
from torchtubes.batch.task import Task
from torchtubes.io.video import VideoSource, open_video
from torchtubes.io.video.paths import longest_series
from torchtubes.learning.detector import Detector
from torchtubes.learning.linking import link_leftovers, link_shot
from torchtubes.learning.result import MIN_TUBE_SCORE, ranked, tubes_of
from torchtubes.learning.scale import SEARCHED_PATCHES, choose_patches
from torchtubes.learning.scanning import LONGEST_STEP_SECONDS, scan
from torchtubes.learning.teaching import STILL_TUBES
from torchtubes.learning.tracks import Tracks
from torchtubes.runtime.hot import Compiler, compiling
from torchtubes.streaming.feed import Reading
from torchtubes.tubes import Tubes

_SAMPLED_IMAGES = 32


class VideoDetector(nn.Module):
    """A ``Detector`` that is called as a ``TubeExtractor`` is."""

    def __init__(self, detector: Detector, patches: int | None = None) -> None:
        super().__init__()
        self.detector, self.compiler = detector.eval(), None
        self.patches = patches  # None leaves the choice to each video

    @classmethod
    def load(cls, path: str | os.PathLike[str], patches: int | None = None) -> Self:
        return cls(Detector.load(path), patches)

    def compile(self, **options: Any) -> Self:  # type: ignore[override]
        self.compiler = Compiler(**options)  # type: ignore[assignment]
        return self

    def describe(self) -> dict[str, Any]:
        description = self.detector.description
        return {
            "command": DetectTask.command,
            "detector": description.id,
            "group_names": description.group_names,
            "rejected_groups": [number for number, rejected in enumerate(description.rejected) if rejected],
            "patches": self.patches,
        }

    @torch.no_grad()
    def forward(self, source: VideoSource, *, progress: Callable[[int], None] = lambda _: None, **span: Any) -> Tubes:
        reading, network = Reading(open_video(source, or_photograph=True, **span)), self.detector.network
        # Images with no clock may be minutes apart.
        step = LONGEST_STEP_SECONDS if reading.video.info.fps else 0.0
        patches = self.patches or choose_patches(reading.video, network, self.detector.patches)
        with compiling(self.compiler):
            shots = scan(reading, network, patches, progress, longest_step_seconds=step)
        frames = torch.tensor(reading.indices)
        tracks = Tracks.join([link(shot, frames) for shot in shots for link in (link_shot, link_leftovers)])
        tubes = tubes_of(tracks, network.groups, reading, self.describe() | span)
        rejected = tubes.keep.new_tensor([self.detector.description.rejected[n] for n in tubes.groups.values()])
        tubes, _ = ranked(tubes, (tubes.scores >= MIN_TUBE_SCORE) & ~rejected)
        return replace(tubes, settings=tubes.settings | {STILL_TUBES: tubes.ids.tolist(), SEARCHED_PATCHES: patches})


@dataclass(frozen=True, kw_only=True)
class DetectTask(Task):
    command, doing, done = "detect", "Detecting", "searched"

    photos: bool = False  # no images are frames

    def plan(self, inputs: Sequence[str], note: Callable[[str], None], passed_over: Counter[str]) -> list[Job]:
        jobs = find_videos(inputs, self.out, note, passed_over, lambda images: self.photos or _are_photographs(images))
        return assign_names(jobs, self.out, self.request)

    def _describe(self, tubes: Tubes) -> str:
        return tubes.summary()


def _are_photographs(images: list[Path]) -> bool:
    """A video's frames have one kind of name and one size, and do not say which camera took them."""
    sizes = set()
    for path in images[:: 1 + len(images) // _SAMPLED_IMAGES]:
        with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
            sizes.add(image.size)
            if ExifTags.Base.Make in image.getexif():
                return True
    return len(sizes) > 1 or len(longest_series(images)) < len(images)
