"""Fits LOOK_WEIGHTS of `extract`'s scores to the clips that are not held out, and tries each other weight anew."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from accuracy import HAS_BYSTANDERS, HELD_OUT, MATCH_IOU, NO_OBJECT
from logistic import Clip, Examples, judge_boxes, report
from stage_cache import with_cache

from torchtubes import TubeExtractor
from torchtubes.extraction.default import scoring
from torchtubes.io.truth import read_truth
from torchtubes.sparse import SparseBoxes

OTHERS = ["quality", "sightings", "presence", "travel", "size", "gaps", "reshaping", "unlikeness", "coarseness"]


def read_clip(extractor: TubeExtractor, video: Path) -> Clip:
    """Every witness's tubes, before duplicates are dropped."""
    truth = None if video.stem in NO_OBJECT else read_truth(video.with_suffix(".txt"))
    steps: list = []
    tubes, parts = extractor(video, explain=steps.append), []
    for step in steps:
        growth = torch.tensor([tubes.video.width / step.frames.shape[3], tubes.video.height / step.frames.shape[2]] * 2)
        boxes = SparseBoxes.from_dense(step.tubes.boxes * growth, step.tubes.visible, step.tubes.box_scores)
        boxes = replace(boxes, columns=torch.tensor(step.indices)[boxes.columns])
        counts = judge_boxes(boxes, len(step.tubes.scores), truth, MATCH_IOU.get(video.parent.name, 0.5))
        odds = scoring.weighted_sum(step.terms, scoring.WEIGHTS[step.evidence.witness] | scoring.PENALTIES)
        parts.append(Examples(step.terms, odds, *counts))
    return Clip(parts, max(len(tubes.frames), int(truth.visible.sum()) if truth else 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, default=Path(".cache"), help="holds the slow stages between runs")
    options = parser.parse_args()
    extractor = with_cache(TubeExtractor(), options.cache)
    videos = [
        video
        for video in sorted(options.data.glob("*/*.mp4"))
        if video.stem in NO_OBJECT or (video.parent.name in MATCH_IOU and video.with_suffix(".txt").exists())
    ]
    clips = {v.stem: read_clip(extractor, v) for v in videos if v.stem not in (*HELD_OUT, *HAS_BYSTANDERS)}
    with_tubes = {name: clip for name, clip in clips.items() if clip.parts}
    report("LOOK_WEIGHTS", with_tubes, ["unconfirmed"], ["attention"], OTHERS)


if __name__ == "__main__":
    main()
