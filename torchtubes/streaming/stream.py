"""From a stream of frames to windows: flow in full chunks, shots, and overlapping windows within each shot."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torchtubes.motion.cuts import is_cut
from torchtubes.runtime.hot import pad_for_compiler
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import Window

Flow = Callable[[Tensor], tuple[Tensor, Tensor]]


class Step(NamedTuple):
    """A frame, and the flow that joins it to the one before. The first frame of a shot has none."""

    video: int
    frame: Tensor
    flows: tuple[Tensor, Tensor] | None


class Placed(NamedTuple):
    video: int
    start: int  # counted in the video's processed frames
    shared: int  # frames that the previous window of the shot also holds
    window: Window


def flow_steps(feed: Iterable[tuple[int, Tensor]], flow: Flow, chunk: int) -> Iterator[Step]:
    """Runs ``flow`` on ``chunk`` pairs at a time. Videos of one size share chunks, so short clips fill the device."""
    waiting: list[tuple[int, Tensor]] = []  # its first frame has been yielded already
    for video, frames in feed:
        for frame in frames:
            if not waiting or frame.shape != waiting[0][1].shape:
                yield from _run_chunk(waiting, flow, chunk)
                yield Step(video, frame, None)
                waiting = []
            waiting.append((video, frame))
            if len(waiting) > chunk:
                yield from _run_chunk(waiting, flow, chunk)
                waiting = waiting[-1:]
    yield from _run_chunk(waiting, flow, chunk)


def _run_chunk(waiting: list[tuple[int, Tensor]], flow: Flow, chunk: int) -> Iterator[Step]:
    if len(waiting) < 2:
        return
    frames = pad_for_compiler(torch.stack([frame for _, frame in waiting]), chunk + 1)
    with stage("flow"):
        forward, backward = flow(frames)
    with stage("cuts"):
        cuts = is_cut(frames, forward, backward).tolist()
    for (before, _), (video, frame), cut, *flows in zip(waiting, waiting[1:], cuts, forward, backward, strict=False):
        yield Step(video, frame, None if cut or video != before else (flows[0], flows[1]))


def windows(steps: Iterable[Step], length: int, overlap: int) -> Iterator[Placed]:
    """Cuts each shot into windows of ``length`` frames. Its last may be up to a quarter longer, never a stub."""
    held: list[Step] = []
    start = shared = 0
    for step in steps:
        if step.flows is None and held:
            yield from _place(held, start, shared)
            start, shared, held = (start + len(held) if step.video == held[0].video else 0), 0, []
        held.append(step)
        if len(held) > length + length // 4:
            yield from _place(held[:length], start, shared)
            start, shared, held = start + length - overlap, overlap, held[length - overlap :]
    yield from _place(held, start, shared)


def _place(steps: list[Step], start: int, shared: int) -> Iterator[Placed]:
    if len(steps) > 1:
        forward, backward = (
            torch.stack(flows) for flows in zip(*(step.flows or () for step in steps[1:]), strict=True)
        )
        yield Placed(steps[0].video, start, shared, Window(torch.stack([s.frame for s in steps]), forward, backward))
