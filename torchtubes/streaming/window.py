"""What a method takes and returns: one window of one shot, in pixels of the working size."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

KEEP_SCORE = 0.5


class Window(NamedTuple):
    frames: Tensor  # uint8 [T, 3, H, W], T ≥ 2
    forward: Tensor  # [T - 1, 2, H/2, W/2]: from frame t to t + 1, in frame pixels
    backward: Tensor  # [T - 1, 2, H/2, W/2]: from frame t + 1 to t


class Stages(NamedTuple):
    proposals: Callable[..., tuple[Tensor, Tensor]]
    features: Callable[[Tensor, Tensor], Tensor]
    generator: torch.Generator  # on the CPU, so that every device gets the same draws
    chunk: int  # frames per call of a stage

    def random_order(self, count: int, device: torch.device) -> Tensor:
        fresh = torch.Generator().manual_seed(self.generator.initial_seed())
        return torch.randperm(count, generator=fresh, device="cpu").to(device, torch.float32, non_blocking=True)


class WindowTubes(NamedTuple):
    boxes: Tensor  # [K, T, 4]
    visible: Tensor  # [K, T]
    box_scores: Tensor  # [K, T]
    scores: Tensor  # [K]

    @classmethod
    def none(cls, like: Tensor, length: int) -> "WindowTubes":
        nothing = like.new_zeros(0, length)
        return cls(nothing[..., None].expand(-1, -1, 4), nothing.bool(), nothing, nothing.sum(1))

    def span(self, start: int, stop: int | None) -> "WindowTubes":
        frames = slice(start, stop)
        return WindowTubes(self.boxes[:, frames], self.visible[:, frames], self.box_scores[:, frames], self.scores)


Method = Callable[[Window, Stages, WindowTubes], WindowTubes]
