"""Frames kept on disk as JPEGs, which can be read in any order with no keyframe to decode from."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from threading import Event

from filelock import FileLock
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError
from torchtubes.export.run import JPEG_QUALITY
from torchtubes.io.video import read_frames
from torchtubes.io.video.paths import absolute, fingerprint
from torchtubes.progress import progress_bar
from torchtubes.threads import map_in_threads, until
from torchtubes.version import __version__


class FrameCache:
    """Holds ``frames[n]`` of ``videos[n]``. Those that ``folder`` lacks are written at once, in one pass a video."""

    def __init__(self, folder: str | os.PathLike[str], videos: Sequence[Path], frames: Sequence[Tensor]) -> None:
        root = absolute(folder) / __version__  # another release may number or colour frames differently
        with progress_bar("Caching videos", len(videos)) as advance:
            self._folders = map_in_threads(
                lambda job, stop: _fill(root, job[0], job[1].tolist(), stop),
                zip(videos, frames, strict=True),
                progress=advance,
            )

    def read(self, video: int, frames: Iterable[int]) -> Iterator[tuple[int, Tensor]]:
        for frame in frames:
            path = _path(self._folders[video], frame)
            try:
                with Image.open(path) as image:
                    pixels = pil_to_tensor(image)
            except OSError as error:
                raise InputError(
                    f"The cached frame {path} is missing or damaged. Delete its folder, and build the dataset again."
                ) from error
            yield frame, pixels


def _fill(root: Path, video: Path, frames: list[int], stop: Event) -> Path:
    folder = root / fingerprint(video)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):  # so that ranks do not all decode the same video
        if missing := [frame for frame in frames if not _path(folder, frame).exists()]:
            for frame, pixels in until(stop, read_frames(video, missing)):
                with atomic_path(_path(folder, frame)) as temporary:
                    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(temporary, "JPEG", quality=JPEG_QUALITY)
    return folder


def _path(folder: Path, frame: int) -> Path:
    return folder / f"{frame}.jpg"
