"""Counts how many of the identity faults that `review` lists are real, and how many of the real ones it lists."""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torchtubes.annotations.selection import Selection
from torchtubes.evaluation.frames import annotated_frames
from torchtubes.evaluation.matching import best_assignment
from torchtubes.io.truth import NO_IDENTITY, Truth, read_truth
from torchtubes.review.collection import Collection
from torchtubes.review.identities import likely_faults
from torchtubes.review.video import ReviewedVideo

ON_THE_OBJECT = 0.4  # IoU
LASTING = 5  # boxes; a tube that is on an object for fewer only brushes it
NEAR = 10  # frames between an entry and the fault that it stands for


class Stretch(NamedTuple):
    first: int
    last: int
    tube: str


class Handover(NamedTuple):
    """A real fault: an object passes from one tube to another."""

    before: Stretch
    after: Stretch

    def is_shown_by(self, entry: dict[str, Any], video: ReviewedVideo) -> bool:
        start, end = sorted([self.before.last, self.after.first])
        frame = int(video.tubes.frames[entry["column"]])
        return {*entry["tubes"]} == {self.before.tube, self.after.tube} and start - NEAR <= frame <= end + NEAR


def handovers(video: ReviewedVideo, truth: Truth) -> list[Handover]:
    """Those between two tubes that are not rejected, and of which one is kept."""
    tubes = replace(video.tubes, sparse=video.tubes.sparse[~video.has_role("rejected")])
    seen, stretches = defaultdict(list), defaultdict(list)
    for number, frame in zip(truth.frames.tolist(), annotated_frames(tubes, truth, every_frame=False), strict=True):
        for true, found in zip(*best_assignment(frame.iou * (frame.iou >= ON_THE_OBJECT)), strict=True):
            seen[int(frame.objects[true])].append((number, video.keys[frame.tubes[found]]))
    for true, sightings in seen.items():
        for tube, run in groupby(sightings, lambda sighting: sighting[1]):
            if len(frames := [number for number, _ in run]) >= LASTING:
                stretches[true].append(Stretch(frames[0], frames[-1], tube))
    kept = {key for key, verdict in zip(video.keys, video.verdicts, strict=True) if verdict == "keep"}
    pairs = (pair for own in stretches.values() for pair in pairwise(own))
    return [Handover(one, other) for one, other in pairs if one.tube != other.tube and kept & {one.tube, other.tube}]


def count(video: ReviewedVideo, truth: Truth) -> Counter[str]:
    entries, real = likely_faults(video), handovers(video, truth)
    shown = [[fault.is_shown_by(entry, video) for fault in real] for entry in entries]
    found = sum(map(any, zip(*shown, strict=True)))
    return Counter(entries=len(entries), right=sum(map(any, shown)), faults=len(real), found=found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="each video needs its true boxes in NAME.txt beside it")
    total = Counter[str]()
    print("| Clip | Entries | Real ones | Real faults | Listed ones |\n|---|---:|---:|---:|---:|")
    for results in parser.parse_args().results:
        (collection := Collection(results, Selection())).read_all()
        for video in map(collection.video, list(collection.summaries)):
            truth = read_truth(Path(video.tubes.video.path).with_suffix(".txt"))
            if NO_IDENTITY not in truth.ids:
                total.update(counts := count(video, truth))
                print(f"| `{results.name}/{video.name}` | {' | '.join(map(str, counts.values()))} |")
    print(f"| All | {' | '.join(map(str, total.values()))} |")


if __name__ == "__main__":
    main()
