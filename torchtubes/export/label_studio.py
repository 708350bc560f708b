"""Label Studio's COCO and YOLO exports show a task that nobody submitted just as one submitted with no box."""

import re

from torchtubes.export.bundle import Bundle, LabelledImage
from torchtubes.export.names import UPLOAD_PREFIX

_SIGNATURE = re.compile(rb'"contributor":\s*"Label Studio"')


def is_from_label_studio(bundle: Bundle, images: list[LabelledImage]) -> bool:
    """By the signature in its JSON file or, as YOLO labels may come without that, by a new prefix on every name."""
    prefixes = {found[0] for image in images if (found := UPLOAD_PREFIX.match(image.stem))}
    signed = (_SIGNATURE.search(bundle.read(path)) for path in bundle.matching("*.json"))
    return len(prefixes) == len({image.stem for image in images}) or any(signed)
