"""Prints the table of docs/labels.md: what `learn --labels` makes of a few true frames from each clip.

The frames are evenly spaced, are written as a COCO set, and are left out of the scores.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import torch
from accuracy import MATCH_IOU, row
from torchvision.io import write_png
from torchvision.ops import box_convert

import torchtubes
from torchtubes import Tubes
from torchtubes.evaluation.metrics import mean_over_clips, score_tubes
from torchtubes.io.results import RESULT_SUFFIX
from torchtubes.io.truth import Truth, read_truth
from torchtubes.io.video import read_frames


def kind_of(clip: Path) -> str:
    return clip.stem.partition("-")[0]


def write_set(clips: list[Path], count: int, folder: Path) -> dict[Path, list[int]]:
    """Shares ``count`` images among the clips, and returns the frames that each gave."""
    given, images, annotations = {}, [], []
    folder.mkdir(parents=True, exist_ok=True)
    for place, clip in enumerate(clips):
        truth, share = read_truth(clip.with_suffix(".txt")), len(range(place, count, len(clips)))
        columns = [int((number + 0.5) / share * len(truth.frames)) for number in range(share)]
        given[clip] = truth.frames[columns].tolist()
        for column, (frame, pixels) in zip(columns, read_frames(clip, given[clip]), strict=True):
            write_png(pixels, str(folder / (name := f"{clip.stem}-{frame}.png")))
            images.append({"id": name, "file_name": name})
            objects, regions = truth.boxes[truth.visible[:, column], column], truth.ignored.get(frame, [])
            for is_crowd, boxes in enumerate([objects, regions]):
                ids = {"image_id": name, "category_id": kind_of(clip), "iscrowd": is_crowd}
                annotations += [ids | {"bbox": box_convert(box, "xyxy", "xywh").tolist()} for box in boxes]
    categories = [{"id": kind, "name": kind} for kind in sorted({*map(kind_of, clips)})]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))
    return given


def without_frames(truth: Truth, length: int, frames: list[int]) -> Truth:
    """With every other frame annotated, since one with no row has no object."""
    others = torch.tensor([frame for frame in range(length) if frame not in frames])
    same = (truth.frames[:, None] == others).float()
    boxes = torch.einsum("ntc,tu->nuc", truth.boxes, same)
    return replace(truth, boxes=boxes, visible=truth.visible.float() @ same > 0, frames=others)


def figures(tubes: Tubes, truth: Truth, kind: str, iou: float) -> list[float]:
    scores, names = score_tubes(tubes, truth, iou=iou), tubes.settings["group_names"]
    of_kind = [number in tubes.groups and names[tubes.groups[number]] == kind for number in tubes.ids.tolist()]
    classed = score_tubes(tubes[torch.tensor(of_kind, dtype=torch.bool)], truth, iou=iou)
    return [scores.precision, scores.recall, scores.f1, classed.f1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="of `torchtubes extract` on the clips")
    parser.add_argument("clips", type=Path, help="holds NAME.mp4 and NAME.txt. A name's first word is its class")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--images", type=int, help="in all; by default two for each clip")
    parser.add_argument("--no-motion", action="store_true", help="take every tube out of the results first")
    parser.add_argument("--iou", type=float, default=MATCH_IOU["animals"])
    options = parser.parse_args()
    clips, results, learned = sorted(options.clips.glob("*.mp4")), options.results, options.out / "learned"
    given = write_set(clips, options.images or 2 * len(clips), options.out / "set")
    if options.no_motion:
        results = options.out / "no-motion"
        for path in options.results.glob(f"*{RESULT_SUFFIX}"):
            Tubes.load(path)[:0].save(results / path.name)
    torchtubes.learn(results, learned, labels=options.out / "set", video_root=options.clips)

    print("| Clip | Precision | Recall | F1 | F1 of the boxes with the right class |\n|---|" + "---:|" * 4)
    table = []
    for clip in clips:
        tubes = Tubes.load(learned / f"{clip.stem}{RESULT_SUFFIX}")
        truth = without_frames(read_truth(clip.with_suffix(".txt")), len(tubes.frames), given[clip])
        table.append(figures(tubes, truth, kind_of(clip), options.iou))
        row(f"`{clip.stem}`", table[-1])
    row("Mean", map(mean_over_clips, zip(*table, strict=True)))


if __name__ == "__main__":
    main()
