"""Reading a video in stretches for the detector to search."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchtubes.appearance.dino import patch_size
from torchtubes.io.video import Video
from torchtubes.io.video.parts import Cutter
from torchtubes.learning.inference.scale import choose_patches
from torchtubes.learning.inference.searching import SearchedFrame, Searcher, Sightings
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Frame, Reading, feed
from torchtubes.streaming.parts import FinishedPart, PartWork, Progress
from torchtubes.streaming.stream import Step, compare_frames, skip_still_frames

_COMPARED_AT_ONCE = 4
_MAX_SKIP_SECONDS = 1.0  # while next to nothing moves
_STRETCH = 32  # frames with one stride
PART_FRAMES = 512
LONGEST_STEP_SECONDS = 0.3


def patches_for_video(video: Video, network: DetectorNetwork, patches: int, checkpoint: Checkpoint | None) -> int:
    """As ``choose_patches``, but only once for all the workers that share a long video."""
    if checkpoint is None or Cutter(video, PART_FRAMES, 1).expected_parts == 1:
        return choose_patches(video, network, patches)
    if (chosen := checkpoint.load(key := [video.info.fingerprint, patches])) is None:
        checkpoint.save(key, chosen := choose_patches(video, network, patches))
    return chosen


def scan(
    reading: Reading,
    network: DetectorNetwork,
    patches: int,
    progress: Progress,
    *,
    given: Callable[[int], Tensor] = lambda _: torch.zeros(0, 4),
    longest_step_seconds: float = LONGEST_STEP_SECONDS,
    checkpoint: Checkpoint | None = None,
) -> list[list[SearchedFrame]]:
    """Each shot's searched frames in order of time. Its first and last frames are among them.

    Args:
        given: from a frame's number to other boxes (Tensor[M, 4]) whose embeddings are wanted.
        longest_step_seconds: between two searched frames while anything moves. With 0, no frame at all is left out.
        checkpoint: its settings must tell the detector and the ``given`` boxes from others.
    """
    info, device = reading.video.info, network.backbone.mean.device
    reading.size = patch_size(info.height, info.width, patches)

    def search(part: Reading, memory: dict[str, Any], progress: Progress) -> FinishedPart:
        frames = chain.from_iterable(feed([part], device))
        steps = skip_still_frames(compare_frames(frames, _COMPARED_AT_ONCE), longest_step_seconds and _MAX_SKIP_SECONDS)
        found: list[list[SearchedFrame]] = []
        searcher, done = Searcher(network, info, given, longest_step_seconds), 0
        for stretch, starts_shot in _stretches(steps):
            if starts_shot:
                found.append([])
            found[-1] += searcher(stretch, starts_shot)
            progress(stretch[-1].row + 1 - done)
            done = stretch[-1].row + 1
        # Small tensors that were made among the frames would keep the frames' memory from being used again.
        return FinishedPart.of(part, tree_map_only(Tensor, torch.clone, found), memory)

    key = patches, longest_step_seconds
    work = PartWork(do=search, length=PART_FRAMES, overlap=1, named_tuples=[SearchedFrame, Sightings], key=key)
    shots: list[list[SearchedFrame]] = []
    for start, found in work.run(reading, progress, checkpoint):
        found = [[frame._replace(row=start + frame.row) for frame in shot] for shot in found]
        if shots and found and (shots[-1][-1].row == start or not reading.follows_loss(start)):
            shots[-1] += [frame for frame in found.pop(0) if frame.row > shots[-1][-1].row]
        shots += found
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
