"""Decoding, with a verdict on each picture: intact, or damaged itself or built on one that is."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path

import av
from av.codec import Capabilities

from torchtubes.io.video.packets import Part, read_parts

# Unless it is interlaced, each of their packets shows one picture.
ONE_PICTURE_CODECS = ("h264", "hevc", "av1", "vp9", "prores", "mjpeg", "ffv1")
_THREADS = 4  # each holds frames in flight, and several videos are decoded at once
_DEEPEST_REORDER = 16  # frames, in H.264
_END_OF_SEQUENCE = bytes.fromhex("0000010a")  # an empty H.264 unit
_LONGEST_WAIT = 48  # packets that can pass before one's picture comes out: that many frames of two fields, and more


@dataclass(eq=False)
class Picture:
    order: int  # of its packet
    pts: int | None
    keyframe: bool
    after_gap: bool
    broken: bool
    dts: int | None = None
    frame: av.VideoFrame | None = None
    rank: int | None = None  # among the frames that came out
    intact: bool | None = None  # None until every packet that it may build on is accounted for
    hidden: bool = False  # it is no part of what a player shows
    near_gap: bool = False  # pictures whose packets were lost may belong just before it

    def precedes(self, other: "Picture") -> bool:
        """On screen."""
        if self.rank is not None and other.rank is not None:
            return self.rank < other.rank
        if self.pts is not None and other.pts is not None:
            return self.pts < other.pts
        return self.order < other.order

    def follows(self, other: "Picture") -> bool:
        """Both in the file and by the clock."""
        return other.order < self.order and other.pts is not None and (self.pts is None or other.pts < self.pts)


def decode_pictures(path: Path, stream: av.VideoStream) -> Iterator[Picture]:
    """Yields the pictures in display order, with those that gave no frame. A lost end is one more, with no time."""
    decoder = _Decoder(stream)
    for part in read_parts(path, stream):
        decoder.send(part)
        yield from decoder.ready()
        if part.packet is None and part.after_gap:
            yield Picture(decoder.sent, None, keyframe=False, after_gap=True, broken=True, intact=False)


class _Decoder:
    """Holds each frame back until its verdict is known: a B-frame comes out before the picture that it builds on."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.stream, self.sent, self.received, self.last_gap = stream, 0, 0, -1
        stream.thread_type, stream.thread_count = "AUTO", _THREADS
        codec = stream.codec_context.codec
        self.error_delay = _THREADS - 1 if codec.capabilities & Capabilities.frame_threads else 0
        self.one_picture = codec.canonical_name in ONE_PICTURE_CODECS
        self.reorder_depth = stream.codec_context.reorder_depth
        if codec.name == "h264":
            # A frame that comes out while another thread is still decoding it lacks its flag of damage.
            stream.codec_context.reorder_depth = min(self.reorder_depth + _THREADS, _DEEPEST_REORDER)
        self.by_dts = stream.container.format.name == "avi"  # it stores no presentation times, and FFmpeg guesses badly
        self.decoding_times: deque[int | None] = deque()  # for the pictures in display order
        self.awaited: dict[int, Picture] = {}  # by order
        self.unjudged: deque[Picture] = deque()  # in decoding order
        self.shown: list[Picture] = []  # in display order
        self.references = _References()
        self.first_error = inf  # the order of its packet
        self.first_shown: Picture | None = None

    def send(self, part: Part) -> None:
        if part.after_gap:
            self.last_gap = self.sent
        if (packet := part.packet) is None:
            if self.stream.codec_context.name == "h264" and self.stream.container.format.name in ("h264", "mpegts"):
                for _ in range(_THREADS - 1):  # lets the last picture finish, for the same reason as the deeper reorder
                    self._decode(av.Packet(_END_OF_SEQUENCE))
            self._decode(None)
        else:
            pts = None if self.by_dts else packet.pts
            picture = Picture(self.sent, pts, packet.is_keyframe, part.after_gap, part.broken, packet.dts)
            picture.hidden = packet.is_discard
            self.unjudged.append(picture)
            if not picture.hidden:
                self.awaited[picture.order] = picture
            if not picture.hidden and picture.order >= self.reorder_depth:  # the times run that far ahead
                self.decoding_times.append(packet.dts)
            packet.pts = picture.order  # the frame brings it back, and so tells which packet it came from
            self.sent += 1
            # An error among the last packets would cost the frames that other threads still hold.
            if not (part.broken and packet.is_corrupt):
                self._decode(packet)
        overdue = self.sent if packet is None else self.sent - _LONGEST_WAIT
        for order in [order for order in self.awaited if order < overdue]:
            self._give_up(self.awaited.pop(order))
        while self.unjudged and self.unjudged[0].order not in self.awaited:
            self.references.judge(self.unjudged.popleft())

    def ready(self) -> Iterator[Picture]:
        while self.shown and (picture := self.shown[0]).intact is not None:
            if any(other.precedes(picture) for other in self.awaited.values()):
                return
            del self.shown[0]
            overtaken = [] if picture.intact else [at for at, other in enumerate(self.shown) if picture.follows(other)]
            if overtaken:  # damage has upset the decoder's order
                self.shown.insert(overtaken[-1] + 1, picture)
                continue
            dts = self.decoding_times.popleft() if self.decoding_times else None
            picture.pts = dts if self.by_dts else picture.pts
            picture.near_gap = self.last_gap >= picture.order
            if not picture.hidden:
                yield picture

    def _decode(self, packet: av.Packet | None) -> None:
        try:
            frames = self.stream.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError) and self.stream.codec_context.name != "libdav1d":  # its word for bad data
                raise
            if culprit := next((at for at in self.unjudged if at.order >= self.sent - 1 - self.error_delay), None):
                culprit.broken, self.first_error = True, min(self.first_error, culprit.order)
            return
        for frame in frames:
            picture = self.awaited.pop(-1 if frame.pts is None else frame.pts, None)
            if picture is None:  # a second frame from one packet
                picture = Picture(self.sent - 1, None, keyframe=False, after_gap=False, broken=False)
                self.unjudged.append(picture)
            picture.frame, picture.rank = frame, self.received
            picture.broken |= frame.is_corrupt
            self.received += 1
            self.first_shown = self.first_shown or picture
            self.one_picture &= not frame.interlaced_frame
            self.shown.append(picture)

    def _give_up(self, picture: Picture) -> None:
        opening = picture.order < self.first_error and (self.first_shown is None or picture.precedes(self.first_shown))
        if not picture.broken and (opening or not self.one_picture):
            picture.hidden = True  # a second field, or a picture that only others build on, as in a first refresh
            with suppress(ValueError):
                self.decoding_times.remove(picture.dts)
            return
        picture.broken = True
        later = (place for place, other in enumerate(self.shown) if picture.precedes(other))
        self.shown.insert(next(later, len(self.shown)), picture)


class _References:
    """Follows, in decoding order, whether the pictures that the next one may build on are intact."""

    def __init__(self) -> None:
        self.keyframe: Picture | None = None  # the latest, until a picture follows it on screen
        self.keyframes = 0
        self.keyframes_needed = 0  # until pictures can be trusted again
        self.earlier_intact = False  # the pictures before the latest keyframe

    def judge(self, picture: Picture) -> None:
        if picture.after_gap:
            self.keyframes_needed = 2
        if picture.keyframe:
            self.earlier_intact = self.keyframes > 0 and not self.keyframes_needed
            self.keyframe, self.keyframes = picture, self.keyframes + 1
            # With intra refresh, a "keyframe" only starts a sweep that is complete at the next one.
            whole = picture.frame is not None and picture.frame.pict_type == av.video.frame.PictureType.I
            self.keyframes_needed = 0 if whole else max(0, self.keyframes_needed - 1)
        elif not self._leads(picture):
            self.keyframe = None
        elif not self.earlier_intact:
            # In an open group it builds on the group before, and no later picture builds on it.
            opening = self.keyframes == 1
            picture.hidden |= opening and picture.broken
            picture.intact = opening and not picture.broken and not self.keyframes_needed
            return
        if picture.broken:
            self.keyframes_needed = 2
        picture.intact = not self.keyframes_needed

    def _leads(self, picture: Picture) -> bool:
        """Whether it is shown before the keyframe that it is decoded after."""
        if self.keyframe is None:
            return False
        if picture.frame is None and picture.pts is None:
            return self.keyframes == 1  # the likely cause, in a raw stream that was cut out of a longer one
        return picture.precedes(self.keyframe)
