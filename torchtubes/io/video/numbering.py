"""Giving a file's pictures their numbers and times, with places kept for those that were lost."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import av
from av.container import InputContainer

from torchtubes.io.video.container import damaged, open_stream
from torchtubes.io.video.decoding import Picture, decode_pictures
from torchtubes.io.video.header import FrameTable, Header, frame_table

_ASSUMED_RATE = 25  # frames a second, where a file tells none
_LONGEST_LOSS = 3600  # seconds; a larger jump of the clock is no measure of what is missing


class Numbered(NamedTuple):
    number: int
    seconds: float
    frame: av.VideoFrame | None  # None if it is damaged or missing


def from_start(header: Header) -> Iterator[Numbered]:
    table, count = frame_table(header), 0
    with open_stream(header.path) as stream:
        for seconds, frame in _timed(decode_pictures(header.path, stream), header, exact=table is not None):
            yield Numbered(count, seconds, frame)
            count += 1
    if table is not None and len(table.pts) != count:
        raise damaged(header.path, f"it lists {len(table.pts)} frames and holds {count}")


def from_keyframe(header: Header, table: FrameTable, index: int) -> Iterator[Numbered]:
    """Yields consecutive frames from ``index`` or before it."""
    number = keyframe = keyframe_before(table, index)
    if keyframe > 0:
        with open_stream(header.path) as stream:
            cast(InputContainer, stream.container).seek(table.pts[keyframe], stream=stream)
            for picture in decode_pictures(header.path, stream):
                if (picture.pts or 0) < table.pts[keyframe]:
                    continue
                if number == len(table.pts) or picture.pts != table.pts[number] or not picture.intact:
                    break
                yield Numbered(number, header.seconds(table.pts[number]), picture.frame)
                number += 1
    if number < len(table.pts):  # also when the seek missed, or hit damage or a keyframe that is not self-contained
        yield from (frame for frame in from_start(header) if frame.number >= number)


def pick(header: Header, indices: list[int]) -> Iterator[Numbered]:
    """Yields the frames of the sorted ``indices`` that exist, by seeking where the file allows it."""
    table, frames, last = frame_table(header), from_start(header), -1
    for index in indices:
        if index < 0 or (table is not None and index >= len(table.pts)):
            return
        if table is not None and keyframe_before(table, index) > last + 1:
            frames = from_keyframe(header, table, index)
        for frame in frames:
            if (last := frame.number) >= index:
                yield frame
                break


def _timed(pictures: Iterable[Picture], header: Header, exact: bool) -> Iterator[tuple[float, av.VideoFrame | None]]:
    """Adds strictly rising times from 0, though raw streams have no clock and joined recordings restart theirs.

    Unless the count of pictures is ``exact``, the clock tells how many frames a loss took.
    """
    period = 1 / (header.fps or _ASSUMED_RATE)
    previous, offset, count, lost, lost_end = -period, 0.0, 0, 0, False
    for picture in pictures:
        if not picture.intact:
            lost, lost_end = lost + 1, picture.after_gap
            continue
        expected = previous + (lost + 1) * period
        seconds = expected if picture.pts is None else header.seconds(picture.pts) + offset
        if seconds < previous - 2 * period:
            offset += expected - seconds
            seconds = expected
        if (lost or picture.near_gap) and not exact and seconds - previous < _LONGEST_LOSS:
            lost = max(min(lost, 1), round((seconds - previous) / period) - 1)
        for step in range(1, lost + 1):
            yield max(0.0, round(previous + (seconds - previous) * step / (lost + 1), 6)), None
        previous, count, lost = round(max(seconds, previous + 1e-4), 6), count + lost + 1, 0
        yield previous, picture.frame
    if lost and lost_end:
        lost = max(lost, min((header.length or 0) - count, round(_LONGEST_LOSS / period)))
    for step in range(1, lost + 1):
        yield round(previous + step * period, 6), None


def keyframe_before(table: FrameTable, index: int) -> int:
    return table.keyframes[bisect_right(table.keyframes, index) - 1]
