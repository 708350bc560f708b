"""Trains one small detector on our boxes and one on the true boxes of pets-a, and compares their AP50.

Both train on the first 100 frames, with the same seed and steps, and are scored on the true boxes of the last 50.
Needs the dev extra.
"""

import argparse
import contextlib
import io
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.data import DataLoader
from torchvision.ops import box_convert
from train_detector import AUGMENT, small_detector, train

import torchtubes
from torchtubes import TubeDataset, Tubes
from torchtubes.io.truth import read_truth
from torchtubes.io.video import open_video
from torchtubes.settings import resolve_device
from torchtubes.training.sample import Sample

TRAINING_FRAMES = 100


def true_tubes(video: Path) -> Tubes:
    truth = read_truth(video.with_suffix(".txt"))
    certain = torch.ones(len(truth.ids))
    return Tubes(
        boxes=truth.boxes,
        visible=truth.visible,
        ids=truth.ids,
        frames=truth.frames,
        box_scores=truth.visible.float(),
        scores=certain,
        keep=certain.bool(),
        video=open_video(video).info,
    )


def samples(tubes: Tubes, frames: torch.Tensor, video: Path) -> list[Sample]:
    """What TubeDataset gives for the tubes in the frames where the mask ``frames`` is set."""
    with tempfile.TemporaryDirectory() as folder:
        replace(tubes, visible=tubes.visible & frames).save(Path(folder, "clip.tubes.json"))
        data = TubeDataset(folder, video_root=video.parent, background_fraction=0)  # the masked frames are not empty
        return data.__getitems__(range(len(data)))


@torch.no_grad()
def ap50(model: torch.nn.Module, test: list[Sample], device: torch.device) -> float:
    truths, detections = [], []
    for image_id, (image, target) in enumerate(test):
        (found,) = model.eval()([image.to(device)])
        row = {"image_id": image_id, "category_id": 1}
        for box, score in zip(box_convert(found["boxes"], "xyxy", "xywh").tolist(), found["scores"], strict=True):
            detections.append(row | {"bbox": box, "score": float(score)})
        for box in box_convert(target["boxes"], "xyxy", "xywh").tolist():
            truths.append(row | {"id": len(truths) + 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    if not detections:
        return 0.0
    coco, images = COCO(), [{"id": image_id} for image_id in range(len(test))]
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
    parser.add_argument("--result", type=Path, help="a result file for pets-a; by default its first 100 frames are run")
    parser.add_argument("--preset", default="default", help="of the extractor, without --result")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    video, device = args.data / "crowd" / "pets-a.mp4", resolve_device(None)

    truth = true_tubes(video)
    if args.result:
        ours = Tubes.load(args.result)
    else:
        frames = next(open_video(video).chunks(TRAINING_FRAMES)).frames
        ours = replace(torchtubes.extract(frames, preset=args.preset, device=device), video=truth.video)
    test = samples(truth, truth.frames >= TRAINING_FRAMES, video)

    scores, lines = {}, []
    for name, tubes in (("our boxes", ours), ("true boxes", truth)):
        data = samples(tubes, tubes.frames < TRAINING_FRAMES, video)
        torch.manual_seed(args.seed)
        model = small_detector(classes=1)
        loader = DataLoader(data, 2, shuffle=True, collate_fn=lambda b: TubeDataset.collate([AUGMENT(*s) for s in b]))
        train(model, loader, args.steps, device)
        scores[name] = ap50(model, test, device)
        boxes = sum(len(target["boxes"]) for _, target in data)
        lines.append(f"| {name} | {len(data)} | {boxes} | {scores[name]:.3f} |")
    print("| Trained on | Frames | Boxes | AP50 |", "|---|---|---|---|", *lines, sep="\n")
    print(f"Our boxes reach {scores['our boxes'] / scores['true boxes']:.0%} of the true boxes' AP50.")


if __name__ == "__main__":
    main()
