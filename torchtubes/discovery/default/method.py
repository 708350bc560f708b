"""Learn the marked object's kind, then follow every object of that kind as they come and go."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from torchtubes.discovery.default.detector import SCALES, Detector
from torchtubes.discovery.default.examples import Example, draw_example
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.outline import enclose_foreground
from torchtubes.discovery.default.roster import Roster
from torchtubes.discovery.default.scene import View, views
from torchtubes.discovery.default.tracking import step
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.ledger import Ledger, Trail
from torchtubes.discovery.patches import extent_of, sizes_of
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.ops.boxes import iom

_MIN_OBJECT_SIDE, _OBJECT_SIDE = 24, 44  # pixels at the working size
_MIN_PIXELS, _MAX_PIXELS = 320 * 240, 1280 * 720
_STUDIED_BLOCKS = 4
_RECENT_EXAMPLES = 16
_RETRAIN_BLOCKS = 8


class DefaultMethod:
    def __init__(self, box: Tensor, settings: DiscoverySettings, ledger: Ledger, generator: torch.Generator) -> None:
        self.box, self.settings, self.ledger, self.generator = box, settings, ledger, generator
        self.min_score = 0.85 * min(settings.threshold, 1)
        self.examples: list[Example] = []
        self.start: tuple[Detector, Tracks, list[Trail]] | None = None

    def follow(self, blocks: Iterator[Tensor]) -> None:
        """Follows the objects of the marked frame, which is the first of ``blocks``, and those that arrive later."""
        marked = next(blocks)
        size = _working_size(marked, self.box)
        scale = (extent_of(marked) / self.box.new_tensor(size[::-1])).repeat(2)
        scene = views(chain([marked], blocks), size, self.generator)
        (first,) = next(scene)
        studied = deque(islice(scene, _STUDIED_BLOCKS))
        if self.start is None:
            self.start = self._discover(first, list(chain(*studied)), scale)

        detector, tracks, trails = self.start
        roster = Roster(tracks, trails, detector.layout, self.ledger, scale, self.settings)
        recent: deque[Example] = deque(maxlen=_RECENT_EXAMPLES)
        replayed = (studied.popleft() for _ in range(len(studied)))
        for number, block in enumerate(chain(replayed, scene), 1):
            roster.advance(block, detector)
            if self.settings.prune:
                roster.prune()
            view, image = block[-1], block[-1].image()
            if roster.has_room():  # the smallest scale would be a third of the work of each scan
                roster.admit(view, *detector.scan(image, SCALES[1:], self.settings.threshold))

            if number > _STUDIED_BLOCKS and roster.follows_marked():
                if _is_clear(roster.tracks):
                    recent.append(draw_example(image, roster.tracks.boxes[0], detector.layout, self.generator))
                if number % _RETRAIN_BLOCKS == 0:
                    detector = Detector([*self.examples, *recent], detector.layout, detector.size)

    def _discover(self, first: View, later: list[View], scale: Tensor) -> tuple[Detector, Tracks, list[Trail]]:
        image, box = first.image(), self.box / scale
        detector = self._study(image, box, later)
        boxes, scores = detector.scan(image, SCALES, self.settings.threshold)
        others = iom(boxes, box) < 0.4
        boxes = torch.cat([box[None], boxes[others]])[: self.settings.max_objects]
        scores = torch.cat([box.new_ones(1), scores[others]])[: len(boxes)]
        outlines = enclose_foreground(first, boxes, detector.layout) * scale
        trails = self.ledger.open(torch.cat([self.box[None], outlines[1:]]), scores)
        return detector, Tracks.start(image, boxes, scores, detector.layout), trails

    def _study(self, image: Tensor, box: Tensor, later: list[View]) -> Detector:
        """Follows the marked object alone for a moment, so that the detector knows several poses and backdrops."""
        width, height = sizes_of(box).tolist()
        layout = Layout.for_size(width, height)
        self.examples = [draw_example(image, box, layout, self.generator, repeats=4)]
        detector = Detector(self.examples, layout, (width, height))
        tracks = Tracks.start(image, box[None], box.new_ones(1), layout)
        for number, view in enumerate(later, 1):
            image = view.image()
            tracks = step(tracks, image, view.camera, detector)
            if number % 3 == 0 and _is_clear(tracks):
                self.examples.append(draw_example(image, tracks.boxes[0], layout, self.generator))
        return Detector(self.examples, layout, (width, height))


def _is_clear(tracks: Tracks) -> bool:
    """Whether the first track's object is in plain view, and so fit to learn from."""
    alone = (iom(tracks.boxes[1:], tracks.boxes[0]) < 0.2).all()
    return bool(alone & (tracks.hidden[0] == 0) & (tracks.confidence[0] > 0.8) & (tracks.likeness[0] > 0.3))


def _working_size(frames: Tensor, box: Tensor) -> tuple[int, int]:
    """The cost of a frame depends on how many objects of the marked size fit in it, and not on its resolution."""
    height, width = frames.shape[2:]
    side = math.sqrt(float(sizes_of(box).prod()))
    smallest, largest = (math.sqrt(pixels / (height * width)) for pixels in (_MIN_PIXELS, _MAX_PIXELS))
    scale = min(1.0, max(min(_OBJECT_SIDE / side, largest), _MIN_OBJECT_SIDE / side, smallest))
    return max(16, 2 * round(height * scale / 2)), max(16, 2 * round(width * scale / 2))
