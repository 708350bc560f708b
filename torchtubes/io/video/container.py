"""Opening a local file with PyAV, and decoding it so that damage is an error and never a shorter video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer
from av.stream import Disposition

from torchtubes.errors import InputError
from torchtubes.io.video.paths import is_image

# Formats that hold their own pictures. Left alone, FFmpeg follows playlists to other files and draws text as video.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,dhav,nut,rm,gif,ivf,obu,h264,hevc,m4v,"
    "mjpeg,jpeg_pipe,yuv4mpegpipe"
)
_LOCAL_ONLY = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
_TRANSPORT_PACKETS = (188, 192, 204)  # bytes
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


@contextmanager
def open_stream(path: Path) -> Iterator[av.VideoStream]:
    """Yields the file's main video stream, which is never its cover art."""
    if is_image(path):
        raise InputError(f"{path} is an image, not a video. For a series of frames, give their folder.")
    try:
        container = av.open(f"file:{path}", container_options=_LOCAL_ONLY, metadata_errors="ignore")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except av.FFmpegError as error:
        raise InputError(f"{path} is not a video, or its header is damaged or was never written.") from error
    with container:
        streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
        if not streams:
            raise InputError(f"{path} has no video stream{', only audio' if container.streams.audio else ''}.")
        best = container.streams.best("video")
        stream = next((stream for stream in streams if stream is best), streams[0])
        if stream.codec_context is None:
            raise InputError(f"{path} uses a video codec that FFmpeg cannot decode. Convert it to H.264.")
        try:
            yield stream
        except av.FFmpegError as error:
            raise damaged(path, error.strerror or "FFmpeg cannot read it") from error


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Copy it again, or re-encode it to keep what can be read.")


def packets(stream: av.VideoStream) -> Iterator[av.Packet]:
    """The packets from the next keyframe on. Those before it, in a recording cut anywhere, show nothing."""
    started = False
    for packet in cast(InputContainer, stream.container).demux(stream):
        started = started or packet.is_keyframe
        if started and packet.size:
            yield packet


def check_complete(path: Path, stream: av.VideoStream) -> None:
    """Refuses a file that is shorter than its own header or index says."""
    size, promised = path.stat().st_size, _promised_bytes(path, stream)
    if promised > size:
        raise InputError(f"{path} is truncated: it has {size:,} of at least {promised:,} bytes. Copy it again.")


def _promised_bytes(path: Path, stream: av.VideoStream) -> int:
    kind = stream.container.format.name.split(",")[0]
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
