"""Prints the figures in docs/discovery.md. Needs the dev extra, for OpenCV."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from look_alike_scenes import squares

PLAYER = (185, 208, 230, 319)
WALKER = (592, 153, 616, 234)


def basketball(data: Path) -> None:
    truth = read_truth(data / "tracking" / "basketball.txt")
    for preset in ("offline", "paper"):
        tubes = torchtubes.discover(data / "tracking" / "basketball.mp4", PLAYER, preset=preset)
        scores = score_tubes(tubes[0], truth)
        print(f"basketball, {preset}: IoU over 0.5 in {scores.tracked:.3f}, centre error {scores.centre_error:.1f} px")


def crowd(data: Path) -> None:
    truth = read_truth(data / "crowd" / "pets-a.txt")
    people = truth.boxes[truth.visible[:, 0], 0]
    others = people[iou(people, torch.tensor(WALKER)) < 0.5]
    for preset in ("default", "paper"):
        tubes = torchtubes.discover(data / "crowd" / "pets-a.mp4", WALKER, preset=preset, prune=False).to("cpu")
        hits = iou(tubes.boxes[1:, 0][tubes.visible[1:, 0], None], others) >= 0.5
        found, scores = int(hits.any(0).sum()), score_tubes(tubes, truth)
        print(
            f"pets-a, {preset}: first frame {found} of {len(others)} found, {len(hits) - found} false; "
            f"precision {scores.precision:.3f}, recall {scores.recall:.3f}"
        )


def marks(data: Path) -> None:
    """How much the result depends on whom one marks."""
    truth = read_truth(data / "crowd" / "pets-a.txt")
    for row in truth.visible[:, 0].nonzero()[:, 0].tolist()[::2]:
        scores = score_tubes(
            torchtubes.discover(data / "crowd" / "pets-a.mp4", truth.boxes[row, 0], prune=False), truth
        )
        print(f"pets-a, marking person {truth.ids[row]}: precision {scores.precision:.3f}, recall {scores.recall:.3f}")


def springs(_: Path) -> None:
    flock = [(x, y, 2, 0.5) for x in (14, 70) for y in (12, 62, 112)]
    for spring in (0.001, 0.0):
        shares = []
        for seed in range(3):
            frames, boxes = squares(flock, 24, texture=0, seed=seed)
            tubes = torchtubes.discover(frames, boxes[0, 0], preset="paper", prune=False, spring=spring)
            centres = [(part[..., :2] + part[..., 2:]) / 2 for part in (tubes.boxes, boxes)]
            distances = (centres[0][:, None] - centres[1]).norm(dim=-1)  # [tubes, objects, T]
            own = distances[torch.arange(len(tubes)), distances[..., 0].argmin(1)]
            shares.append(float((own < 12).float().mean()))
        print(f"six identical squares, paper, λ = {spring}: {fmean(shares):.3f} of boxes are on their own object")


def speed(data: Path) -> None:
    frames = next(open_video(data / "crowd" / "pets-a.mp4").chunks(48)).frames
    images = _images(frames)
    with _timed("offline, five objects", len(frames)):
        tubes = torchtubes.discover(frames, WALKER, preset="offline", prune=False, max_objects=5)
    with _timed("offline, every look-alike", len(frames)):
        torchtubes.discover(frames, WALKER, preset="offline", prune=False)
    boxes = tubes.boxes[tubes.visible[:, 0], 0]
    with _timed(f"{len(boxes)} CSRT trackers", len(frames)):
        for box in boxes:
            _csrt(images, box)


def single(data: Path) -> None:
    """The marked object alone, from its true first box."""
    rows = []
    for path in sorted((data / "tubes").glob("*.mp4")):
        truth = read_truth(path.with_suffix(".txt"))
        frames = torch.cat([chunk.frames for chunk in open_video(path).chunks(32)])
        box = truth.boxes[0, 0]
        tracks = torchtubes.discover(frames, box, max_objects=1).boxes[0], _csrt(_images(frames), box)
        rows.append([float(iou(track[truth.frames], truth.boxes[0]).mean()) for track in tracks])
        print(f"{path.stem}: mean IoU {rows[-1][0]:.2f}, CSRT {rows[-1][1]:.2f}")
    print("all clips: mean IoU {:.3f}, CSRT {:.3f}".format(*map(fmean, zip(*rows, strict=True))))


def auto(data: Path) -> None:
    tubes = torchtubes.discover(data / "crowd" / "pets-a.mp4", "auto", preset="offline", prune=False)
    scores = score_tubes(tubes, read_truth(data / "crowd" / "pets-a.txt"))
    print(f"pets-a, offline, --box auto: precision {scores.precision:.3f}, recall {scores.recall:.3f}")


@contextmanager
def _timed(name: str, frames: int) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{name}: {frames / wall:.1f} frames/s, {1000 * cpu / frames:.0f} CPU ms a frame")


def _images(frames: Tensor) -> list[cv2.typing.MatLike]:
    return list(frames.flip(1).permute(0, 2, 3, 1).contiguous().numpy())


def _csrt(images: list[cv2.typing.MatLike], box: Tensor) -> Tensor:
    left, top, right, bottom = box.round().int().tolist()
    tracker = cv2.TrackerCSRT.create()
    tracker.init(images[0], (left, top, right - left, bottom - top))
    found = [tracker.update(image)[1] for image in images[1:]]
    return torch.tensor([box.tolist(), *([x, y, x + width, y + height] for x, y, width, height in found)])


FIGURES: dict[str, Callable[[Path], None]] = {
    figure.__name__: figure for figure in (basketball, crowd, marks, springs, speed, single, auto)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", nargs="+", choices=FIGURES, default=list(FIGURES))
    arguments = parser.parse_args()
    cv2.setNumThreads(torch.get_num_threads())
    print(f"Threads: {torch.get_num_threads()}")
    for name in arguments.only:
        FIGURES[name](arguments.data)
