"""Longer and larger footage for the speed scripts, made from a short clip."""

from collections.abc import Iterable
from pathlib import Path

from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.io.video.writer import write_mp4


def back_and_forth(frames: Tensor, length: int) -> list[Tensor]:
    """``length`` frames without a cut: the clip forwards, then backwards, and so on."""
    last = len(frames) - 1
    return [frames[last - abs(last - index % (2 * last))] for index in range(length)]


def write_frames(path: Path, frames: Iterable[Tensor], height: int, width: int, fps: int = 24) -> None:
    """Writes an H.264 file of the given size, one frame at a time."""
    pictures = (resize(frame, [height, width]).permute(1, 2, 0).contiguous().numpy() for frame in frames)
    write_mp4(path, ((index / fps, picture) for index, picture in enumerate(pictures)), fps=fps)
