"""Judges the tubes that `review` offers first, as a person who knew the true boxes would. Edits RESULTS' review."""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from logistic import judge_boxes

from torchtubes.annotations.edits import Judge, Verdict
from torchtubes.annotations.selection import Selection
from torchtubes.evaluation.metrics import IOU_THRESHOLD
from torchtubes.io.truth import Truth, read_truth
from torchtubes.review.collection import Collection
from torchtubes.review.editing import act
from torchtubes.tubes import Tubes

ON_AN_OBJECT = 0.2  # IoU


def verdict_on(tube: Tubes, truth: Truth, threshold: float) -> Verdict:
    """A tube on an object that it does not fit is doubtful. One in a region to ignore is kept."""
    boxes = replace(tube.sparse, columns=tube.frames[tube.sparse.columns])
    for verdict, least in (("keep", threshold), ("doubtful", ON_AN_OBJECT)):
        right, counted = judge_boxes(boxes, 1, truth, least)
        if 2 * (counted - right) <= len(boxes):
            return verdict
    return "reject"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("truth", type=Path, help="a folder with NAME.txt, in MOTChallenge's format, for each clip")
    parser.add_argument("--actions", type=int, default=30)
    parser.add_argument("--iou", type=float, default=IOU_THRESHOLD)
    options = parser.parse_args()
    (collection := Collection(options.results, Selection())).read_all()
    changes = Counter[str]()
    for _ in range(options.actions):
        offered = [(video, tube) for video in collection.summaries.values() for tube in video.tubes.values()]
        video, tube = max(offered, key=lambda pair: pair[1].effect)
        tubes, truth = collection.video(video.key).tubes, read_truth(options.truth / f"{Path(video.name).name}.txt")
        verdict = verdict_on(tubes[tubes.ids == tube.id], truth, options.iou)
        act(collection, uuid4().hex, "Judge", [Judge(video=video.key, target=tube.key, verdict=verdict)])
        collection.summary(video.key)  # takes in the edit, so that the tube is not offered again
        changes[f"{tube.verdict} to {verdict}"] += 1
    for change, count in changes.most_common():
        print(f"{count} from {change}")


if __name__ == "__main__":
    main()
