"""Fits the WEIGHTS that score the tubes of `learn` and `detect` anew, to the clips that are not held out."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from accuracy import HELD_OUT, MATCH_IOU, NO_OBJECT
from logistic import Clip, Examples, judge_boxes, report
from torch import Tensor

from torchtubes import Detector
from torchtubes.annotations.folders import list_videos
from torchtubes.io.results import locate_video
from torchtubes.io.truth import read_truth
from torchtubes.io.video import open_video
from torchtubes.learning.inference import linking, scoring
from torchtubes.learning.inference.relabelling import relabel
from torchtubes.learning.inference.searching import SearchedFrame
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.feed import Reading


@torch.no_grad()
def read_clip(labels: PseudoLabels, video: Path, detector: Detector) -> Clip:
    """Every track that relabelling scores."""
    truth, parts = None if video.stem in NO_OBJECT else read_truth(video.with_suffix(".txt")), []

    def record(seen: SparseBoxes, support: Tensor | None, shot: list[SearchedFrame]) -> dict[str, Tensor]:
        terms, step = scoring.track_terms(seen, support, shot), (shot[-1].row - shot[0].row + 1) / len(shot)
        numbered, count = replace(seen, columns=labels.table.tubes.frames[seen.columns]), len(terms["bias"])
        right, counted = judge_boxes(numbered, count, truth, MATCH_IOU.get(video.parent.name, 0.5))
        parts.append(Examples(terms, torch.zeros(count), step * right, step * counted))
        return terms

    patches = labels.patches if len(labels.trusted) else detector.patches
    settings = {"patches": patches, "group_names": detector.description.group_names}
    with patch.object(linking, "track_terms", record):
        tubes = relabel(labels, Reading(open_video(video)), detector.network, settings, lambda _: None)
    return Clip(parts, max(len(tubes.frames), int(truth.visible.sum()) if truth else 0))


def read_run(results: Path, model: Path) -> Iterator[tuple[str, Clip]]:
    detector = Detector.load(model).eval()
    for stored in list_videos(results, None):
        labels = PseudoLabels.of(stored.load())
        if (video := locate_video(labels.table.tubes, None)).stem not in HELD_OUT:
            yield video.stem, read_clip(labels, video, detector)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RESULTS=LEARNED", help="the --out of `extract`, and of `learn`")
    clips: dict[str, Clip] = {}
    for run in parser.parse_args().runs:
        for name, clip in read_run(*map(Path, run.split("="))):
            known = clips.get(name, Clip([], 0))  # a clip's runs are left out together
            clips[name] = Clip(known.parts + clip.parts, known.size + clip.size)
    report("WEIGHTS", clips, ["bias"], [name for name in scoring.WEIGHTS if name != "bias"], [])


if __name__ == "__main__":
    main()
