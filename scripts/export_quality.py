"""Scores what a default export would teach, against true boxes. No image is written.

A true object is left visible if its frame is exported and at most half of its box is painted out. It has its box if a
label matches it, by the rules of `torchtubes evaluate --every-frame`. Paint is stray where it lies outside the regions
to ignore and the true boxes, grown by a fifth as unsure boxes are.
"""

import argparse
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.labels import read_labels
from torchtubes.annotations.painting import GREY
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.unsure import GROWTH
from torchtubes.evaluation.frames import FrameBoxes
from torchtubes.evaluation.matching import judge
from torchtubes.evaluation.metrics import IOU_THRESHOLD
from torchtubes.io.results import find_results, result_name
from torchtubes.io.truth import NO_IDENTITY, Truth, read_truth
from torchtubes.ops.boxes import enlarge, iou

HIDDEN_SHARE = 0.5


class Counts(NamedTuple):
    true: int
    exported: int = 0  # true boxes that a label matches
    unboxed: int = 0  # true objects that are left visible with none
    images: int = 0
    stray: float = 0.0  # paint, in whole images

    @property
    def unboxed_share(self) -> float | None:
        visible = self.exported + self.unboxed  # a label's pixels are never painted
        return self.unboxed / visible if visible else None

    @property
    def exported_share(self) -> float | None:
        return self.exported / self.true if self.true else None

    @property
    def shares(self) -> list[float | None]:
        return [self.unboxed_share, self.exported_share, self.stray / self.images if self.images else None]


def count(video: LabelledVideo, truth: Truth, threshold: float) -> Counts:
    samples, columns = video.samples, {frame: column for column, frame in enumerate(truth.frames.tolist())}
    exported, unboxed, stray, blank = 0, 0, 0.0, torch.zeros(1, video.video.height, video.video.width).byte()
    for place in samples.places():
        objects, true = truth.ids[:0], truth.boxes.new_zeros(0, 4).double()
        if (column := columns.get(place.frame)) is not None:
            objects = truth.visible[:, column].nonzero()[:, 0]
            true = truth.boxes[objects, column].double()
        found = samples.boxes[place.rows].double()
        frame = FrameBoxes(
            objects=objects,
            true=true,
            tubes=samples.tube_ids[place.rows],
            found=found,
            iou=iou(true[:, None], found),
            ignored=true[:0],  # which only excuse wrong labels, and those are not counted here
        )
        matched = judge(frame, threshold, truth.ids[objects] == NO_IDENTITY).matched
        grey = samples.painting(place).apply(blank)[0] == GREY
        hidden = sum(bool(grey[pixels_of(box)].float().mean() > HIDDEN_SHARE) for box in true[~matched])
        exported, unboxed = exported + int(matched.sum()), unboxed + int((~matched).sum()) - hidden
        for box in [*enlarge(true, GROWTH), *truth.ignored.get(place.frame, ())]:
            grey[pixels_of(box)] = False
        stray += int(grey.count_nonzero()) / grey.numel()
    return Counts(int(truth.visible.sum()), exported, unboxed, len(samples.images), stray)


def pixels_of(box: Tensor) -> tuple[slice, slice]:
    left, top, right, bottom = box.round().long().clamp(min=0).tolist()
    return slice(top, bottom), slice(left, right)


def print_row(name: str, true: int | None, shares: Iterable[float | None]) -> None:
    cells = ["" if share is None else f"{share:.1%}" for share in shares]
    print(f"| {name} | {'' if true is None else f'{true:,}'} | {' | '.join(cells)} |")


def mean(shares: Iterable[float | None]) -> float | None:
    known = [share for share in shares if share is not None]
    return statistics.mean(known) if known else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("truth", type=Path, help="a folder with NAME.txt, in MOTChallenge's format, for each clip")
    parser.add_argument("--iou", type=float, default=IOU_THRESHOLD)
    args = parser.parse_args()
    labels = read_labels(args.results, Selection())
    if labels.failures:
        parser.error(" ".join(labels.failures.values()))
    videos = {result.name: video for video in labels.videos for result in video.table.results}
    clips = {}
    for name in (result_name(path, args.results) for path in find_results(args.results)):
        if (source := args.truth / f"{name}.txt").is_file():
            truth = read_truth(source)
            clips[name] = count(videos[name], truth, args.iou) if name in videos else Counts(int(truth.visible.sum()))
    if not clips:
        parser.error(f"No result has truth in {args.truth}.")

    print("| Clip | True boxes | Visible objects that lack their box | True boxes exported | Stray paint |")
    print("|---|---:|---:|---:|---:|")
    for name, counts in clips.items():
        print_row(name, counts.true, counts.shares)
    print_row("Mean over clips", None, map(mean, zip(*(counts.shares for counts in clips.values()), strict=True)))
    total = Counts(*map(sum, zip(*clips.values(), strict=True)))
    print_row("All boxes", total.true, total.shares)


if __name__ == "__main__":
    main()
