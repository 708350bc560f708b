"""Learn the marked object's kind, then follow every object of that kind as they come and go."""

import math
from collections.abc import Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from torchtubes.discovery.default.detector import SCALES, Detector
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.outline import enclose_foreground
from torchtubes.discovery.default.roster import Roster
from torchtubes.discovery.default.scene import View, views
from torchtubes.discovery.default.tracks import Tracks, step
from torchtubes.discovery.ledger import Ledger, Trail
from torchtubes.discovery.patches import extent_of, sizes_of
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.ops.boxes import iom

_OBJECT_SIDE = 44  # pixels at the working size
_MIN_PIXELS = 320 * 240
_STUDIED_BLOCKS = 4


class DefaultMethod:
    def __init__(self, box: Tensor, settings: DiscoverySettings, ledger: Ledger, generator: torch.Generator) -> None:
        self.box, self.settings, self.ledger, self.generator = box, settings, ledger, generator
        self.start: tuple[Detector, Tracks, list[Trail]] | None = None

    def follow(self, blocks: Iterator[Tensor]) -> None:
        """Follows the objects of the marked frame, which is the first of ``blocks``, and those that arrive later."""
        marked = next(blocks)
        size = _working_size(marked, self.box)
        scale = (extent_of(marked) / self.box.new_tensor(size[::-1])).repeat(2)
        scene = views(chain([marked], blocks), size, self.generator)
        (first,) = next(scene)
        studied = list(islice(scene, _STUDIED_BLOCKS))
        if self.start is None:
            self.start = self._discover(first.image(), studied, scale)

        detector, tracks, trails = self.start
        roster = Roster(tracks, trails, detector, self.ledger, scale, self.settings)
        for block in chain(studied, scene):
            roster.advance(block)
            if self.settings.prune:
                roster.prune()
            image = block[-1].image()
            # The smallest scale is a third of the work of a scan.
            roster.admit(image, *detector.scan(image, SCALES[1:], self.settings.threshold))

    def _discover(
        self, image: Tensor, studied: list[list[View]], scale: Tensor
    ) -> tuple[Detector, Tracks, list[Trail]]:
        box = self.box / scale
        detector = _study(image, box, [view for block in studied for view in block], self.generator)
        boxes, scores = detector.scan(image, SCALES, self.settings.threshold)
        others = iom(boxes, box) < 0.4
        boxes = torch.cat([box[None], boxes[others]])[: self.settings.max_objects]
        scores = torch.cat([box.new_ones(1), scores[others]])[: len(boxes)]
        trails = self.ledger.open(
            torch.cat([self.box[None], enclose_foreground(image, boxes, detector.layout)[1:] * scale]), scores
        )
        return detector, Tracks.start(image, boxes, scores, detector.layout), trails


def _study(image: Tensor, box: Tensor, later: list[View], generator: torch.Generator) -> Detector:
    """Follows the marked object alone for a moment, so that its detector knows more than one pose and backdrop."""
    layout = Layout.for_size(*sizes_of(box).tolist())
    examples = [(image, box)]
    detector = Detector(examples, layout, generator)
    tracks = Tracks.start(image, box[None], box.new_ones(1), layout)
    for number, view in enumerate(later, 1):
        image = view.image()
        tracks = step(tracks, image, view.camera, detector)
        if number % 3 == 0 and bool((tracks.hidden == 0) & (tracks.confidence > 0.8)):
            examples.append((image, tracks.boxes[0]))
    return Detector(examples, layout, generator) if len(examples) > 1 else detector


def _working_size(frames: Tensor, box: Tensor) -> tuple[int, int]:
    """The cost of a frame depends on how many objects of the marked size fit in it, and not on its resolution."""
    height, width = frames.shape[2:]
    side = math.sqrt(float(sizes_of(box).prod()))
    scale = min(1.0, max(_OBJECT_SIDE / side, math.sqrt(_MIN_PIXELS / (height * width))))
    return max(16, 2 * round(height * scale / 2)), max(16, 2 * round(width * scale / 2))
