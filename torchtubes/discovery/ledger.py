"""What has been seen of each object, and the tubes that it adds up to."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torchtubes.ops.boxes import area, clip
from torchtubes.tubes import Tubes, VideoInfo


@dataclass(eq=False)
class Trail:
    """One object's sightings: runs of frames, each a Tensor[n, 6] of box, score and visibility."""

    runs: list[tuple[range, Tensor]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    keep: bool = True


class Ledger:
    """Holds the trails, the marked object's first, and counts frames in the direction being followed."""

    def __init__(self, start: int) -> None:
        self.trails: list[Trail] = []
        self.start = start
        self.rewind(1)

    def rewind(self, direction: int) -> None:
        """Returns to the marked frame, to go forwards (1) or backwards (-1) from it."""
        self.frame, self.direction = self.start, direction

    def open(self, boxes: Tensor, scores: Tensor) -> list[Trail]:
        """Starts a trail for each of ``boxes`` (Tensor[N, 4]) in the current frame."""
        rows = sightings(boxes, scores, torch.ones_like(scores))
        trails = [Trail([(range(self.frame, self.frame + 1), row[None])]) for row in rows]
        self.trails += trails
        return trails

    def extend(self, trails: list[Trail], rows: Tensor) -> None:
        """Adds the next ``n`` frames (Tensor[K, n, 6]) to ``trails``."""
        last = self.frame + self.direction * rows.shape[1]
        frames = range(self.frame + self.direction, last + self.direction, self.direction)
        for trail, run in zip(trails, rows, strict=True):
            trail.runs.append((frames, run))
        self.frame = last

    def prune(self, trail: Trail) -> None:
        trail.keep = False
        trail.notes.append(f"pruned at frame {self.frame}: it does not move with the marked object")

    def tubes(self, video: VideoInfo, min_score: float, device: torch.device) -> Tubes:
        """The marked object's tube, then the kept ones, then the rest. A look-alike needs ``min_score`` to be kept."""
        trails = [trail for trail in self.trails if trail.runs]
        table = torch.zeros(len(trails), video.frames, 6, device=device)
        for row, trail in zip(table, trails, strict=True):
            row[[frame for frames, _ in trail.runs for frame in frames]] = torch.cat([run for _, run in trail.runs])
        boxes = clip(table[..., :4], video.height, video.width)
        visible = (table[..., 5] > 0) & (area(boxes) >= 1)
        box_scores = table[..., 4].clamp(0, 1) * visible
        scores = box_scores.sum(1) / visible.sum(1).clamp(min=1)
        for trail, weak in zip(trails[1:], (scores[1:] < min_score).tolist(), strict=True):
            if weak and trail.keep:
                trail.keep = False
                trail.notes.append("not kept: it looks too little like the marked object")
        keep = visible.new_tensor([trail.keep for trail in trails])
        order = [0, *((scores + 2 * keep)[1:].argsort(descending=True, stable=True) + 1).tolist()]
        return Tubes(
            boxes=boxes.where(visible[..., None], 0)[order],
            visible=visible[order],
            box_scores=box_scores[order],
            scores=scores[order],
            keep=keep[order],
            ids=torch.arange(1, len(order) + 1, device=device),
            frames=torch.arange(video.frames, device=device),
            notes={rank: "; ".join(trails[row].notes) for rank, row in enumerate(order, 1) if trails[row].notes},
            video=video,
        )


def sightings(boxes: Tensor, scores: Tensor, visible: Tensor) -> Tensor:
    """One frame's rows for the ledger, as Tensor[K, 6]."""
    return torch.cat([boxes, scores[:, None], visible[:, None].float()], 1)
