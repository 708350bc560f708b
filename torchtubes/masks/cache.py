"""Masks kept on disk, so that none is worked out twice."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from torchtubes.annotations.painting import Rectangle
from torchtubes.atomic import atomic_path
from torchtubes.masks.mask import Mask

Known = dict[tuple[int, Rectangle], Mask]  # by frame and box, so that a corrected box gets a new mask


@contextmanager
def cached(path: Path) -> Iterator[Known]:
    """The masks in a file. Those that the block adds are saved."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(".lock")):  # so that ranks do not all do the same work
        known: Known = {}
        with suppress(FileNotFoundError, ValueError, TypeError):  # a damaged file is written anew
            for frame, left, top, right, bottom, packed in json.loads(path.read_bytes()):
                window = left, top, right, bottom
                known[frame, window] = Mask(window, b64decode(packed))
        count = len(known)
        yield known
        if len(known) > count:
            rows = [[frame, *window, b64encode(mask.packed).decode()] for (frame, window), mask in known.items()]
            with atomic_path(path) as temporary:
                temporary.write_text(json.dumps(rows), encoding="ascii")
