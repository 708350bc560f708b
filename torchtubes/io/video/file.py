"""A video file, decoded by PyAV."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

import av
import torch
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.io.video.base import Frame, Selection, Video, check_frame_size
from torchtubes.io.video.container import check_complete, damaged, open_stream, packets
from torchtubes.io.video.display import Display
from torchtubes.io.video.paths import regular_file_status
from torchtubes.tubes import VideoInfo

_DECODE_THREADS = 4  # each holds frames in flight, and several videos are decoded at once
_INDEXED_FORMATS = ("mov", "matroska")
_INDEXED_CODECS = ("h264", "hevc", "av1", "vp9", "prores", "mjpeg", "ffv1")


@dataclass(frozen=True)
class Header:
    """What the start of a file tells."""

    path: Path
    version: tuple[int, int]  # size and modification time, which key the caches
    display: Display
    fps: float | None
    length: int | None  # an estimate: headers lie
    first_pts: int
    time_base: Fraction
    indexed: bool  # one packet is one frame, so frames can be numbered without decoding them

    def seconds(self, pts: int) -> float:
        return round(float((pts - self.first_pts) * self.time_base), 6)


class FrameTable(NamedTuple):
    pts: list[int]  # of every frame, ascending
    keyframes: list[int]  # frame numbers, from 0


def read_header(path: Path) -> Header:
    status = regular_file_status(path)
    return _read_header(path, (status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=1024)
def _read_header(path: Path, version: tuple[int, int]) -> Header:
    with open_stream(path) as stream:
        if stream.width:
            check_frame_size(str(path), stream.width, stream.height)
        check_complete(path, stream)
        stream.thread_count = 1
        first = next(_decode(stream), None)
        if first is None:
            raise InputError(f"{path} has no frame that can be decoded.")
        container = cast(InputContainer, stream.container)
        rate = stream.average_rate if first.pts is not None else stream.codec_context.framerate
        fps = float(rate or stream.guessed_rate or 0) or None
        indexed = (
            container.format.name.startswith(_INDEXED_FORMATS)
            and stream.codec_context.codec.canonical_name in _INDEXED_CODECS
            and first.pts is not None
            and not first.interlaced_frame
        )
        length = stream.frames or round((container.duration or 0) / av.time_base * (fps or 0)) or None
        display, time_base = Display.of(stream, first), stream.time_base or Fraction(1)
        return Header(path, version, display, fps, length, first.pts or 0, time_base, indexed)


@lru_cache(maxsize=64)
def frame_table(header: Header) -> FrameTable | None:
    """Numbers the frames from their packets alone, or returns None where only decoding can."""
    if not header.indexed:
        return None
    with open_stream(header.path) as stream:
        shown = [(packet.pts, packet.is_keyframe) for packet in packets(stream) if _is_shown(packet, header)]
    is_keyframe = {pts: key for pts, key in shown if pts is not None}
    if len(is_keyframe) != len(shown):
        return None
    pts = sorted(is_keyframe)
    return FrameTable(pts, [number for number, value in enumerate(pts) if number == 0 or is_keyframe[value]])


def _is_shown(packet: av.Packet, header: Header) -> bool:
    return not packet.is_discard and (packet.pts is None or packet.pts >= header.first_pts)


def _decode(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    by_dts = stream.container.format.name == "avi"  # it stores no presentation times, and FFmpeg guesses them badly
    for packet in chain(packets(stream), [None]):
        for frame in stream.decode(packet):
            if by_dts:
                frame.pts = frame.dts
            yield frame


class FileVideo(Video):
    def __init__(self, path: Path, selection: Selection) -> None:
        self._header = header = read_header(path)
        width, height = header.display.upright_size
        info = VideoInfo(path=str(path), frames=header.length or 0, width=width, height=height, fps=header.fps)
        super().__init__(info, selection, length=header.length, timed=True)

    def _scan(self) -> Iterator[Frame]:
        table = frame_table(self._header) if self.selection.start else None
        if table is None:
            return self._from_start()
        first = bisect_left(table.pts, self.selection.start, key=self._header.seconds)
        return self._from_keyframe(table, min(first, len(table.pts) - 1))

    def _pick(self, indices: list[int]) -> Iterator[Frame]:
        table = frame_table(self._header)
        if table is None:
            yield from self._from_start()
            return
        frames, last = None, -1
        for index in indices:
            if not 0 <= index < len(table.pts):
                return
            if frames is None or _keyframe_before(table, index) > last + 1:
                frames = self._from_keyframe(table, index)
            for frame in frames:
                if (last := frame.number) >= index:
                    yield frame
                    break

    def _from_start(self) -> Iterator[Frame]:
        header, reformatter, count = self._header, VideoReformatter(), 0
        with open_stream(header.path) as stream:
            for count, (seconds, frame) in enumerate(_timed(self._checked(stream), header), start=1):
                yield Frame(count - 1, seconds, partial(self._convert, reformatter, frame))
        if (table := frame_table(header)) is not None and len(table.pts) != count:
            raise damaged(header.path, f"only {count} of its {len(table.pts)} frames can be decoded")

    def _from_keyframe(self, table: FrameTable, index: int) -> Iterator[Frame]:
        """Yields consecutive frames from ``index`` or before it."""
        header, reformatter = self._header, VideoReformatter()
        number = keyframe = _keyframe_before(table, index)
        if keyframe > 0:
            with open_stream(header.path) as stream:
                cast(InputContainer, stream.container).seek(table.pts[keyframe], stream=stream)
                for frame in self._checked(stream, from_pts=table.pts[keyframe]):
                    if number == len(table.pts) or frame.pts != table.pts[number]:
                        break
                    yield Frame(number, header.seconds(frame.pts), partial(self._convert, reformatter, frame))
                    number += 1
        if number < len(table.pts):  # also when the seek missed, or hit a keyframe that is not self-contained
            yield from (frame for frame in self._from_start() if frame.number >= number)

    def _checked(self, stream: av.VideoStream, from_pts: int | None = None) -> Iterator[av.VideoFrame]:
        stream.thread_type = "AUTO"
        stream.thread_count = min(_DECODE_THREADS, os.cpu_count() or 1)
        for frame in _decode(stream):
            if from_pts is not None and (frame.pts or 0) < from_pts:
                continue
            if frame.is_corrupt:
                raise damaged(
                    self._header.path, f"the frame at {self._header.seconds(frame.pts or 0):.2f} s is corrupt"
                )
            yield frame

    def _convert(self, reformatter: VideoReformatter, frame: av.VideoFrame) -> Tensor:
        # The frame's own tags choose the colour matrix and range. A frame of another size is scaled, as players do.
        display = self._header.display
        rgb = reformatter.reformat(frame, display.width, display.height, "rgb24", threads=1)
        return display.upright(torch.from_numpy(rgb.to_ndarray()).permute(2, 0, 1))


def _timed(frames: Iterator[av.VideoFrame], header: Header) -> Iterator[tuple[float, av.VideoFrame]]:
    """Adds strictly rising times from 0, though raw streams have no clock and joined recordings restart theirs."""
    period = 1 / (header.fps or 25)
    previous, offset = -period, 0.0
    for frame in frames:
        seconds = previous + period if frame.pts is None else header.seconds(frame.pts) + offset
        if seconds < previous - 2 * period:
            offset += previous + period - seconds
            seconds = previous + period
        previous = round(max(seconds, previous + 1e-4), 6)
        yield previous, frame


def _keyframe_before(table: FrameTable, index: int) -> int:
    return table.keyframes[bisect_right(table.keyframes, index) - 1]
