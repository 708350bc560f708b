"""Footage for the speed scripts, made from a short clip: longer, larger, or with a result to learn from."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.demo.scene import Scene
from torchtubes.io.video import open_video
from torchtubes.io.video.writer import write_mp4
from torchtubes.ops.boxes import coverage
from torchtubes.tubes import Tubes


def back_and_forth(frames: Tensor, length: int) -> list[Tensor]:
    """``length`` frames without a cut: the clip forwards, then backwards, and so on."""
    last = len(frames) - 1
    return [frames[last - abs(last - index % (2 * last))] for index in range(length)]


def write_frames(path: Path, frames: Iterable[Tensor], height: int, width: int, fps: int = 24) -> None:
    """Writes an H.264 file of the given size, one frame at a time."""
    pictures = (resize(frame, [height, width]).permute(1, 2, 0).contiguous().numpy() for frame in frames)
    write_mp4(path, ((index / fps, picture) for index, picture in enumerate(pictures)), fps=fps)


def write_true_result(scene: Scene, folder: Path) -> Path:
    """Writes the scene as a video, and its true boxes as that video's result. Returns the video's path."""
    video, truth = folder / "scene.mp4", scene.truth
    write_frames(video, scene.frames, *scene.frames.shape[2:])
    scores = torch.full(truth.visible.shape, 0.9)  # at 1, the segmenter would leave them alone
    boxes = {"boxes": truth.boxes, "visible": truth.visible, "box_scores": scores}
    tubes = {"scores": scores[:, 0], "keep": scores[:, 0] > 0, "ids": truth.ids, "frames": truth.frames}
    info = replace(open_video(video).info, frames=len(scene.frames))
    Tubes(**boxes, **tubes, video=info).save(folder / "scene.tubes.json")
    return video


def paint_square(frame: Tensor, left: float, top: float, side: float, change: Tensor | float) -> None:
    """Adds ``change`` (grey levels, or Tensor[3, 1, 1]) to a square of a uint8 frame. Edge pixels get their share."""
    x, y = int(left), int(top)
    patch = frame[:, y : math.ceil(top + side), x : math.ceil(left + side)]
    down, across = (
        coverage(torch.tensor(start), torch.tensor(start + side), count)
        for start, count in zip((top - y, left - x), patch.shape[1:], strict=True)
    )
    patch.copy_((patch + change * down[:, None] * across).round().clamp(0, 255))
