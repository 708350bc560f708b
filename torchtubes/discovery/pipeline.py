"""From a marked box to tubes: one of the two methods, run outwards from the marked frame."""

from collections.abc import Callable

import torch

from torchtubes.discovery.default.method import DefaultMethod
from torchtubes.discovery.findings import AT_CUT
from torchtubes.discovery.paper.method import PaperMethod
from torchtubes.discovery.shots import Backwards, Shot, shots
from torchtubes.io.video import Video
from torchtubes.streaming.feed import Reading
from torchtubes.tubes import Tubes


def discover_tubes(
    video: Video,
    earlier: list[int],
    method: DefaultMethod | PaperMethod,
    device: torch.device,
    progress: Callable[[int], None],
) -> Tubes:
    """``earlier`` holds the frames to process up to the marked one, which is its last."""
    mark = first = last = earlier[-1]
    forwards = Reading(video, size=method.size)
    passes = [(1, forwards)]
    if len(earlier) > 1:
        passes.append((-1, Reading(Backwards(video, earlier), size=method.size)))
    # The first pass also studies the marked object, so it takes the longer side.
    if 2 * len(earlier) > (video.expected_frames or 0) > 0:
        passes.reverse()

    def noted(shot: Shot) -> Shot:
        nonlocal first, last
        for block in shot:
            first, last = min(first, *block.numbers), max(last, *block.numbers)
            yield block

    progress(1)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        for direction, reading in passes:
            for number, shot in enumerate(shots(reading, mark, device, progress)):
                if number == 0:
                    method.follow(noted(shot), direction)
                    continue
                method.findings.endings[0].setdefault(direction, AT_CUT[direction])
                if isinstance(method, DefaultMethod) and method.seeks_others:
                    method.search(noted(shot))
        if isinstance(method, DefaultMethod) and method.seeks_others:
            method.link_marked_shot()
        return method.findings.to_tubes(forwards, range(first, last + 1))
