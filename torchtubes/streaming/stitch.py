"""Joining the tubes of a video's windows into one result."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.ops.boxes import clip, iou
from torchtubes.ops.matching import greedy_match
from torchtubes.streaming.feed import Reading, working_size
from torchtubes.streaming.window import KEEP_SCORE, WindowTubes
from torchtubes.tubes import Tubes


class _Part(NamedTuple):
    start: int
    tubes: WindowTubes
    identities: Tensor  # [K]


class Stitcher:
    """Gathers one video's windows on the CPU, so that a long video takes no more of the device than a short one."""

    def __init__(self) -> None:
        self.parts: list[_Part] = []
        self.count = 0

    def add(self, start: int, shared: int, tubes: WindowTubes) -> None:
        """Adds a window whose first ``shared`` frames end the window before. Each gives half of those frames."""
        tubes = WindowTubes(*(part.cpu() for part in tubes))
        identities = torch.arange(self.count, self.count + len(tubes.scores), device="cpu")
        self.count += len(identities)
        if shared:
            before = self.parts[-1]
            old, new = _match(before.tubes.span(-shared, None), tubes.span(0, shared))
            identities[new] = before.identities[old]
            self.parts[-1] = before._replace(tubes=before.tubes.span(0, shared // 2 - shared))
        self.parts.append(_Part(start + shared // 2, tubes.span(shared // 2, None), identities))

    def result(self, reading: Reading) -> Tubes:
        """The ranked tubes, in source pixels. A tube's score is the mean of its windows' over its boxes."""
        info, frames = reading.video.info, torch.tensor(reading.indices, dtype=torch.int64, device="cpu")
        totals, lengths = torch.zeros(2, self.count, dtype=torch.float32, device="cpu")
        for _, tubes, identities in self.parts:
            totals[identities] += tubes.scores * tubes.visible.sum(1)
            lengths[identities] += tubes.visible.sum(1)
        scores, order = torch.where(lengths > 0, totals / lengths, -1).sort(descending=True, stable=True)
        scores, rank = scores[scores >= 0], order.argsort()

        height, width = working_size(info.height, info.width)
        scale = scores.new_tensor([info.width / width, info.height / height] * 2)
        boxes, box_scores = scores.new_zeros(len(scores), len(frames), 4), scores.new_zeros(len(scores), len(frames))
        visible = torch.zeros_like(box_scores, dtype=torch.bool)
        for start, tubes, identities in self.parts:
            tube, frame = tubes.visible.nonzero().T
            where = rank[identities[tube]], start + frame
            boxes[where] = clip(tubes.boxes[tube, frame] * scale, info.height, info.width)
            box_scores[where] = tubes.box_scores[tube, frame]
            visible[where] = True
        return Tubes(
            boxes=boxes,
            visible=visible,
            box_scores=box_scores,
            scores=scores,
            keep=scores >= KEEP_SCORE,
            ids=torch.arange(1, len(scores) + 1, device="cpu"),
            frames=frames,
            timestamps=scores.new_tensor(reading.timestamps, dtype=torch.float64) if reading.timestamps else None,
            video=info,
        )


def _match(old: WindowTubes, new: WindowTubes) -> tuple[Tensor, Tensor]:
    """Pairs tubes one to one, the best overlap on their shared frames first."""
    both = old.visible[:, None] & new.visible
    overlap = (iou(old.boxes[:, None], new.boxes) * both).sum(2)
    return greedy_match(overlap * (overlap > 0.3 * both.sum(2)))
