"""Reading a video outwards from the marked frame, a few frames at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import torch
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.video import Video

BLOCK = 6  # steps from the first to the last frame of a seven-frame pruning window
_PIXELS_AT_ONCE = 2**26  # decoded forwards, to be handed out backwards


class Reader:
    """Each direction yields the marked frame alone, then blocks of up to ``BLOCK`` frames, as uint8 on ``device``."""

    def __init__(self, video: Video, frame: int, device: torch.device, progress: Callable[[int], None]) -> None:
        self.video, self.frame, self.device, self.progress = video, frame, device, progress
        self.timestamps: dict[int, float] = {}
        self.span = range(frame, frame + 1)  # the frames read so far; a pass ends at the first damaged one

    def forwards(self) -> Iterator[Tensor]:
        self.progress(1)
        return self._blocks(self._later())

    def backwards(self) -> Iterator[Tensor]:
        return self._blocks(self._earlier())

    def _later(self) -> Iterator[Tensor]:
        following = self.frame
        for chunk in self.video.chunks(BLOCK):
            self.timestamps.update(zip(chunk.indices, chunk.timestamps or [], strict=False))
            for index, pixels in zip(chunk.indices, chunk.frames, strict=True):
                if index == following:
                    following += 1
                    self.span = range(self.span.start, following)
                    yield pixels
        if self.frame >= (length := self.video.info.frames):
            raise InputError(f"{self.video.name} has no frame {self.frame}: its frames are 0 to {length - 1}.")
        if following == self.frame:
            raise self._mark_is_damaged()

    def _earlier(self) -> Iterator[Tensor]:
        span = max(BLOCK, _PIXELS_AT_ONCE // (self.video.info.width * self.video.info.height))
        for stop in range(self.frame + 1, 0, -span):
            wanted = range(max(0, stop - span), stop)
            frames = dict(self.video.read(wanted, skip_damaged=True))
            for index in reversed(wanted):
                if index == self.frame and index not in frames:
                    raise self._mark_is_damaged()
                if index not in frames:
                    return
                self.span = range(index, self.span.stop)
                yield frames.pop(index)

    def _mark_is_damaged(self) -> InputError:
        return InputError(f"{self.video.name} is damaged in frame {self.frame}. Mark the object in another frame.")

    def _blocks(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        frames = iter(frames)
        yield next(frames)[None].to(self.device)
        while block := list(islice(frames, BLOCK)):
            yield torch.stack(block).to(self.device)
            self.progress(len(block))
