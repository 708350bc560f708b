"""From a stream of frames to windows: shots, the frames worth looking at, and overlapping windows of those."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from torchtubes.motion.change import find_cuts, largest_shift
from torchtubes.runtime.hot import pad_for_compiler
from torchtubes.runtime.stages import stage
from torchtubes.streaming.feed import Frame
from torchtubes.streaming.window import Window, Windowing

_NOTICEABLE_PIXELS = 1.0
_FAST_PIXELS = 4.0  # a shift that is worth a look however soon it comes
_MIN_STEP_SECONDS = 1 / 32
_MIN_TICK_SECONDS = 1e-4  # timestamps may repeat or run backwards


class Step(NamedTuple):
    frame: Frame
    starts_shot: bool
    shift: float  # pixels that anything has moved since the frame before


class Placed(NamedTuple):
    video: int
    rows: list[int]  # each frame's place among all that were read from the video
    window: Window
    memory: dict[str, Any]  # one for all the windows of a shot


def compare_frames(frames: Iterable[Frame], chunk: int) -> Iterator[Step]:
    """Compares each frame with the one before, ``chunk`` pairs at a time."""
    waiting: list[Frame] = []  # its first frame has been yielded already
    for frame in frames:
        if not waiting or frame.video != waiting[0].video or frame.after_loss:
            yield from _compare(waiting, chunk)
            yield Step(frame, True, 0.0)
            waiting = []
        waiting.append(frame)
        if len(waiting) > chunk:
            yield from _compare(waiting, chunk)
            waiting = waiting[-1:]
    yield from _compare(waiting, chunk)


def _compare(waiting: list[Frame], chunk: int) -> Iterator[Step]:
    if len(waiting) < 2:
        return
    pixels = pad_for_compiler(torch.stack([frame.pixels for frame in waiting]), chunk + 1)
    finest = pad_for_compiler(torch.stack([frame.finest for frame in waiting]), chunk + 1)
    with stage("cuts"):
        cuts, shifts = torch.stack([find_cuts(pixels), largest_shift(finest)]).tolist()
    for frame, cut, shift in zip(waiting[1:], cuts, shifts, strict=False):
        yield Step(frame, bool(cut), shift)


def skip_still_frames(steps: Iterable[Step], max_seconds: float) -> Iterator[Step]:
    """Drops frames until something has moved enough to measure. Each shot keeps its first and last frame."""
    skipped: Step | None = None
    shift = last_seconds = 0.0
    for step in steps:
        if step.starts_shot and skipped is not None:
            yield skipped
        shift, waited = shift + step.shift, abs(step.frame.seconds - last_seconds)
        noticeable = shift >= _NOTICEABLE_PIXELS and waited >= _MIN_STEP_SECONDS
        if step.starts_shot or noticeable or shift >= _FAST_PIXELS or waited >= max_seconds:
            yield step if skipped is None else step._replace(frame=step.frame.alone())
            skipped, shift, last_seconds = None, 0.0, step.frame.seconds
        else:
            skipped = step
    if skipped is not None:
        yield skipped


def windows(steps: Iterable[Step], windowing: Windowing) -> Iterator[Placed]:
    """Cuts each shot into windows. Its last may be up to a quarter longer, so that it is never a stub."""
    length, overlap = windowing.frames, windowing.overlap
    held: list[Frame] = []
    memory: dict[str, Any] = {}
    shared = 0
    for step in steps:
        if step.starts_shot:
            yield from _place(held, shared, memory, windowing)
            shared, memory, held = 0, {}, []
        held.append(step.frame)
        if len(held) > length + length // 4:
            yield from _place(held[:length], shared, memory, windowing)
            shared, held = overlap, held[length - overlap :]
    yield from _place(held, shared, memory, windowing)


def _place(frames: list[Frame], shared: int, memory: dict[str, Any], windowing: Windowing) -> Iterator[Placed]:
    if len(frames) < 2:
        return
    pixels = torch.stack([frame.pixels for frame in frames])
    seconds = torch.tensor(_clock(frames, windowing.max_skip_seconds), dtype=torch.float32, device="cpu")
    seconds = seconds.to(pixels.device, non_blocking=True)
    fine = [frame.fine for frame in frames if frame.fine is not None] or None
    window = Window(pixels, seconds, [frame.number for frame in frames], shared, fine)
    yield Placed(frames[0].video, [frame.row for frame in frames], window, memory)


def _clock(frames: list[Frame], max_skip_seconds: float) -> list[float]:
    """Seconds from the first frame. A left-out idle stretch counts as one skip, or it would dwarf the rest."""
    seconds = [0.0]
    for before, frame in pairwise(frames):
        tick = frame.seconds - before.seconds
        longest = max_skip_seconds + tick / (frame.row - before.row)
        seconds.append(seconds[-1] + max(_MIN_TICK_SECONDS, min(tick, longest)))
    return seconds
