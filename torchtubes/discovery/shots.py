"""A video's shots, outwards from the marked frame, in blocks of a few frames."""

from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, dropwhile, groupby, islice
from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.discovery.patches import resize
from torchtubes.errors import InputError
from torchtubes.io.video import Chunk, Video
from torchtubes.io.video.base import Frame as SourceFrame
from torchtubes.streaming.feed import Frame, Reading, feed, working_size
from torchtubes.streaming.stream import compare_frames

BLOCK = 6  # steps from the first to the last frame of a seven-frame pruning window
_PIXELS_AT_ONCE = 2**26  # decoded forwards, to be handed out backwards


class Block(NamedTuple):
    numbers: list[int]  # of its frames in the video
    frames: Tensor  # uint8 [n, 3, H, W]


Shot = Iterator[Block]  # its first frame alone, then up to BLOCK frames at a time


def frames_up_to(video: Video, mark: int | None) -> list[int]:
    """The chosen frames up to and with ``mark``, which is by default the first of them."""
    numbers: list[int] = []
    for number in chain.from_iterable(chunk.indices for chunk in video.chunks(1)):
        if mark is None or number == mark:
            return [*numbers, number]
        if number > mark:
            break
        numbers.append(number)
    stride, first = video.selection.stride, numbers[0] if numbers else number
    assert mark is not None
    if number < mark >= video.info.frames or (mark < first and video.selection.start):
        last = "on" if mark < first else f"to {number}"
        raise InputError(f"{video.name} has no frame {mark} to process: its frames are {first} {last}.")
    if mark > first and (mark - first) % stride:
        raise InputError(
            f"A stride of {stride} from frame {first} skips the marked frame, {mark}. "
            f"Mark the object in a frame such as {mark - (mark - first) % stride}."
        )
    raise InputError(f"{video.name} is damaged in frame {mark}. Mark the object in another frame.")


class Backwards(Video):
    """The frames ``numbers`` of a video, the last one first."""

    def __init__(self, video: Video, numbers: list[int]) -> None:
        super().__init__(video.info, video.selection, length=None, timed=True)
        self._video, self._numbers = video, numbers

    def _scan(self) -> Iterator[SourceFrame]:
        return self._video._scan()

    def chunks(self, size: int) -> Iterator[Chunk]:
        span = max(1, _PIXELS_AT_ONCE // (self.info.width * self.info.height))
        for stop in range(len(self._numbers), 0, -span):
            waiting = list(self._video.read(self._numbers[max(0, stop - span) : stop]))
            while waiting:
                numbers, frames = zip(*(waiting.pop() for _ in range(min(size, len(waiting)))), strict=True)
                yield Chunk(torch.stack(frames), list(numbers), None)


def shots(reading: Reading, mark: int, device: torch.device, progress: Callable[[int], None]) -> Iterator[Shot]:
    """The shot that starts at the frame ``mark``, and those after it. Damage ends a shot as a cut does."""
    with closing(feed([reading], device)) as parts:  # type: ignore[type-var]
        frames = dropwhile(lambda frame: frame.number != mark, chain.from_iterable(parts))
        for _, shot in groupby(_with_shot_numbers(frames, progress), lambda pair: pair[0]):
            yield _blocks(frame for _, frame in shot)


def _with_shot_numbers(frames: Iterator[Frame], progress: Callable[[int], None]) -> Iterator[tuple[int, Frame]]:
    waiting: dict[int, Frame] = {}

    def shrunk(frame: Frame) -> Frame:
        """Cuts are judged at the size that extraction works at, so that both find the same ones."""
        waiting[frame.row] = frame
        return frame._replace(pixels=resize(frame.pixels, working_size(*frame.pixels.shape[1:])))

    shot = 0
    for step in compare_frames(map(shrunk, frames), BLOCK):
        shot += step.starts_shot
        if shot > 1 or not step.starts_shot:  # the marked frame starts both directions, and is not counted twice
            progress(1)
        yield shot, waiting.pop(step.frame.row)


def _blocks(frames: Iterator[Frame]) -> Shot:
    count = 1
    while block := list(islice(frames, count)):
        yield Block([frame.number for frame in block], torch.stack([frame.pixels for frame in block]))
        count = BLOCK
