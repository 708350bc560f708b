"""What a method takes and returns: one window of one shot, in pixels of the working size."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchtubes.runtime.hot import map_chunks, pad_for_compiler
from torchtubes.runtime.sharing import share
from torchtubes.runtime.stages import stage

KEEP_SCORE = 0.5


class Window(NamedTuple):
    frames: Tensor  # uint8 [T, 3, H, W], T ≥ 2
    seconds: Tensor  # [T]: rising from 0
    indices: list[int]  # the frames' numbers in the video
    shared: int  # how many of the first frames ended the window before
    fine: Sequence[Tensor] | None = None  # each frame at twice the size, if the method asks and the video is large


class Stages(NamedTuple):
    flow: Callable[[Tensor], tuple[Tensor, ...]]
    proposals: Callable[..., tuple[Tensor, Tensor]]
    features: Callable[[Tensor, Tensor], Tensor]
    generator: torch.Generator  # on the CPU, so that every device gets the same draws
    chunk: int  # frames per call of a stage
    flow_chunk: int  # pairs per call of the flow, which may need far more memory
    explain: Callable[[Any], None] | None = None  # takes what a method has to say of a window
    appearance: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    def random_order(self, count: int, device: torch.device) -> Tensor:
        fresh = torch.Generator().manual_seed(self.generator.initial_seed())
        return torch.randperm(count, generator=fresh, device="cpu").to(device, torch.float32, non_blocking=True)

    def flows(self, frames: Tensor) -> tuple[Tensor, ...]:
        """From each frame to the next, and from that one back: Tensor[T - 1, 2, H/2, W/2] each, in frame pixels."""
        with stage("flow"):
            return share(self._flows_end_to_end, frames, kind=frames.shape[1:])

    def _flows_end_to_end(self, clips: list[Tensor]) -> list[tuple[Tensor, ...]]:
        """The flow from one clip's last frame to the next one's first is thrown away."""
        frames, chunk = torch.cat(clips) if len(clips) > 1 else clips[0], self.flow_chunk
        parts = [
            self.flow(pad_for_compiler(frames[start : start + chunk + 1], chunk + 1))
            for start in range(0, len(frames) - 1, chunk)
        ]
        directions = [torch.cat(flows) for flows in zip(*parts, strict=True)]
        spans = pairwise(accumulate(map(len, clips), initial=0))
        return [tuple(flow[start : stop - 1] for flow in directions) for start, stop in spans]

    def boxes(self, frames: Tensor, *cue: Tensor) -> tuple[Tensor, Tensor]:
        """Each frame's proposals (Tensor[T, N, 4]) and which are real. A ``cue`` is the flow that guides them."""
        with stage("proposals"):
            return map_chunks(self._propose, self.chunk, frames, *cue)

    def _propose(self, frames: Tensor, *cue: Tensor) -> tuple[Tensor, Tensor]:
        return self.proposals(frames, self.generator, *cue)


class WindowTubes(NamedTuple):
    boxes: Tensor  # [K, T, 4]
    visible: Tensor  # [K, T]
    box_scores: Tensor  # [K, T]
    scores: Tensor  # [K]

    @classmethod
    def none(cls, length: int, device: torch.device) -> "WindowTubes":
        nothing = torch.zeros(0, length, dtype=torch.float32, device=device)
        return cls(nothing[..., None].expand(-1, -1, 4), nothing.bool(), nothing, nothing.sum(1))

    def span(self, start: int, stop: int | None) -> "WindowTubes":
        frames = slice(start, stop)
        return WindowTubes(self.boxes[:, frames], self.visible[:, frames], self.box_scores[:, frames], self.scores)

    def select(self, mask: Tensor) -> "WindowTubes":
        rows = mask.nonzero()[:, 0]
        return WindowTubes(*(part[rows] for part in self))


class Windowing(NamedTuple):
    frames: int  # in a window. A shot's last may be up to a quarter longer
    overlap: int  # frames that two windows share, on which their tubes are joined
    max_skip_seconds: float  # frames in which next to nothing moves are skipped for up to this long
    idle_contrast: float | None = None  # long stretches in which nothing changes by this share of the contrast are cut
    fine: bool = False  # whether windows should have fine frames


class Method(nn.Module):
    """Finds the tubes of one window at a time. A subclass sets ``windowing`` and defines ``forward``."""

    windowing = Windowing(frames=128, overlap=0, max_skip_seconds=0.0)
    uses_features = True  # if not, no network is loaded for them
    uses_appearance = False  # likewise
    uses_backward_flow = True  # if not, ``Stages.flows`` may give the forward flow alone

    def forward(self, window: Window, stages: Stages, memory: dict[str, Any]) -> WindowTubes:
        """``memory`` starts empty with each shot, and keeps what the method puts there for the next window."""
        raise NotImplementedError

    def needs(self, memory: dict[str, Any]) -> bool:
        """Whether the next window would lose an object without ``memory``. If not, another worker can take it."""
        return bool(memory)

    def describe(self) -> dict[str, Any]:
        """Everything in the method that shapes tubes, as JSON values. It is recorded in each result."""
        return {"name": type(self).__name__}
