"""The footage that is measured, in memory and as a file."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchtubes.demo.scene import make_scene
from torchtubes.errors import InputError
from torchtubes.io.truth import Truth
from torchtubes.io.video import open_video
from torchtubes.io.video.writer import write_mp4

_FPS = 24


class Clip(NamedTuple):
    frames: Tensor  # uint8 [T, 3, H, W]
    path: Path
    end_seconds: float | None = None  # where the file goes on beyond ``frames``
    truth: Truth | None = None


def generate_clip(length: int, folder: Path, height: int = 480, width: int = 854) -> Clip:
    scene, path = make_scene(length=length, height=height, width=width), folder / "generated.mp4"
    pictures = (frame.permute(1, 2, 0).contiguous().numpy() for frame in scene.frames)
    write_mp4(path, ((index / _FPS, picture) for index, picture in enumerate(pictures)), fps=_FPS)
    return Clip(scene.frames, path, truth=scene.truth)


def read_clip(path: Path, length: int) -> Clip:
    """The first ``length`` frames of a video."""
    reader: Any = open_video(path).chunks(1)
    with closing(reader):
        chunks = list(islice(reader, length + 1))
    if len(chunks) < 2:
        raise InputError(f"{path} has one frame, and motion needs two frames.")
    beyond = chunks[length].timestamps if len(chunks) > length else None
    return Clip(torch.cat([chunk.frames for chunk in chunks[:length]]), path, beyond[0] if beyond else None)
