"""What exported images are called. Other tools keep little else of an image, so its name says which video it shows."""

import hashlib
import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.export.format import digest

MAX_NAME_LENGTH = 50  # characters of up to 4 bytes, within the usual limit of 255 bytes with room for a suffix
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:-|__)")  # Label Studio adds one on upload, and may add another on export
ROBOFLOW_SUFFIX = re.compile(r"(?:_(?:jpe?g|png)\.rf\.[0-9a-z]+)+$", re.I)

_TAG_LENGTH = 12
_STEM = re.compile(rf"(?P<name>.*?)(?:_v(?P<tag>[0-9a-f]{{{_TAG_LENGTH}}}))?_(?P<frame>[0-9]{{6,9}})", re.S)


class FrameName(NamedTuple):
    name: str  # with whatever a tool put before it
    tag: str | None  # version 0.1 wrote none
    frame: int


def video_tag(content: str) -> str:
    """The start of a video's fingerprint, or of a hash of what stands in for one."""
    is_fingerprint = re.fullmatch(r"[0-9a-f]{32}", content)
    return (content if is_fingerprint else hashlib.sha256(os.fsencode(content)).hexdigest())[:_TAG_LENGTH]


def video_stem(video: LabelledVideo) -> str:
    return f"{_safe(video.name)}_v{video_tag(video.content)}"


def frame_stem(video: LabelledVideo, frame: int) -> str:
    return f"{video_stem(video)}_{frame:06d}"


def parse_stem(stem: str) -> FrameName | None:
    found = _STEM.fullmatch(ROBOFLOW_SUFFIX.sub("", unquote(stem)))
    return FrameName(found["name"], found["tag"], int(found["frame"])) if found else None


def file_name(name: str) -> str:
    """``name`` if it is safe as a file name anywhere; else its safe part, and a hash that keeps it distinct."""
    return name if (safe := _safe(name)) == name else f"{safe}-{digest(name)[:8]}"


def _safe(name: str) -> str:
    return re.sub(r"[^\w -]", "_", name)[-MAX_NAME_LENGTH:].strip()
