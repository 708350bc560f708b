"""Telling a JPEG that lacks only its end marker, as some cameras write it, from one that was cut short."""

import hashlib
import re
from io import BytesIO

from PIL.JpegImagePlugin import JpegImageFile

_END, _PROGRESSIVE_HEADER, _SCAN = b"\xff\xd9", b"\xff\xc2", b"\xff\xda"
_NOISE = bytes(range(254, 0, -7))  # unlike the zeros that the decoder makes up
_FILLER = _NOISE + b"".join(bytes([0xFF, restart]) + _NOISE for restart in range(0xD0, 0xD8))


def with_end_marker(data: bytes) -> bytes | None:
    """The mended file, or None if any of its picture is missing.

    The decoder makes up whatever is missing before the marker. So a picture is whole if filler there changes nothing.
    """
    data = data.removesuffix(_END[:1])
    with JpegImageFile(BytesIO(data + _END)) as image:
        if image.info.get("progressive") and _finished_coefficients(data) < 64 * len(image.getbands()):
            return None
    return data + _END if _digest(data + _END) == _digest(data + _FILLER + _END) else None


def _digest(data: bytes) -> bytes:
    with JpegImageFile(BytesIO(data)) as image:
        return hashlib.sha256(image.tobytes()).digest()


def _finished_coefficients(data: bytes) -> int:
    """How many, over all components, a progressive file's scans bring to their last bit (ITU-T T.81, B.2.3)."""
    count = 0
    for scan in re.compile(_SCAN + b"..(.)", re.DOTALL).finditer(data, data.rfind(_PROGRESSIVE_HEADER)):
        components = ord(scan[1])
        first, last, bits = data[scan.end() + 2 * components :][:3]
        count += components * (last - first + 1) * (bits & 0x0F == 0)
    return count
