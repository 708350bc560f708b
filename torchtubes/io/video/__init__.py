"""Video in: files, stacks, folders of frames, tensors and decord readers, all numbered as a player shows them."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.video.base import Chunk, Selection, Video
from torchtubes.io.video.file import FileVideo
from torchtubes.io.video.folder import FolderVideo
from torchtubes.io.video.paths import absolute, fingerprint, frame_files, is_image, is_url
from torchtubes.io.video.stack import StackVideo, is_stack
from torchtubes.io.video.tensor import TensorVideo
from torchtubes.io.video.via_decord import DecordVideo

if TYPE_CHECKING:
    from decord import VideoReader

__all__ = [
    "Chunk",
    "Selection",
    "Video",
    "VideoSource",
    "check_decoder",
    "estimate_frames",
    "open_video",
    "read_frames",
]

VideoSource: TypeAlias = Union[str, os.PathLike[str], Tensor, "VideoReader"]
DECODERS = ("pyav", "decord")


def open_video(
    source: VideoSource,
    *,
    decoder: str = "pyav",
    start_seconds: float | None = None,
    end_seconds: float | None = None,
    stride: int = 1,
    or_photograph: bool = False,
) -> Video:
    """Checks a video and returns it, ready to be read in chunks.

    Args:
        source: a local file, a folder of frames, a uint8 ``Tensor[T, 3, H, W]`` or a ``decord.VideoReader``.
        decoder: what decodes a file: "pyav" or "decord".
        start_seconds: frames before this time are left out. The first frame is at 0.
        end_seconds: frames at or after this time are left out.
        stride: of the remaining frames, the first and every ``stride``-th after it are read.
        or_photograph: an image file with one picture is a video of one frame, and no mistake.
    """
    video = _open(source, decoder, Selection(start_seconds, end_seconds, stride), or_photograph)
    if video.info.path is not None:
        video.info = replace(video.info, fingerprint=fingerprint(Path(video.info.path)))
    return video


def read_frames(source: VideoSource, indices: Iterable[int]) -> Iterator[tuple[int, Tensor]]:
    """Yields ``(index, uint8 Tensor[3, H, W])`` for each distinct index, in ascending order."""
    return _open(source, "pyav", Selection()).read(indices)


def estimate_frames(source: VideoSource, selection: Selection) -> int | None:
    """About how many frames ``selection`` takes, for a progress bar. None where the file does not say."""
    return _open(source, "pyav", selection).expected_frames


def check_decoder(name: str) -> None:
    if name not in DECODERS:
        raise InputError(f"Unknown decoder {name!r}. Choose from {', '.join(DECODERS)}.")
    if name == "decord" and find_spec("decord") is None:
        raise InputError("The decoder decord is not installed. Run `pip install decord2`, or use the default, pyav.")


def _open(source: VideoSource, decoder: str, selection: Selection, or_photograph: bool = True) -> Video:
    check_decoder(decoder)
    if isinstance(source, Tensor):
        return TensorVideo(source, selection)
    if isinstance(source, str | os.PathLike):
        if is_url(source):
            raise InputError(f"{source} is a URL, and only local files are read. Download it first.")
        path = absolute(source)
        if is_stack(path):
            return StackVideo(path, selection)
        if path.is_dir() and not or_photograph and (stack := next(filter(is_stack, frame_files(path)[:1]), None)):
            raise InputError(f"{path} holds files of many frames, such as {stack.name}. Give each as a video.")
        if path.is_dir() or (or_photograph and is_image(path)):
            return FolderVideo(path, selection)
        return DecordVideo.from_file(path, selection) if decoder == "decord" else FileVideo(path, selection)
    if (decord := sys.modules.get("decord")) and isinstance(source, decord.VideoReader):
        return DecordVideo.from_reader(source, selection)
    raise InputError(
        f"A video is a path, a uint8 tensor [T, 3, H, W] or a decord.VideoReader, got {type(source).__name__}."
    )
