"""Running a method over videos: from their parts to windows, and from the windows' tubes to results."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchtubes.errors import NotFiniteError
from torchtubes.io.video.parts import Part
from torchtubes.runtime.sharing import packed, side_by_side
from torchtubes.runtime.stages import stage
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Frame, Reading, feed
from torchtubes.streaming.idle import shorten_idle_stretches
from torchtubes.streaming.parts import FinishedPart, PartWork, Progress
from torchtubes.streaming.stitch import STITCHING, Stitcher
from torchtubes.streaming.stream import Placed, Step, compare_frames, skip_still_frames, windows
from torchtubes.streaming.tally import Tally
from torchtubes.streaming.window import Method, Stages, WindowTubes
from torchtubes.tubes import Tubes

PART_FRAMES = 1024
_UNCUT = 2**60
_WAITING_WINDOWS = 8  # a frame that is this many windows' lengths behind the reader was most likely skipped


class FoundWindow(NamedTuple):
    rows: list[int]
    tubes: WindowTubes


@dataclass(frozen=True, kw_only=True)
class WindowedRun:
    """
    Attributes:
        room: short clips and shots are worked on together, up to this many frames in all.
        cuts: whether long videos are cut into parts.
        objects: how many are there in every frame, if that is known.
    """

    method: Method
    stages: Stages
    device: torch.device
    seed: int
    room: int
    cuts: bool
    objects: int | None

    def __call__(self, readings: Sequence[Reading], progress: Progress, checkpoint: Checkpoint | None) -> list[Tubes]:
        if len(readings) == 1 or self.stages.explain:
            return [self._tubes(reading, progress, checkpoint) for reading in readings]
        firsts = self._find([self._work(reading).first_part(reading) for reading in readings], {}, progress)
        return [self._tubes(reading, progress, None, first) for reading, first in zip(readings, firsts, strict=True)]

    def _work(self, reading: Reading) -> PartWork:
        windowing, video = self.method.windowing, reading.video
        # A part has room for a window of the slowest motion, whatever the frame rate.
        slowest = windowing.frames * windowing.max_skip_seconds * (video.info.fps or 0) / video.selection.stride
        length = max(PART_FRAMES, windowing.frames, round(slowest)) if self.cuts else _UNCUT
        return PartWork(
            do=lambda part, memory, progress: self._find([part], memory, progress)[0],
            length=length,
            overlap=windowing.overlap,
            named_tuples=[FoundWindow, WindowTubes],
        )

    def _tubes(
        self, reading: Reading, progress: Progress, checkpoint: Checkpoint | None, first: FinishedPart | None = None
    ) -> Tubes:
        stitcher, after_idle = Stitcher(), False
        for start, found in self._work(reading).run(reading, progress, checkpoint, first):
            with stage(STITCHING):
                if after_idle and found and found[0].rows[0] == 0:
                    stitcher.hold_until(start, found[0].tubes)
                for rows, tubes in found or ():
                    stitcher.add([start + row for row in rows], tubes)
            after_idle = found is None
        with stage(STITCHING):
            return stitcher.result(reading, self.objects)

    def _find(self, parts: Sequence[Reading], memory: dict[str, Any], progress: Progress) -> list[FinishedPart]:
        """Each part finds its windows, or None if nothing changes in it. Only a lone part may have a ``memory``."""
        windowing = self.method.windowing
        tally = Tally(progress, longest_wait=_WAITING_WINDOWS * windowing.frames)
        found: list[list[FoundWindow]] = [[] for _ in parts]
        left: list[dict[str, Any]] = [{} for _ in parts]
        looked_at: set[int] = set()

        def frames() -> Iterator[Frame]:
            for some in feed(parts, self.device, windowing.fine):
                # As after a loss, or an idle part would be left out together with what rests in it.
                yield from (own._replace(after_loss=True) if memory and own.row == 0 else own for own in some)
                tally.read(len(some))

        def keep_shared(steps: Iterable[Step]) -> Iterator[Step]:
            """Both parts at a cut must look at the same frames there."""
            for step in steps:
                looked_at.add(step.frame.video)
                shared = cast(Part, parts[step.frame.video].video).shares(step.frame.number)
                yield step._replace(shift=math.inf) if shared else step

        def find(placed: Placed) -> WindowTubes:
            if memory and placed.rows[0] == 0 and len(placed.rows) >= windowing.overlap:
                placed.memory.update(tree_map_only(Tensor, lambda tensor: tensor.to(self.device), memory))
            return WindowTubes(*(part.cpu() for part in self.method(placed.window, self.stages, placed.memory)))

        stream = frames()
        if windowing.idle_contrast is not None:
            stream = shorten_idle_stretches(stream, windowing.idle_contrast, self.stages.chunk)
        steps = skip_still_frames(keep_shared(compare_frames(stream, self.stages.chunk)), windowing.max_skip_seconds)
        # Only a shot's last window can be short, so no group holds two of one shot.
        for group in packed(windows(steps, windowing), lambda placed: len(placed.rows), self.room):
            self.stages.generator.manual_seed(self.seed)
            try:
                results = side_by_side(find, group)
            except NotFiniteError as error:
                names = dict.fromkeys(parts[placed.video].video.name for placed in group)
                raise NotFiniteError(f"In {' or '.join(names)}, {error}.") from None
            for placed, tubes in zip(group, results, strict=True):
                found[placed.video].append(FoundWindow(placed.rows, tubes))
                at_cut = cast(Part, parts[placed.video].video).ends_with(placed.window.indices)
                left[placed.video] = placed.memory if at_cut and self.method.needs(placed.memory) else {}
            tally.finish(sum(len(part.indices) for part in parts[: group[-1].video]) + group[-1].rows[-1] + 1)
        tally.finish(sum(len(part.indices) for part in parts))
        return [
            FinishedPart.of(part, found[place] if place in looked_at or not part.indices else None, left[place])
            for place, part in enumerate(parts)
        ]
