"""Leaving out the middle of each long stretch in which the picture stays the same."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import attrgetter

import torch

from torchtubes.motion.stillness import SPECK_SHARE, ChangeTest
from torchtubes.runtime.stages import stage
from torchtubes.streaming.feed import Frame

_BLOCK = 32  # frames that are compared with one reference
_OPENING = 9 * _BLOCK  # frames. At 30 a second, a clock ticks often enough in them to be recognised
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
    opening = list(islice(frames, _OPENING))
    min_contrast *= 1 if opening[0].fine is None else SPECK_SHARE
    with stage("idle"):
        test = ChangeTest(opening[0].finest, min_contrast, min(chunk, _BLOCK))
    marked = list(_in_blocks(iter(opening), test))
    if len(opening) == _OPENING and any(changed for _, changed in marked):
        # Now that it knows the clock and the flicker, it may find that nothing else happened.
        with stage("idle"):
            test.rewind(opening[0].finest)
        marked = list(_in_blocks(iter(opening), test))
    yield from marked
    del opening, marked
    yield from _in_blocks(frames, test)


def _in_blocks(frames: Iterator[Frame], test: ChangeTest) -> Iterator[tuple[Frame, bool]]:
    while block := list(islice(frames, _BLOCK)):
        with stage("idle"):
            changed = test(torch.stack([frame.finest for frame in block]), [frame.seconds for frame in block])
        yield from zip(block, changed, strict=True)
