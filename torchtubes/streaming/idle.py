"""Leaving out the middle of each long stretch in which the picture stays the same."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from operator import attrgetter

import torch

from torchtubes.motion.stillness import differs, reference_view
from torchtubes.runtime.hot import map_chunks
from torchtubes.runtime.stages import stage
from torchtubes.streaming.feed import Frame

_BLOCK = 32  # frames that are compared with one reference
_MARGIN = 64  # frames that stay on both sides of a change, as they show the scene without the object
_MAX_GAP = 256  # frames. It bounds the span of a window, and so the memory that its tubes take


def shorten_idle_stretches(frames: Iterable[Frame], min_contrast: float, chunk: int) -> Iterator[Frame]:
    """Keeps the frames near a change, a loss or a video's ends, and a few of the others."""
    for _, video in groupby(frames, attrgetter("video")):
        ahead: deque[Frame] = deque()  # the margin of a change that may yet come
        idle = 0
        for frame, changed in _mark_changes(video, min_contrast, chunk):
            idle = 0 if changed or frame.after_loss else idle + 1
            ahead.append(frame)
            if idle <= _MARGIN:
                yield from ahead
                ahead.clear()
            elif len(ahead) > _MARGIN:
                oldest = ahead.popleft()
                if idle % _MAX_GAP == 0:
                    yield oldest
        yield from ahead


def _mark_changes(frames: Iterator[Frame], min_contrast: float, chunk: int) -> Iterator[tuple[Frame, bool]]:
    """The reference is renewed only after a change, so the slowest motion shows in the end."""
    reference = None
    while block := list(islice(frames, _BLOCK)):
        with stage("idle"):
            pixels = torch.stack([frame.pixels for frame in block])
            if reference is None:
                reference = reference_view(block[0].pixels[None], min_contrast)
            changes = map_chunks(partial(differs, reference=reference), min(chunk, _BLOCK), pixels).tolist()
            if any(changes):
                reference = reference_view(block[-1].pixels[None], min_contrast)
        yield from zip(block, changes, strict=True)
