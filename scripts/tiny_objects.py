"""Paints tiny moving squares into a noisy H.264 clip from a fixed camera, and prints how many are in kept tubes."""

import argparse
import math
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from footage import paint_square, write_frames
from torch import Tensor
from torchvision.ops import box_iou
from torchvision.transforms.v2.functional import resize

from torchtubes import TubeExtractor
from torchtubes.demo.scene import make_scene
from torchtubes.io.video import read_frames

CONTRASTS = (20, 30, 45, 70, 100)  # grey levels
SPEEDS = (1, 2, 4, 8, 16)  # pixels a frame
NOISE, GRAIN = 3.0, 6.0  # grey levels: of the sensor, and of the scene's finest texture
MATCH_IOU = 0.5


def backdrop(picture: Path | None, height: int, width: int) -> Tensor:
    """A video's first frame or a generated texture, enlarged, with fine texture added."""
    small = next(read_frames(picture, [0]))[1] if picture else make_scene([], length=1, width=960, height=540).frames[0]
    grain = resize(GRAIN * torch.randn(1, height // 3, width // 3), [height, width])
    return resize(small, [height, width]) + grain


def true_boxes(length: int, height: int, width: int, side: int) -> Tensor:
    """Each pair of a contrast and a speed on an arc of its own, as Tensor[N, T, 4]."""
    speeds = torch.tensor(SPEEDS).repeat(len(CONTRASTS))[:, None]
    headings = 2 * math.pi * torch.rand(len(speeds), 1) + 0.02 * torch.randn(len(speeds), 1) * torch.arange(length)
    paths = (speeds[..., None] * torch.stack([headings.cos(), headings.sin()], 2)).cumsum(1)
    paths -= paths.amin(1, keepdim=True)
    corners = paths + torch.rand(len(speeds), 1, 2) * (
        torch.tensor([width, height]) - side - paths.amax(1, keepdim=True)
    )
    return torch.cat([corners, corners + side], 2)


def film(scene: Tensor, boxes: Tensor) -> Iterator[Tensor]:
    """The squares are darker than the scene where they start if that is bright, and otherwise brighter."""
    noisy = [(scene + NOISE * torch.randn_like(scene)).round().clamp(0, 255).byte() for _ in range(5)]
    signs = [1 if scene[:, int(y), int(x)].mean() < 128 else -1 for x, y in boxes[:, 0, :2].tolist()]
    for now in boxes.unbind(1):
        frame = torch.cat(
            [noisy[int(torch.randint(5, ()))][:, top : top + 16] for top in range(0, len(scene[0]), 16)], 1
        )
        for (left, top, right, _), sign, (contrast, _) in zip(
            now.tolist(), signs, product(CONTRASTS, SPEEDS), strict=False
        ):
            paint_square(frame, left, top, right - left, sign * contrast)
        yield frame


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="a video whose first frame is the scene; by default a texture")
    parser.add_argument("--height", type=int, default=2160)
    parser.add_argument("--side", type=int, default=12, help="of the squares, in pixels")
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--empty", action="store_true", help="paint no squares")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clip", type=Path, help="keep the clip in this file, or use the one that is there")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    height, width = options.height, 16 * options.height // 9
    truth = true_boxes(options.frames, height, width, options.side)
    with TemporaryDirectory() as folder:
        clip = options.clip or Path(folder) / "clip.mp4"
        if not clip.exists():
            frames = film(backdrop(options.picture, height, width), truth[:0] if options.empty else truth)
            write_frames(clip, frames, height, width, 25)
        extractor = TubeExtractor()
        start = time.process_time()
        tubes = extractor(clip)
    cost, kept = 1000 * (time.process_time() - start) / options.frames, tubes[tubes.keep]
    print(f"{len(kept)} kept tubes, in {cost:.0f} ms of CPU time a frame.")
    if options.empty:
        return

    found = torch.zeros(truth.shape[:2], dtype=torch.bool)
    for frame in range(options.frames):  # squares seldom overlap, so a box matches at most one
        found[:, frame] = (box_iou(truth[:, frame], kept.boxes[kept.visible[:, frame], frame]) >= MATCH_IOU).any(1)
    print(f"Recall {found.float().mean():.2f}, precision {found.sum() / kept.visible.sum():.2f}.")
    print(f"\n| Grey levels | {' | '.join(f'{speed} pixels a frame' for speed in SPEEDS)} |\n|{'---:|' * 6}")
    for contrast, row in zip(CONTRASTS, found.float().mean(1).view(len(CONTRASTS), -1).tolist(), strict=True):
        print(f"| {contrast} | {' | '.join(f'{recall:.2f}' for recall in row)} |")


if __name__ == "__main__":
    main()
