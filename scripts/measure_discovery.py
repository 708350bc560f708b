"""Prints the figures in docs/discovery.md. Needs the dev extra, for OpenCV."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import cv2
import torch
from torch import Tensor

import torchtubes
from torchtubes.evaluation import score_tubes
from torchtubes.io.truth import read_truth
from torchtubes.io.video import open_video
from torchtubes.ops.boxes import iou
from torchtubes.settings import PRESETS

OFF_OBJECT = 0.1  # IoU
PLAYER = (185, 208, 230, 319)
WALKER = (592, 153, 616, 234)
# The other people on the court in the first frame of basketball, model-labelled.
OTHER_PLAYERS = (
    (0, 205, 82, 298),
    (135, 183, 183, 280),
    (113, 243, 165, 335),
    (145, 293, 195, 428),
    (266, 195, 310, 303),
    (320, 217, 378, 345),
    (423, 183, 462, 270),
)


def tracking(data: Path, preset: str, seed: int) -> None:
    """The marked object alone. Seeds after 0 also move each side of its true first box by up to two pixels."""
    shares, generator = [], torch.Generator().manual_seed(seed)
    for path in sorted((data / "tracking").glob("*.mp4")):
        truth = read_truth(path.with_suffix(".txt"))
        box = truth.boxes[0, 0] + bool(seed) * torch.randint(-2, 3, (4,), generator=generator)
        tubes = torchtubes.discover(path, box, preset=preset, seed=seed, max_objects=100 if preset == "paper" else 1)
        overlaps = iou(tubes.boxes[0, truth.frames], truth.boxes[0])
        off = (overlaps[tubes.visible[0, truth.frames]] < OFF_OBJECT).float().mean()
        shares.append(float((overlaps > 0.5).float().mean()))
        print(f"{path.stem}: IoU over 0.5 in {shares[-1]:.3f}, off the object {off:.3f}; {tubes.summary()}")
    print(f"mean: {fmean(shares):.3f}")


def player(data: Path, preset: str, seed: int) -> None:
    path = data / "tracking" / "basketball.mp4"
    tubes = torchtubes.discover(path, PLAYER, preset=preset, seed=seed)
    tracked = score_tubes(tubes[0], read_truth(path.with_suffix(".txt"))).tracked
    print(f"basketball: {_first_frame(tubes, torch.tensor(OTHER_PLAYERS))}; IoU over 0.5 in {tracked:.3f}")


def crowd(data: Path, preset: str, seed: int) -> None:
    truth = read_truth(data / "crowd" / "pets-a.txt")
    people = truth.boxes[truth.visible[:, 0], 0]
    start = time.process_time()
    tubes = torchtubes.discover(data / "crowd" / "pets-a.mp4", WALKER, preset=preset, prune=False, seed=seed)
    seconds, scores = time.process_time() - start, score_tubes(tubes, truth)
    print(
        f"pets-a: {_first_frame(tubes, people[iou(people, torch.tensor(WALKER)) < 0.5])}; precision "
        f"{scores.precision:.3f}, recall {scores.recall:.3f}, IDF1 {scores.idf1:.3f}; "
        f"{1000 * seconds / len(tubes.frames):.0f} CPU ms a frame"
    )


def single(data: Path, preset: str, seed: int) -> None:
    """The marked object alone, from its true first box."""
    _mean_overlap(
        data, lambda frames, box: torchtubes.discover(frames, box, preset=preset, seed=seed, max_objects=1).boxes[0]
    )


def _mean_overlap(data: Path, track: Callable[[Tensor, Tensor], Tensor]) -> None:
    means = []
    for path in sorted((data / "tubes").glob("*.mp4")):
        truth = read_truth(path.with_suffix(".txt"))
        frames = torch.cat([chunk.frames for chunk in open_video(path).chunks(32)])
        means.append(float(iou(track(frames, truth.boxes[0, 0])[truth.frames], truth.boxes[0]).mean()))
        print(f"{path.stem}: mean IoU {means[-1]:.2f}")
    print(f"all clips: mean IoU {fmean(means):.3f}")


def _first_frame(tubes: torchtubes.Tubes, others: Tensor) -> str:
    hits = iou(tubes.boxes[1:, 0][tubes.visible[1:, 0], None], others) >= 0.5
    found = int(hits.any(0).sum())
    return f"first frame {found} of {len(others)} found, {len(hits) - found} false"


def _csrt(frames: Tensor, box: Tensor) -> Tensor:
    images = frames.flip(1).permute(0, 2, 3, 1).contiguous().numpy()
    left, top, right, bottom = box.round().int().tolist()
    tracker = cv2.TrackerCSRT.create()
    tracker.init(images[0], (left, top, right - left, bottom - top))
    found = [tracker.update(image)[1] for image in images[1:]]
    return torch.tensor([box.tolist(), *([x, y, x + width, y + height] for x, y, width, height in found)])


FIGURES = {figure.__name__: figure for figure in (tracking, player, crowd, single)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", nargs="+", choices=[*FIGURES, "csrt"], default=[*FIGURES, "csrt"])
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for name in arguments.only:
        if name == "csrt":
            print("OpenCV CSRT")
            _mean_overlap(arguments.data, _csrt)
            continue
        for preset in arguments.presets:
            for seed in arguments.seeds:
                print(f"{name}, {preset}, seed {seed}", flush=True)
                FIGURES[name](arguments.data, preset, seed)
