"""Leaving out the middle of each long stretch in which the picture stays the same."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from operator import attrgetter

import torch

from torchtubes.motion.stillness import Reference, differs, reference_view
from torchtubes.runtime.hot import map_chunks
from torchtubes.runtime.stages import stage
from torchtubes.streaming.feed import Frame

_BLOCK = 32  # frames that are compared with one reference
_MARGIN = 64  # frames that stay on both sides of a change, as they show the scene without the object
_MAX_GAP = 256  # frames. It bounds the span of a window, and so the memory that its tubes take
_MAX_WAITING = 256  # frames


def shorten_idle_stretches(frames: Iterable[Frame], min_contrast: float, chunk: int) -> Iterator[Frame]:
    """Keeps the frames near a change, a loss or a video's ends, and a few of the others.

    Of a video that is idle throughout, it keeps none.
    """
    for _, video in groupby(frames, attrgetter("video")):
        kept: list[Frame] = []  # they wait here only until the first change
        ahead: deque[Frame] = deque()  # the margin of a change that may yet come
        idle, needed = 0, False
        for frame, changed in _mark_changes(video, min_contrast, chunk):
            idle = 0 if changed or frame.after_loss else idle + 1
            ahead.append(frame)
            if idle <= _MARGIN:
                kept += ahead
                ahead.clear()
            elif len(ahead) > _MARGIN:
                oldest = ahead.popleft()
                if idle % _MAX_GAP == 0:
                    kept.append(oldest.alone())
            if needed := needed or idle == 0 or len(kept) > _MAX_WAITING:
                yield from kept
                kept.clear()
        if needed or idle <= 2 * _MARGIN:
            yield from (*kept, *ahead)


def _mark_changes(frames: Iterator[Frame], min_contrast: float, chunk: int) -> Iterator[tuple[Frame, bool]]:
    """The reference is renewed only after a change, so the slowest motion shows in the end."""
    reference = None
    while batch := list(islice(frames, _BLOCK * max(1, chunk // _BLOCK))):
        with stage("idle"):
            changes = []
            for block in torch.stack([frame.pixels for frame in batch]).split(_BLOCK):
                reference = reference or reference_view(block[:1], min_contrast)
                changes.append(map_chunks(partial(differs, reference=reference), min(chunk, _BLOCK), block))
                renewed, stirred = reference_view(block[-1:], min_contrast), changes[-1].any()
                reference = Reference(*(new.where(stirred, old) for new, old in zip(renewed, reference, strict=True)))
            changed = torch.cat(changes).tolist()
        yield from zip(batch, changed, strict=True)
