"""Times `detect` and learn's relabelling beside `extract` and YOLO11n's network. The rows take turns, clip by clip.

YOLO11n has random weights, and sees 640×384 pixels in every frame, with no decoding and no linking. It needs
`pip install ultralytics`. The other rows go from the file to tubes.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ultralytics.nn.tasks import DetectionModel

from torchtubes import Detector, TubeExtractor
from torchtubes.annotations.table import Annotations
from torchtubes.bench.tables import markdown_table
from torchtubes.io.video import open_video
from torchtubes.learning.inference.detecting import VideoDetector
from torchtubes.learning.inference.relabelling import relabel
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.streaming.feed import Reading

YOLO_FRAMES = 10  # for each clip. Every frame costs it the same
ROWS = "extract", "relabel", "detect", "YOLO11n"


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    """Its result and its CPU seconds."""
    start = time.process_time()
    return job(), time.process_time() - start


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--model", type=Path, required=True, help="the --out folder of learn")
    options = parser.parse_args()
    extractor, detector = TubeExtractor(), Detector.load(options.model)
    yolo = partial(DetectionModel("yolo11n.yaml", verbose=False).eval().fuse(verbose=False), torch.rand(1, 3, 384, 640))
    jobs = extractor, VideoDetector(detector)
    for job in jobs:
        job(options.videos[0], end_seconds=0.25)  # warm-up
    yolo()

    names, totals = [], []
    for video in options.videos:
        (tubes, extracting), (_, detecting) = (timed(partial(job, video)) for job in jobs)
        labels, count = PseudoLabels.of(Annotations.of(tubes)), len(tubes.frames)
        known = {"patches": labels.patches, "group_names": detector.description.group_names}
        _, relabelling = timed(partial(relabel, labels, Reading(open_video(video)), detector.network, known, int))
        _, peer = timed(lambda: [yolo() for _ in range(YOLO_FRAMES)])
        names.append(video.stem)
        totals.append([count, extracting, relabelling, detecting, peer * count / YOLO_FRAMES])
    totals.append([*map(sum, zip(*totals, strict=True))])
    rows = zip([*names, "All"], totals, strict=True)
    lines = [[name, str(count), *(f"{1000 * cost / count:.0f}" for cost in costs)] for name, (count, *costs) in rows]
    print(markdown_table(["CPU ms a frame", "frames", *ROWS], lines))


if __name__ == "__main__":
    main()
