"""From a marked box to tubes: one of the two methods, run outwards from the marked frame."""

from collections.abc import Callable
from dataclasses import replace

import torch

from torchtubes.discovery.default.method import DefaultMethod
from torchtubes.discovery.ledger import Ledger
from torchtubes.discovery.marks import Box
from torchtubes.discovery.paper.method import PaperMethod
from torchtubes.discovery.reading import Reader
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.io.video import Video
from torchtubes.tubes import Tubes


def discover_tubes(
    video: Video,
    box: Box,
    frame: int,
    settings: DiscoverySettings,
    device: torch.device,
    progress: Callable[[int], None],
) -> Tubes:
    reader, ledger = Reader(video, frame, device, progress), Ledger(frame)
    passes = [(1, reader.forwards), (-1, reader.backwards)][: 2 if frame else 1]
    # The first pass also studies the marked object, so it takes the longer side.
    if (video.expected_frames or 0) / 2 < frame < (video.expected_frames or 0):
        passes.reverse()

    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        generator = torch.Generator().manual_seed(settings.seed)  # on the CPU, so that every device draws alike
        kind = PaperMethod if settings.preset == "paper" else DefaultMethod
        method = kind(torch.tensor(box, dtype=torch.float32, device=device), settings, ledger, generator)
        for direction, blocks in passes:
            ledger.rewind(direction)
            method.follow(blocks())
        tubes = ledger.tubes(video.info, method.min_score, device)
    times = [reader.timestamps[index] for index in reader.span] if reader.timestamps else None
    return replace(
        tubes,
        sparse=replace(tubes.sparse, columns=tubes.sparse.columns - reader.span.start),
        frames=tubes.frames[reader.span.start : reader.span.stop],
        timestamps=None if times is None else tubes.scores.new_tensor(times, dtype=torch.float64),
    )
