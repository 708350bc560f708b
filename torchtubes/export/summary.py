"""What an export holds, and what it left out."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.labels import describe_left_out
from torchtubes.export.format import split_folder


class Count(NamedTuple):
    images: int  # frames, also where each box becomes a crop
    boxes: int


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    """Printed, it is the command's summary."""

    results: int
    videos: int  # those that gave a sample
    processed_frames: int
    frames: int  # those that are samples
    painted: int  # of those, how many have an unsure region painted out
    backgrounds: int  # and how many are empty
    boxes: int
    classes: list[str]
    splits: dict[str, Count]  # "train", and "val" if anything is held out
    by_class: dict[str, dict[str, Count]]  # by split, then by class
    left_out: Counter[str]  # how many frames are no samples, by the reason
    images_written: int  # by this run; the others were already there
    reviews: list[Path]
    notes: list[str]
    failures: dict[str, str]  # by result name, why it or its video could not be read
    has_images: bool = True  # False for tables

    def __str__(self) -> str:
        counted = f"{self.boxes:,} boxes in {self.frames:,} of {self.processed_frames:,} frames."
        counted += f" Results: {self.results:,}."
        lines = self._on_images(counted) if self.has_images else [f"{counted} Tables: {self.videos:,}."]
        return "\n".join([*lines, f"Review: {', '.join(map(str, self.reviews)) or 'none'}", *self.notes])

    def _on_images(self, counted: str) -> list[str]:
        rows = [["Class", *(f"{split} {unit}" for split in self.splits for unit in Count._fields)]]
        for name in self.classes:
            counts = [self.by_class[split].get(name, Count(0, 0)) for split in self.splits]
            rows.append([repr(name), *(f"{number:,}" for count in counts for number in count)])
        rows.append(["All", *(f"{number:,}" for count in self.splits.values() for number in count)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]
        return [
            f"{counted} Videos used: {self.videos:,}. New images: {self.images_written:,}.",
            *(table if self.splits else []),
            f"Frames with unsure regions painted out: {self.painted:,}. Background images: {self.backgrounds:,}.",
            f"Frames left out: {describe_left_out(self.left_out)}",
        ]


def count_samples(videos: list[LabelledVideo]) -> tuple[dict[str, Count], dict[str, dict[str, Count]]]:
    """The images and boxes of each split, and of each class in it."""
    parts = defaultdict(list)  # by split and class, where None is all classes
    for video in videos:
        frames, tube_ids = video.samples.frames, video.samples.tube_ids
        for name in (None, *set(video.classes.values())):
            ids = [i for i, class_name in video.classes.items() if name in (None, class_name)]
            own = frames[torch.isin(tube_ids, tube_ids.new_tensor(ids))]
            parts[split_folder(video), name].append((len(own.unique() if name else video.samples.images), len(own)))
    counts = {key: Count(*map(sum, zip(*own, strict=True))) for key, own in parts.items()}
    splits = {split: counts[split, None] for split in sorted({split for split, _ in counts})}
    return splits, {s: {name: n for (split, name), n in counts.items() if split == s and name} for s in splits}
