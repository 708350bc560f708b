"""Cutting a long video into parts that can be read apart. The cuts depend on the video alone."""

from collections import deque
from collections.abc import Iterator

import torch

from torchtubes.io.video.base import Coverage, Frame, Video


class Cutter:
    """Gives a video's parts in rising order. It seeks past those left out if it can, and decodes no frame twice.

    Places count the selection's frames, the lost ones too.

    Args:
        length: from one cut to the next. The last part may be half as long again, so that it is seldom a stub.
        overlap: frames after a cut that belong to both parts.
    """

    def __init__(self, video: Video, length: int, overlap: int) -> None:
        self.video, self.length, self.overlap = video, length, overlap
        self.expected_parts = max(1, round((video.expected_frames or 0) / length))
        self._first: int | None = None  # the number of the frame at place 0
        self._frames = video._scan()
        self._again: deque[Frame] = deque()  # read already, and of the next part

    def start(self, number: int) -> int:
        """The place at which a part begins. A video may have fewer parts than its header promises, or more."""
        return number * self.length + (number >= self.expected_parts) * (self.length // 2)

    def place(self, frame_number: int) -> int:
        assert self._first is not None
        return (frame_number - self._first) // self.video.selection.stride

    def _scan(self, part: "Part") -> Iterator[Frame]:
        selection, waiting, self._again = self.video.selection, self._again, deque()
        while (frame := waiting.popleft() if waiting else next(self._frames, None)) is not None:
            if self._first is None and (frame.seconds or 0.0) >= selection.start:
                self._first = frame.number
            if self._first is None or (frame.seconds or 0.0) >= selection.end:
                yield frame  # the part leaves it out, as any video does
            elif (place := self.place(frame.number)) < part.start:
                if not waiting:
                    wanted = self._first + part.start * selection.stride
                    self._frames = self.video._leap(frame.number, wanted) or self._frames
            else:
                if place >= part.cut:
                    between = (frame.number - self._first) % selection.stride  # its pixels are never asked for
                    self._again.append(frame._replace(pixels=torch.Tensor) if between else frame)
                if place >= part.cut + self.overlap:
                    part.goes_on = True
                    return
                yield frame


class Part(Video):
    """It can be read once. Its damage is reported with the whole video's, and it may have no frame.

    Attributes:
        coverage, goes_on: what was there and whether a part follows, once it has been read.
    """

    def __init__(self, cutter: Cutter, number: int) -> None:
        self.info, self.selection, self.name = cutter.video.info, cutter.video.selection, cutter.video.name
        self.start, self.cut, self._cutter = cutter.start(number), cutter.start(number + 1), cutter
        self.expected_frames, self.coverage, self.goes_on = None, Coverage(None, 0, 0.0, False, []), False

    def shares(self, frame_number: int) -> bool:
        """Whether that frame is also in the part before, or in the next."""
        place = self._cutter.place(frame_number)
        return place >= self.cut or (self.start > 0 and place < self.start + self._cutter.overlap)

    def ends_with(self, frame_numbers: list[int]) -> bool:
        """Whether they hold all the frames that it shares with the next part."""
        return sum(self._cutter.place(number) >= self.cut for number in frame_numbers) == self._cutter.overlap

    def conclude(self, coverage: Coverage) -> None:
        self.coverage = coverage

    def _scan(self) -> Iterator[Frame]:
        return self._cutter._scan(self)
