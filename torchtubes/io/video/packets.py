"""A stream's packets, and what the container tells of bytes that were lost between them."""

from collections.abc import Iterator
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import NamedTuple, cast

import av
from av.container import InputContainer

_TRANSPORT_PACKETS = (188, 192, 204)  # bytes
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_LONGEST_STEP = 1.5  # frames, between two that have none missing between them
_MATROSKA_OVERHEAD = 256  # more bytes than the headers between two blocks take


class Part(NamedTuple):
    packet: av.Packet | None  # None stands for the end of the file
    after_gap: bool  # packets may be missing before it
    broken: bool = False  # some of its own bytes may be missing


def read_parts(path: Path, stream: av.VideoStream) -> Iterator[Part]:
    """The packets from the next keyframe on, then the end. Those before it, in a file cut anywhere, show nothing."""
    kind, started = _kind(stream), False
    for part, following in pairwise(_with_end(path, stream)):
        assert part.packet is not None
        if kind == "mpegts":
            broken = following.after_gap and not _joins(part.packet, following.packet)
        else:
            broken = part.packet.is_corrupt or (following.after_gap and following.packet is not None)
        started = started or part.packet.is_keyframe
        if started:
            yield part._replace(broken=broken)
        if following.packet is None:
            yield following


def _joins(last: av.Packet, first: av.Packet | None) -> bool:
    """Whether a second recording may begin at ``first``: there the continuity counter jumps, and nothing is lost."""
    if first is None or not first.is_keyframe:
        return False
    return (first.dts or 0) - (last.dts or 0) <= _LONGEST_STEP * (last.duration or inf)


def _with_end(path: Path, stream: av.VideoStream) -> Iterator[Part]:
    demux = {"mpegts": _transport_parts, "matroska": _matroska_parts}.get(_kind(stream), _plain_parts)
    lost_end = False
    try:
        for part in demux(stream):
            if part.packet is not None and part.packet.size:
                yield part
            else:
                lost_end |= part.after_gap
    except (av.InvalidDataError, av.EOFError):
        lost_end = True
    yield Part(None, lost_end or _promised_bytes(path, stream) > path.stat().st_size)


def _plain_parts(stream: av.VideoStream) -> Iterator[Part]:
    cut_short = False
    for packet in cast(InputContainer, stream.container).demux(stream):
        yield Part(packet, cut_short)
        cut_short = packet.is_corrupt


def _transport_parts(stream: av.VideoStream) -> Iterator[Part]:
    """FFmpeg flags a jump in the continuity counter, but its parser hands the flag to the packet before."""
    counts, flags = False, (False, False)
    for packet in cast(InputContainer, stream.container).demux(stream):
        yield Part(packet, flags[0])
        counts = counts or not packet.is_corrupt  # some recorders never advance the counter
        flags = flags[1], counts and packet.is_corrupt


def _matroska_parts(stream: av.VideoStream) -> Iterator[Part]:
    """FFmpeg skips to the next cluster after damage without a flag, which leaves a hole in both bytes and time."""
    end, latest, skipped = None, None, False
    for packet in cast(InputContainer, stream.container).demux():
        if packet.pos is None:
            continue
        skipped |= end is not None and packet.pos - end > _MATROSKA_OVERHEAD
        # An addition, such as an alpha plane, lies between blocks; laced blocks share one position.
        end = None if packet.has_sidedata("matroska_block_additional") else max(end or 0, packet.pos) + packet.size
        if packet.stream_index == stream.index:
            shown = packet.pts or 0
            yield Part(
                packet, skipped and latest is not None and shown - latest > _LONGEST_STEP * (packet.duration or 0)
            )
            latest, skipped = max(latest or 0, shown), False


def _kind(stream: av.VideoStream) -> str:
    return stream.container.format.name.split(",")[0]


def _promised_bytes(path: Path, stream: av.VideoStream) -> int:
    """The least size that the file must have by its own header or index."""
    kind = _kind(stream)
    if kind == "mov":
        return max((entry.pos + entry.size for entry in stream.index_entries), default=0)
    if kind == "mpegts":
        size = path.stat().st_size
        return size + min(-size % packet for packet in _TRANSPORT_PACKETS)
    with path.open("rb") as file:
        head = file.read(256)
    if kind == "avi":
        length = int.from_bytes(head[4:8], "little")
        return 0 if length == 0xFFFFFFFF else 8 + length
    if kind == "matroska" and _MATROSKA_SEGMENT in head:
        start = head.index(_MATROSKA_SEGMENT) + 4
        width = 9 - head[start].bit_length()  # an EBML number: its leading zeros give its width
        unknown = (1 << 7 * width) - 1  # as live recorders write it
        length = int.from_bytes(head[start : start + width]) & unknown
        return 0 if length == unknown else start + width + length
    return 0
