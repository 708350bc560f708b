"""Bringing frames to the device, at the working size, while the next ones decode."""

import math
from collections import deque
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.io.video import Chunk, Video
from torchtubes.runtime.stages import stage

FINE_SCALE = 2  # times the working size
_FINE_FROM = 12  # times its area. Smaller videos show their smallest objects at the working size too
_WORKING_PIXELS = 448 * 256
_SIZES = ((336, 336), (288, 384), (272, 416), (256, 448), (224, 512), (192, 608))  # each of about that area
_MAX_SCALE, _MAX_ASPECT = 2.0, 3.7
_MIN_SIDE = 128  # RAFT's limit
_ASSUMED_RATE = 25  # frames a second, for tensors and folders, which have no clock
_PIXELS_PER_READ = 2**23
_READS_AHEAD = {"cpu": 2, "cuda": 12}
_VIDEOS_AHEAD = {"cpu": 2, "cuda": 6}


def working_size(height: int, width: int) -> tuple[int, int]:
    """The size at which a video is processed. Few sizes need few compiled graphs, and boxes don't mind a stretch."""
    scale = min(_MAX_SCALE, math.sqrt(_WORKING_PIXELS / (height * width)))
    if scale < _MAX_SCALE and max(height, width) <= _MAX_ASPECT * min(height, width):
        sizes = [size if width >= height else size[::-1] for size in _SIZES]
        return min(sizes, key=lambda size: abs(math.log(size[0] / size[1] * width / height)))
    # Tiny videos and strips keep their own shape.
    rows, columns = (max(_MIN_SIDE, 16 * round(side * scale / 16)) for side in (height, width))
    longest = _WORKING_PIXELS // _MIN_SIDE
    return min(rows, longest), min(columns, longest)


@dataclass
class Reading:
    """A video, and which of its frames have been read."""

    video: Video
    indices: list[int] = field(default_factory=list)
    timestamps: list[float] = field(default_factory=list)
    size: tuple[int, int] | None = None  # height and width, in place of the working size
    only: Container[int] | None = None  # of the video's frames, by number
    longest_step: int = 1  # between two of those, where none is lost

    def follows_loss(self, row: int) -> bool:
        step = max(self.longest_step, self.video.selection.stride)
        return row > 0 and abs(self.indices[row] - self.indices[row - 1]) > step


class Frame(NamedTuple):
    video: int
    row: int  # its place among the frames that were read from the video
    number: int  # in the video
    seconds: float
    after_loss: bool  # frames just before it could not be read
    pixels: Tensor  # uint8 [3, H, W]
    fine: Tensor | None = None  # the same at FINE_SCALE times that size

    @property
    def finest(self) -> Tensor:
        return self.pixels if self.fine is None else self.fine

    def alone(self) -> "Frame":
        """With pixels of its own. Otherwise it would keep in memory all the frames that were read with it."""
        return self._replace(pixels=self.pixels.clone(), fine=None if self.fine is None else self.fine.clone())


def feed(readings: Sequence[Reading], device: torch.device, fine: bool = False) -> Iterator[list[Frame]]:
    """Yields each video's frames in turn, a few at a time. The next few videos decode meanwhile, on threads.

    With ``fine``, the frames of a video that is far larger than the working size also come at a finer size.
    """
    with ExitStack() as stack:
        readers: deque[_ReadAhead] = deque()
        for number, reading in enumerate(readings):
            for later in readings[number + len(readers) : number + _VIDEOS_AHEAD[device.type]]:
                readers.append(_ReadAhead(later.video, device))
                stack.callback(readers[-1].close)
            reader = readers.popleft()
            height, width = reading.video.info.height, reading.video.info.width
            size = reading.size or working_size(height, width)
            scales = (1, FINE_SCALE) if fine and height * width >= _FINE_FROM * _WORKING_PIXELS else (1,)
            while (chunk := reader.next()) is not None:
                if reading.only is not None and not (chunk := _only(chunk, reading.only)).indices:
                    continue
                first = len(reading.indices)
                reading.indices += chunk.indices
                reading.timestamps += chunk.timestamps or []
                times = chunk.timestamps or [index / _ASSUMED_RATE for index in chunk.indices]
                with stage("resize"):
                    frames = chunk.frames.to(device, non_blocking=device.type == "cuda")
                    sized = [resize(frames, [scale * side for side in size]).contiguous() for scale in scales]
                yield [
                    Frame(number, row, index, seconds, reading.follows_loss(row), *pixels)
                    for row, (index, seconds, *pixels) in enumerate(
                        zip(chunk.indices, times, *sized, strict=True), first
                    )
                ]
            reader.close()


def _only(chunk: Chunk, numbers: Container[int]) -> Chunk:
    rows = [row for row, number in enumerate(chunk.indices) if number in numbers]
    if len(rows) == len(chunk.indices):
        return chunk
    timestamps = chunk.timestamps and [chunk.timestamps[row] for row in rows]
    return Chunk(chunk.frames[rows], [chunk.indices[row] for row in rows], timestamps)


class _ReadAhead:
    def __init__(self, video: Video, device: torch.device) -> None:
        pixels = video.info.height * video.info.width
        self.chunks = video.chunks(max(1, _PIXELS_PER_READ // pixels))
        reads = math.ceil(_READS_AHEAD[device.type] * min(1, _PIXELS_PER_READ / pixels))  # fewer of huge photographs
        self.pin = device.type == "cuda"
        self.device = device
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="torchtubes-decode")
        self.pending: deque[Future[Chunk | None]] = deque(self.thread.submit(self._read) for _ in range(reads))

    def _read(self) -> Chunk | None:
        chunk = next(self.chunks, None)
        if chunk is None or not (self.pin and chunk.frames.is_cpu):
            return chunk
        with torch.cuda.device(self.device):  # or pinning opens a context on the first GPU
            # Unlike pin_memory(), this also takes an expanded view, such as grey frames repeated three times.
            return chunk._replace(frames=torch.empty_like(chunk.frames, pin_memory=True).copy_(chunk.frames))

    def next(self) -> Chunk | None:
        self.pending.append(self.thread.submit(self._read))
        with stage("decode"):
            return self.pending.popleft().result()

    def close(self) -> None:
        self.thread.shutdown(cancel_futures=True)
        self.pending.clear()
