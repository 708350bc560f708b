"""What can be known of a video file without decoding all of it."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

import av
from av.container import InputContainer

from torchtubes.errors import InputError
from torchtubes.io.video.base import check_frame_size
from torchtubes.io.video.colour import check_colours
from torchtubes.io.video.container import open_stream
from torchtubes.io.video.decoding import ONE_PICTURE_CODECS, decode_pictures
from torchtubes.io.video.display import Display
from torchtubes.io.video.levels import holds_measurements
from torchtubes.io.video.packets import read_parts
from torchtubes.io.video.paths import regular_file_status

_INDEXED_FORMATS = ("mov", "matroska")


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
    measured: bool  # its values need scaling by their own range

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
        first_pts = first = None
        for picture in decode_pictures(path, stream):
            first_pts = picture.pts if first_pts is None else first_pts
            if picture.intact:
                first = picture.frame
                break
        if first is None:
            raise InputError(f"{path} has no frame that can be decoded intact.")
        check_colours(path, first)
        container = cast(InputContainer, stream.container)
        rate = stream.average_rate if first_pts is not None else stream.codec_context.framerate
        fps = float(rate or stream.guessed_rate or 0) or None
        indexed = (
            container.format.name.startswith(_INDEXED_FORMATS)
            and stream.codec_context.codec.canonical_name in ONE_PICTURE_CODECS
            and first_pts is not None
            and not first.interlaced_frame
        )
        length = stream.frames or round((container.duration or 0) / av.time_base * (fps or 0)) or None
        display, time_base = Display.of(stream, first), stream.time_base or Fraction(1)
        measured = holds_measurements(first.format)
        return Header(path, version, display, fps, length, first_pts or 0, time_base, indexed, measured)


@lru_cache(maxsize=64)
def frame_table(header: Header) -> FrameTable | None:
    """Numbers the frames from their packets alone, or returns None where only decoding can."""
    if not header.indexed:
        return None
    with open_stream(header.path) as stream:
        shown = []
        for packet, after_gap, _ in read_parts(header.path, stream):
            if after_gap:
                return None
            if packet is not None and _is_shown(packet, header):
                shown.append((packet.pts, packet.is_keyframe))
    is_keyframe = {pts: key for pts, key in shown if pts is not None}
    if len(is_keyframe) != len(shown):
        return None
    pts = sorted(is_keyframe)
    return FrameTable(pts, [number for number, value in enumerate(pts) if number == 0 or is_keyframe[value]])


def _is_shown(packet: av.Packet, header: Header) -> bool:
    return not packet.is_discard and (packet.pts is None or packet.pts >= header.first_pts)
