"""One video with its samples, as exports and datasets take it."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor

from torchtubes.annotations.samples import Samples, select_samples
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations, Row
from torchtubes.io.results import content_of, locate_any
from torchtubes.tubes import VideoInfo

Split = Literal["train", "val"]


@dataclass(frozen=True, kw_only=True)
class LabelledVideo:
    name: str  # that of its first result, unless another video has it
    table: Annotations  # without boxes, so that thousands fit in memory
    samples: Samples
    selection: Selection
    split: Split | None = None

    @classmethod
    def of(cls, joined: Annotations, selection: Selection) -> Self:
        samples, table = select_samples(joined, selection), joined.with_boxes(joined.tubes.sparse[:0])
        return cls(name=joined.name, table=table, samples=samples, selection=selection)

    @property
    def video(self) -> VideoInfo:
        return self.table.video

    @property
    def content(self) -> str:
        return content_of(self.video, self.name)

    @cached_property
    def classes(self) -> dict[int, str]:
        """The class for each of ``samples.tube_ids``."""
        return {tube_id: self.selection.class_in(self.table, row) for tube_id, row in self._sampled_rows()}

    @cached_property
    def origins(self) -> dict[int, tuple[str, int]]:
        """For each of ``samples.tube_ids``, its result's name and its id there."""
        return {
            tube_id: (self.table.results[row.result].name, tube_id if row.source_id is None else row.source_id)
            for tube_id, row in self._sampled_rows()
        }

    def _sampled_rows(self) -> list[tuple[int, Row]]:
        sampled = self.table[torch.isin(self.table.tubes.ids, self.samples.tube_ids)]
        return sorted(zip(sampled.tubes.ids.tolist(), sampled.rows, strict=True))

    def locate(self, video_root: str | os.PathLike[str] | None) -> Path:
        return locate_any([result.head for result in self.table.results], video_root)

    def only(self, frames: Tensor) -> Self:
        return replace(self, samples=self.samples.only(frames))

    def boxes_by_class(self) -> Counter[str]:
        boxes: Counter[str] = Counter()
        tube_ids, counts = self.samples.tube_ids.unique(return_counts=True)
        for tube_id, count in zip(tube_ids.tolist(), counts.tolist(), strict=True):
            boxes[self.classes[tube_id]] += count
        return boxes
