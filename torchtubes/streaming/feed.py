"""Bringing frames to the device, at the working size, while the next ones decode."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.io.video import Chunk, Video
from torchtubes.runtime.stages import stage

_WORKING_PIXELS = 448 * 256
_MIN_SIDE = 128  # RAFT's limit
_PIXELS_PER_READ = 2**23
_READS_AHEAD = {"cpu": 2, "cuda": 12}
_VIDEOS_AHEAD = {"cpu": 2, "cuda": 6}


def working_size(height: int, width: int) -> tuple[int, int]:
    """The size at which a video is processed: one area for all, unless that means more than doubling its sides."""
    scale = min(2.0, math.sqrt(_WORKING_PIXELS / (height * width)))
    rows, columns = (max(_MIN_SIDE, 16 * round(side * scale / 16)) for side in (height, width))
    longest = _WORKING_PIXELS // _MIN_SIDE
    return min(rows, longest), min(columns, longest)


@dataclass
class Reading:
    """A video, and which of its frames have been read."""

    video: Video
    indices: list[int] = field(default_factory=list)
    timestamps: list[float] = field(default_factory=list)


def feed(readings: Sequence[Reading], device: torch.device) -> Iterator[tuple[int, Tensor]]:
    """Yields each video's number and frames in turn. The next few videos decode meanwhile, each on its own thread."""
    with ExitStack() as stack:
        readers: deque[_ReadAhead] = deque()
        for number, reading in enumerate(readings):
            for later in readings[number + len(readers) : number + _VIDEOS_AHEAD[device.type]]:
                readers.append(_ReadAhead(later.video, device))
                stack.callback(readers[-1].close)
            reader = readers.popleft()
            size = list(working_size(reading.video.info.height, reading.video.info.width))
            while (chunk := reader.next()) is not None:
                reading.indices += chunk.indices
                reading.timestamps += chunk.timestamps or []
                with stage("resize"):
                    frames = resize(chunk.frames.to(device, non_blocking=device.type == "cuda"), size).contiguous()
                yield number, frames
            reader.close()


class _ReadAhead:
    def __init__(self, video: Video, device: torch.device) -> None:
        self.chunks = video.chunks(max(1, _PIXELS_PER_READ // (video.info.height * video.info.width)))
        self.pin = device.type == "cuda"
        self.device = device
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="torchtubes-decode")
        self.pending: deque[Future[Chunk | None]] = deque(
            self.thread.submit(self._read) for _ in range(_READS_AHEAD[device.type])
        )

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
