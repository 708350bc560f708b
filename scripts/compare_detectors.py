"""Trains an ordinary detector on our labels of four clips and on their true boxes, and compares the two by AP50.

`extract` and `learn` see only the first two thirds of each clip. Both detectors train on those frames, with the same
seeds and steps, and are scored on the true boxes of the last third. Needs the dev extra.
"""

import argparse
import contextlib
import io
import statistics
from dataclasses import replace
from pathlib import Path

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.data import DataLoader
from torchvision.ops import box_convert
from train_detector import AUGMENT, small_detector, train

from torchtubes import TubeDataset, TubeExtractor, Tubes
from torchtubes.batch.learn import learn_collection
from torchtubes.io.truth import read_truth
from torchtubes.io.video import open_video, read_frames
from torchtubes.settings import resolve_device

CLIPS = ("crowd/pets-a", "field/cdnet-highway", "field/kitti-17", "field/tud-stadtmitte")


def first_later_frame(video: Path) -> int:
    return 2 * (int(read_truth(video.with_suffix(".txt")).frames[-1]) + 1) // 3


def true_tubes(video: Path) -> Tubes:
    """Each early box is a tube of its own, so that no gap is taken for an unsure region."""
    truth = read_truth(video.with_suffix(".txt"))
    shown = truth.visible & (truth.frames < first_later_frame(video))
    columns = shown.nonzero()[:, 1]
    rows, certain = torch.arange(len(columns)), torch.ones(len(columns))
    fields = {"scores": certain, "keep": certain.bool(), "ids": rows + 1, "frames": truth.frames}
    tubes = Tubes.from_boxes(rows, columns, truth.boxes[shown], certain, **fields)
    return replace(tubes, video=open_video(video).info)


@torch.no_grad()
def ap50(model: torch.nn.Module, video: Path, device: torch.device) -> float:
    """On the later frames. The truth's regions to ignore are crowds."""
    truth, truths, detections = read_truth(video.with_suffix(".txt")), [], []
    later = {frame: column for column, frame in enumerate(truth.frames.tolist()) if frame >= first_later_frame(video)}
    for number, frame in read_frames(video, later):
        (found,) = model.eval()([frame.to(device) / 255])
        row = {"image_id": number, "category_id": 1}
        for box, score in zip(box_convert(found["boxes"], "xyxy", "xywh").tolist(), found["scores"], strict=True):
            detections.append(row | {"bbox": box, "score": float(score)})
        objects = truth.boxes[truth.visible[:, later[number]], later[number]]
        for crowd, boxes in enumerate([objects, truth.ignored.get(number, objects[:0])]):
            for box in box_convert(boxes, "xyxy", "xywh").tolist():
                truths.append(row | {"id": len(truths) + 1, "bbox": box, "area": box[2] * box[3], "iscrowd": crowd})
    if not detections:
        return 0.0
    coco, images = COCO(), [{"id": number} for number in later]
    coco.dataset = {"info": {}, "images": images, "annotations": truths, "categories": [{"id": 1}]}
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--work", type=Path, default=Path(".cache/compare"), help="holds results between runs")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    videos, device = [args.data / f"{clip}.mp4" for clip in CLIPS], resolve_device(None)

    extractor = TubeExtractor(weights=args.weights).to(device)
    for video in videos:
        true_tubes(video).save(args.work / "true" / f"{video.stem}.tubes.json")
        if not (path := args.work / "extracted" / f"{video.stem}.tubes.json").exists():
            extractor(video, end_seconds=(first_later_frame(video) - 0.5) / open_video(video).info.fps).save(path)
    learn_collection(args.work / "extracted", args.work / "learned", weights=args.weights).raise_for_failures()

    means, lines = {}, []
    for source in ("learned", "true"):
        data, scores = TubeDataset(args.work / source, transforms=AUGMENT, cache=args.work / "frames"), []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            model = small_detector(classes=1)
            train(model, DataLoader(data, 2, shuffle=True, collate_fn=data.collate), args.steps, device)
            clips = [ap50(model, video, device) for video in videos]
            scores.append(statistics.mean(clips))
            lines.append(f"| {source} | {seed} | {' | '.join(f'{score:.3f}' for score in [*clips, scores[-1]])} |")
        means[source] = statistics.mean(scores)
    print(
        f"| Labels | Seed | {' | '.join(video.stem for video in videos)} | Mean |", "|---" * 7 + "|", *lines, sep="\n"
    )
    print(f"Our labels reach {means['learned'] / means['true']:.0%} of the true boxes' AP50.")


if __name__ == "__main__":
    main()
