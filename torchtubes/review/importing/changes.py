"""What an import does to the labels that an export would have now."""

from dataclasses import dataclass, replace
from typing import Self

import torch

from torchtubes.export.bundle import Label
from torchtubes.ops.boxes import clip
from torchtubes.review.importing.painted import without_painted
from torchtubes.review.importing.relabelling import boxes_of, pair_boxes, says_class
from torchtubes.review.video import ReviewedVideo

_SAME_PLACE = 0.5  # pixels, within which tools round
_MANY = 5  # boxes


@dataclass(frozen=True)
class Changes:
    """Numbers of boxes. A changed one has another place, size or class."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    unchanged: int = 0

    def __add__(self, other: Self) -> Self:
        return replace(self, **{name: count + getattr(other, name) for name, count in vars(self).items()})

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in vars(self).items())

    @property
    def before(self) -> int:
        return self.changed + self.removed + self.unchanged

    @property
    def removes_much(self) -> bool:
        return self.removed >= _MANY and 2 * self.removed > self.before


def count_changes(video: ReviewedVideo, frames: dict[int, list[Label]]) -> Changes:
    """``frames`` are as :func:`relabel` takes them."""
    old, changes = video.tubes.sparse[video.has_role("label")], Changes()
    old = old[old.columns.argsort(stable=True)]
    numbers, size = video.tubes.frames[old.columns], video.tubes.video
    for frame, labels in without_painted(video, frames)[0].items():
        start, stop = torch.searchsorted(numbers, torch.tensor([frame, frame + 1])).tolist()
        labels, rows = [label for label in labels if not label.ignored], old.rows[start:stop].tolist()
        boxes, earlier = boxes_of(labels), clip(old.boxes[start:stop], size.height, size.width)
        pairs = pair_boxes(boxes, earlier)
        same = sum(
            bool((boxes[new] - earlier[own]).abs().max() <= _SAME_PLACE)
            and (not says_class(labels[new].name) or labels[new].name == video.names[rows[own]])
            for new, own in pairs.items()
        )
        changes += Changes(len(labels) - len(pairs), len(pairs) - same, len(rows) - len(pairs), same)
    return changes
