"""Opening a local file with PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from av.stream import Disposition

from torchtubes.errors import InputError
from torchtubes.io.video.paths import is_image

# Formats that hold their own pictures. Left alone, FFmpeg follows playlists to other files and draws text as video.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,dv,dhav,nut,rm,gif,ivf,obu,h264,hevc,m4v,"
    "mjpeg,jpeg_pipe,yuv4mpegpipe"
)
_LOCAL_ONLY = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}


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
