"""Compares the identities in results with ByteTrack's, which gets their kept boxes and only links them anew.

It needs `pip install trackers`.
"""

import argparse
from pathlib import Path

import supervision as sv
import torch
from trackers import ByteTrackTracker

from torchtubes import Tubes
from torchtubes.bench.tables import markdown_table
from torchtubes.evaluation.metrics import IOU_THRESHOLD, score_tubes
from torchtubes.io.results import find_results, result_name
from torchtubes.io.truth import NO_IDENTITY, read_truth

BUFFER = 60  # frames for which a lost track waits


def relinked(tubes: Tubes) -> Tubes:
    kept, tracker = tubes[tubes.keep].sparse, ByteTrackTracker(lost_track_buffer=BUFFER)
    rows = torch.full_like(kept.rows, -1)
    for column in range(len(tubes.frames)):
        places = (kept.columns == column).nonzero()[:, 0]
        sure = torch.ones(len(places)).numpy()
        linked = tracker.update(sv.Detections(kept.boxes[places].numpy(), confidence=sure, class_id=places.numpy()))
        rows[torch.tensor(linked.class_id, dtype=torch.long)] = torch.tensor(linked.tracker_id, dtype=torch.long)
    kept, (ids, rows) = kept[rows >= 0], rows[rows >= 0].unique(return_inverse=True)  # the others are not confirmed
    fields = {"scores": torch.ones(len(ids)), "keep": ids >= 0, "ids": ids + 1, "frames": tubes.frames}
    return Tubes.from_boxes(rows, kept.columns, kept.boxes, kept.box_scores, **fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("truth", type=Path, help="a folder with NAME.txt, in MOTChallenge's format, for each clip")
    parser.add_argument("--iou", type=float, default=IOU_THRESHOLD)
    options, lines = parser.parse_args(), []
    for path in find_results(options.results):
        name, tubes = result_name(path, options.results), Tubes.load(path)
        truth = read_truth(options.truth / f"{name}.txt")
        if tubes.keep.any() and NO_IDENTITY not in truth.ids:
            scores = (score_tubes(own, truth, iou=options.iou, every_frame=True) for own in (tubes, relinked(tubes)))
            lines.append([name, *(f"{own.idf1:.3f}" for own in scores)])
    print(markdown_table(["IDF1", "torchtubes", "ByteTrack"], lines))


if __name__ == "__main__":
    main()
