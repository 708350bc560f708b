"""Reading a video in stretches for the detector to search."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchtubes.appearance.dino import patch_size
from torchtubes.learning.inference.searching import SearchedFrame, Sightings, search_stretch
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Frame, Reading, feed
from torchtubes.streaming.stream import Step, compare_frames, skip_still_frames

_COMPARED_AT_ONCE = 4
_MAX_SKIP_SECONDS = 1.0  # while next to nothing moves
_STRETCH = 32  # frames with one stride
LONGEST_STEP_SECONDS = 0.3


def scan(
    reading: Reading,
    network: DetectorNetwork,
    patches: int,
    progress: Callable[[int], None],
    *,
    given: Callable[[int], Tensor] = lambda _: torch.zeros(0, 4),
    longest_step_seconds: float = LONGEST_STEP_SECONDS,
    checkpoint: Path | None = None,
    settings: dict[str, Any] | None = None,
) -> list[list[SearchedFrame]]:
    """Each shot's searched frames in order of time. Its first and last frames are among them.

    Args:
        given: from a frame's number to other boxes (Tensor[M, 4]) whose embeddings are wanted.
        longest_step_seconds: between two searched frames while anything moves. With 0, no frame at all is left out.
        checkpoint: a file that keeps the finished stretches, so that the same call can resume.
        settings: what else the checkpoint is tied to. They must tell the detector and the ``given`` boxes from others.
    """
    info, device = reading.video.info, network.backbone.mean.device
    reading.size = patch_size(info.height, info.width, patches)
    frames = chain.from_iterable(feed([reading], device))

    shots: list[list[SearchedFrame]] = []
    steps = skip_still_frames(compare_frames(frames, _COMPARED_AT_ONCE), longest_step_seconds and _MAX_SKIP_SECONDS)
    settings = (settings or {}) | {"patches": patches, "longest_step_seconds": longest_step_seconds}
    saved = None
    if checkpoint and info.fingerprint:
        saved = Checkpoint(checkpoint, reading.video, settings, device, [SearchedFrame, Sightings])

    done = 0
    for stretch, starts_shot in _stretches(steps):
        if starts_shot:
            shots.append([])
        work = partial(search_stretch, stretch, starts_shot, network, info, given, longest_step_seconds)
        shots[-1] += saved.step([starts_shot, *(frame.number for frame in stretch)], work) if saved else work()
        progress(stretch[-1].row + 1 - done)
        done = stretch[-1].row + 1
    return shots


def _stretches(steps: Iterable[Step]) -> Iterator[tuple[list[Frame], bool]]:
    """Within a shot, each begins with the last frame of the one before. Also says whether it starts its shot."""
    held: list[Frame] = []
    first = True
    for step in steps:
        if held and (step.starts_shot or len(held) > _STRETCH):
            yield held, first
            held, first = ([], True) if step.starts_shot else (held[-1:], False)
        held.append(step.frame)
    if held:
        yield held, first
