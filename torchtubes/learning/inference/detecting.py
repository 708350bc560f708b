"""Tubes from appearance alone, in videos, frames and photographs."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchtubes.io.video import VideoSource, open_video
from torchtubes.learning.inference.linking import link_pictures, link_shot
from torchtubes.learning.inference.result import MIN_TUBE_SCORE, ranked, tubes_of
from torchtubes.learning.inference.scale import SEARCHED_PATCHES
from torchtubes.learning.inference.scanning import LONGEST_STEP_SECONDS, patches_for_video, scan
from torchtubes.learning.model.detector import Detector
from torchtubes.result_file import STILL_TUBES
from torchtubes.runtime.hot import Compiler, compiling
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tracking.arena import check_objects, close_arena
from torchtubes.tracking.handovers import join_handovers
from torchtubes.tracking.tracks import Tracks
from torchtubes.tubes import Tubes

COMMAND = "detect"
SEPARATE_PICTURES = "separate_pictures"  # in a result's settings: every box was found in its own picture alone


class VideoDetector(nn.Module):
    """A ``Detector`` that is called as a ``TubeExtractor`` is."""

    def __init__(self, detector: Detector, patches: int | None = None, objects: int | None = None) -> None:
        super().__init__()
        check_objects(objects)
        self.detector, self.compiler = detector.eval(), None
        self.patches = patches  # None leaves the choice to each video
        self.objects = objects  # how many are there in every frame, if that is known

    @classmethod
    def load(cls, path: str | os.PathLike[str], patches: int | None = None, objects: int | None = None) -> Self:
        return cls(Detector.load(path), patches, objects)

    def compile(self, **options: Any) -> Self:  # type: ignore[override]
        self.compiler = Compiler(**options)  # type: ignore[assignment]
        return self

    def describe(self) -> dict[str, Any]:
        description = self.detector.description
        return {
            "command": COMMAND,
            "detector": description.id,
            "group_names": description.group_names,
            "rejected_groups": [number for number, rejected in enumerate(description.rejected) if rejected],
            "patches": self.patches,
            "objects": self.objects,
        }

    @torch.no_grad()
    def forward(
        self,
        source: VideoSource,
        *,
        progress: Callable[[int], None] = lambda _: None,
        checkpoint: Checkpoint | None = None,
        **span: Any,
    ) -> Tubes:
        reading, network = Reading(open_video(source, or_photograph=True, **span)), self.detector.network
        separate = not reading.video.info.fps  # pictures with no clock may be hours apart
        step = 0.0 if separate else LONGEST_STEP_SECONDS
        patches = self.patches or patches_for_video(reading.video, network, self.detector.patches, checkpoint)
        with compiling(self.compiler):
            shots = scan(reading, network, patches, progress, longest_step_seconds=step, checkpoint=checkpoint)
        frames = torch.tensor(reading.indices)
        if separate:
            parts = [link_pictures(shot, self._class_of) for shot in shots]
        else:
            parts = [link_shot(shot, frames) for shot in shots]
        settings = self.describe() | span | {SEPARATE_PICTURES: separate}
        tracks, groups = Tracks.join(parts), network.groups
        likeness = groups.likeness(tracks.embeddings.to(groups.centres.device)).cpu()
        rejected = torch.tensor(self.detector.description.rejected)
        tracks = tracks.only((tracks.scores >= MIN_TUBE_SCORE) & ~rejected[likeness.argmax(1)])
        if not separate:
            tracks = join_handovers(tracks, KEEP_SCORE, torch.tensor([shot[0].row for shot in shots]))
        if self.objects:
            tracks = close_arena(tracks, self.objects, len(frames), KEEP_SCORE)
        tubes, _ = ranked(tubes_of(tracks, groups, reading, settings, ~rejected), tracks.lengths > 0)
        return replace(tubes, settings=tubes.settings | {STILL_TUBES: tubes.ids.tolist(), SEARCHED_PATCHES: patches})

    def _class_of(self, embeddings: Tensor) -> Tensor:
        labels = self.detector.group_labels
        return labels[self.detector.network.groups.likeness(embeddings.to(labels.device)).argmax(1)].cpu()
