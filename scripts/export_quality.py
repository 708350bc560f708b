"""Scores what a default export would teach, against true boxes. No image is written.

A true object is left visible if its frame is exported and at most half of its box is painted out. It has its box if a
label matches it, by the rules of `torchtubes evaluate --every-frame`.
"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.labels import read_labels
from torchtubes.annotations.painting import GREY, Painting
from torchtubes.annotations.selection import Selection
from torchtubes.evaluation.frames import FrameBoxes
from torchtubes.evaluation.matching import judge
from torchtubes.evaluation.metrics import IOU_THRESHOLD
from torchtubes.io.results import find_results, result_name
from torchtubes.io.truth import NO_IDENTITY, Truth, read_truth
from torchtubes.ops.boxes import iou

HIDDEN_SHARE = 0.5


class Counts(NamedTuple):
    true: int
    exported: int = 0  # true boxes that a label matches
    unboxed: int = 0  # true objects that are left visible with none

    @property
    def unboxed_share(self) -> float | None:
        visible = self.exported + self.unboxed  # a label's pixels are never painted
        return self.unboxed / visible if visible else None

    @property
    def exported_share(self) -> float | None:
        return self.exported / self.true if self.true else None


def count(video: LabelledVideo, truth: Truth, threshold: float) -> Counts:
    samples, columns = video.samples, {frame: column for column, frame in enumerate(truth.frames.tolist())}
    exported = unboxed = 0
    for place in samples.places():
        if (column := columns.get(place.frame)) is None:
            continue
        objects = truth.visible[:, column].nonzero()[:, 0]
        true, found = truth.boxes[objects, column].double(), samples.boxes[place.rows].double()
        frame = FrameBoxes(
            objects=objects,
            true=true,
            tubes=samples.tube_ids[place.rows],
            found=found,
            iou=iou(true[:, None], found),
            ignored=true[:0],  # which only excuse wrong labels, and those are not counted here
        )
        matched = judge(frame, threshold, truth.ids[objects] == NO_IDENTITY).matched
        hidden = painted_shares(samples.painting(place), true[~matched], video) > HIDDEN_SHARE
        exported, unboxed = exported + int(matched.sum()), unboxed + int((~hidden).sum())
    return Counts(int(truth.visible.sum()), exported, unboxed)


def painted_shares(painting: Painting, boxes: Tensor, video: LabelledVideo) -> Tensor:
    """Tensor[N]: the share of each box's pixels in the frame that turn grey."""
    grey = painting.apply(torch.zeros(1, video.video.height, video.video.width, dtype=torch.uint8))[0] == GREY
    corners = boxes.round().long().clamp(min=0).tolist()
    return torch.tensor([grey[y1:y2, x1:x2].float().mean() for x1, y1, x2, y2 in corners])


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def mean(shares: list[float | None]) -> float | None:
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

    print("| Clip | True boxes | Visible objects that lack their box | True boxes exported |\n|---|---:|---:|---:|")
    for name, counts in clips.items():
        print(f"| {name} | {counts.true:,} | {percent(counts.unboxed_share)} | {percent(counts.exported_share)} |")
    unboxed, exported = [c.unboxed_share for c in clips.values()], [c.exported_share for c in clips.values()]
    print(f"| Mean over clips | | {percent(mean(unboxed))} | {percent(mean(exported))} |")
    total = Counts(*map(sum, zip(*clips.values(), strict=True)))
    print(f"| All boxes | {total.true:,} | {percent(total.unboxed_share)} | {percent(total.exported_share)} |")


if __name__ == "__main__":
    main()
