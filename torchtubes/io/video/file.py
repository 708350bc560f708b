"""A video file, decoded by PyAV."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path

import av
import torch
from av.video.reformatter import VideoReformatter
from torch import Tensor

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.video.base import Frame, Selection, Video
from torchtubes.io.video.colour import to_rgb
from torchtubes.io.video.header import Header, frame_table, read_header
from torchtubes.io.video.levels import SAMPLED_FRAMES, Levels, measure_levels, measurements, sampled_frames
from torchtubes.io.video.numbering import Numbered, from_keyframe, from_start, keyframe_before, pick
from torchtubes.tubes import VideoInfo


class FileVideo(Video):
    def __init__(self, path: Path, selection: Selection) -> None:
        self._header = header = read_header(path)
        width, height = header.display.upright_size
        info = VideoInfo(path=str(path), frames=header.length or 0, width=width, height=height, fps=header.fps)
        super().__init__(info, selection, length=header.length, timed=True)

    def _scan(self) -> Iterator[Frame]:
        table = frame_table(self._header) if self.selection.start else None
        if table is None:
            return self._frames(from_start(self._header))
        first = bisect_left(table.pts, self.selection.start, key=self._header.seconds)
        return self._frames(from_keyframe(self._header, table, min(first, len(table.pts) - 1)))

    def _pick(self, indices: list[int]) -> Iterator[Frame]:
        return self._frames(pick(self._header, indices))

    def _leap(self, last: int, wanted: int) -> Iterator[Frame] | None:
        table = frame_table(self._header)
        if table is None or keyframe_before(table, wanted) <= last + 1:
            return None
        return self._frames(from_keyframe(self._header, table, wanted))

    def _frames(self, decoded: Iterable[Numbered]) -> Iterator[Frame]:
        reformatter = VideoReformatter()
        for item in decoded:
            yield Frame(item.number, item.seconds, partial(self._convert, reformatter, item), item.frame is None)

    def _convert(self, reformatter: VideoReformatter, item: Numbered) -> Tensor:
        if item.frame is None:
            raise DamagedFrameError(f"{self.name} is damaged in frame {item.number}.")
        display = self._header.display  # a frame of another size is scaled, as players do
        try:
            if self._header.measured:
                pixels = _levels(self._header).to_rgb(measurements(item.frame, display.width, display.height))
            else:
                pixels = to_rgb(reformatter, item.frame, display.width, display.height)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.name} has {item.frame.format.name} pixels in frame {item.number}, which cannot be turned into "
                f"RGB ({error.strerror}). Convert it to H.264 in BT.709."
            ) from error
        return display.upright(torch.from_numpy(pixels).permute(2, 0, 1))


@lru_cache(maxsize=1024)
def _levels(header: Header) -> Levels:
    if (table := frame_table(header)) is not None:
        samples = pick(header, sampled_frames(len(table.pts)))
    else:
        samples = islice(from_start(header), 0, None, max(1, (header.length or 0) // SAMPLED_FRAMES))
    return measure_levels(measurements(frame) for _, _, frame in samples if frame is not None)
