"""Follow the marked object, learn its kind, detect that kind in every third frame, and link the detections."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import torch
from torch import Tensor
from torchvision.ops import nms

from torchtubes.appearance.dino import DinoTokens
from torchtubes.discovery.default.detector import SAME_OBJECT, Detector
from torchtubes.discovery.default.examples import Example, draw_example
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.follower import Follower
from torchtubes.discovery.default.kind import KindProbes, bears_out
from torchtubes.discovery.default.linking import LINKED, Sightings, add_look_alikes
from torchtubes.discovery.default.outline import enclose_foreground
from torchtubes.discovery.default.propagation import Propagator
from torchtubes.discovery.default.scene import View, views
from torchtubes.discovery.findings import LEFT, LOST, Findings
from torchtubes.discovery.patches import lie_on
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.discovery.shots import Shot
from torchtubes.ops.boxes import sides
from torchtubes.sparse import SparseBoxes
from torchtubes.tracking.appearance import box_colours
from torchtubes.tubes import VideoInfo

_MIN_OBJECT_SIDE, _OBJECT_SIDE = 24, 44  # pixels at the working size
_MIN_PIXELS, _MAX_PIXELS = 320 * 240, 1280 * 720
_STUDIED_BLOCKS = 4
_RECENT_EXAMPLES = 16
_RETRAIN_BLOCKS = 4
_SEARCH_STEP = 3  # frames
_SURVEY_STEP = 4  # searches between those that DINOv2 joins, while it changes nothing


class DefaultMethod:
    """Without ``dino``, it goes by edges, colours and motion alone."""

    detector: Detector  # from the first call of ``follow`` on

    def __init__(
        self, box: Tensor, video: VideoInfo, settings: DiscoverySettings, dino: DinoTokens | None = None
    ) -> None:
        self.box, self.video, self.settings, self.dino = box, video, settings, dino
        self.generator = torch.Generator().manual_seed(settings.seed)  # on the CPU, so that every device draws alike
        self.size = _working_size(video, box)
        self.scale = box.new_tensor([video.width / self.size[1], video.height / self.size[0]] * 2)
        self.layout = Layout.for_size(*sides(box / self.scale).tolist())
        self.seeks_others = settings.max_objects > 1
        self.findings, self.marked_shot = Findings(), Sightings()
        self.probes: KindProbes | None = None
        self.propagator: Propagator | None = None
        self.dino_matters = False

    def follow(self, shot: Shot, direction: int) -> None:
        """Follows the marked object from the first frame of ``shot``, and detects its look-alikes on the way."""
        scene = views(shot, self.generator)
        (first,) = next(scene)
        studied = deque(islice(scene, _STUDIED_BLOCKS))
        image, box = first.image(), self.box / self.scale
        if not self.findings.parts:
            self.findings.add([first.number], self.box[None, None], box.new_ones(1, 1))
            self._study(image, box, list(chain(*studied)))
            self._search_block([first], self.marked_shot, {first.number: torch.cat([box, box.new_ones(1)])})
        elif self.propagator:
            self.propagator.rewind()
        follower = Follower(image, box, self.layout, self.propagator)
        blocks: Iterator[list[View]] = chain((studied.popleft() for _ in range(len(studied))), scene)
        if self.seeks_others and self.settings.prune:
            blocks = self._with_cameras(first, blocks, direction)
        self._run(follower, blocks)
        if follower.hidden:
            self.findings.endings[0][direction] = (LEFT if follower.has_left() else LOST)[direction]
        for block in blocks:
            self._search_block(block, self.marked_shot, {})

    def search(self, shot: Shot) -> None:
        """Finds the look-alikes in another shot than the marked frame's."""
        sightings = Sightings()
        for block in views(shot, self.generator):
            self._search_block(block, sightings, {})
        add_look_alikes(self.findings, sightings, self.findings.parts[0][:0], self.settings, self.video)

    def link_marked_shot(self) -> None:
        """Called once both directions have been followed."""
        found = SparseBoxes.concatenate(self.findings.parts)
        add_look_alikes(self.findings, self.marked_shot, found[found.rows == 0], self.settings, self.video)

    def _study(self, image: Tensor, box: Tensor, later: list[View]) -> None:
        """Follows the marked object for a moment, so that the detector knows several poses and backdrops."""
        if self.dino is not None:
            self.probes = KindProbes(self.dino, image, box, self.generator)
            self.propagator = Propagator(self.dino, image, box, self.generator)
        self.examples = [draw_example(image, box, self.layout, self.generator, repeats=4)]
        width, height = sides(box).tolist()
        detector, follower = (
            Detector(self.examples, self.layout, (width, height)),
            Follower(image, box, self.layout, None),
        )
        for number, view in enumerate(later, 1):
            follower.step(view, detector)
            if number % 3 == 0 and follower.is_clear():
                self.examples.append(draw_example(view.image(), follower.box, self.layout, self.generator))
        self.detector = Detector(self.examples, self.layout, (width, height))

    def _run(self, follower: Follower, blocks: Iterator[list[View]]) -> None:
        """Takes ``blocks`` until the marked object is gone."""
        recent: deque[Example] = deque(maxlen=_RECENT_EXAMPLES)
        for number, block in enumerate(blocks, 1):
            if seen := follower.advance(block, self.detector):
                rows = torch.stack(list(seen.values()))[None]
                self.findings.add(list(seen), rows[..., :4] * self.scale, rows[..., 4])
            detected, image = self._search_block(block, self.marked_shot, seen), block[-1].image()
            if follower.is_gone():
                return
            if detected is not None or follower.hidden:
                boxes, scores = detected or self._detect(block[-1], self.box[None][:0], survey=True)
                follower.notice(image, boxes[scores > self.settings.threshold])
            if number > _STUDIED_BLOCKS and follower.is_clear():
                recent.append(draw_example(image, follower.box, self.layout, self.generator))
            if number > _STUDIED_BLOCKS and number % _RETRAIN_BLOCKS == 0:
                self.detector = Detector([*self.examples, *recent], self.layout, self.detector.size)

    def _with_cameras(self, first: View, blocks: Iterable[list[View]], direction: int) -> Iterator[list[View]]:
        """Notes the camera's motion, forwards in time and in the video's pixels, for pruning."""
        cameras, previous = self.marked_shot.cameras, first.number
        scale = torch.cat([self.scale[:2], self.scale.new_ones(1)])
        for block in blocks:
            for view in block:
                camera = (view.camera * scale[:, None] / scale).cpu()
                cameras[max(previous, view.number)] = camera if direction > 0 else torch.linalg.inv_ex(camera).inverse
                previous = view.number
            yield block

    def _search_block(
        self, block: list[View], sightings: Sightings, marked: dict[int, Tensor]
    ) -> tuple[Tensor, Tensor] | None:
        """Notes the detections in some frames of ``block``. Returns those in its last, unless none are wanted.

        Args:
            marked: the marked object's corners and score in the frames that show it.
        """
        if not self.seeks_others:
            return None
        sightings.numbers += [view.number for view in block]
        for view in block[::-_SEARCH_STEP][::-1]:
            own = marked[view.number][None] if view.number in marked else self.box.new_empty(0, 5)
            survey = self.dino_matters or len(sightings.detected) % _SURVEY_STEP == 0
            boxes, scores = self._detect(view, own[:, :4], survey=survey)
            rows = torch.cat([own, torch.cat([boxes, scores[:, None]], 1)])
            colours = box_colours(view.frame[None], rows[None, :, :4])[0]
            sightings.detected[view.number] = torch.cat([rows[:, :4] * self.scale, rows[:, 4:], colours], 1).cpu()
        return boxes, scores

    def _detect(self, view: View, marked: Tensor, *, survey: bool) -> tuple[Tensor, Tensor]:
        """Boxes other than the ``marked`` ones, and their scores. DINOv2 checks them, and adds other poses."""
        image, threshold = view.image(), self.settings.threshold
        boxes, scores = self.detector.scan(image, LINKED * threshold)
        apart = ~lie_on(boxes, marked)
        boxes, scores = boxes[apart], scores[apart]
        boxes = enclose_foreground(view, boxes, self.layout) if len(boxes) else boxes
        if self.probes is None or not survey:
            return boxes, scores
        kind = self.probes.survey(image)
        real = bears_out(kind, image, boxes)
        # The detector's sure boxes are tighter than DINOv2's, and its unsure ones are often parts.
        added, added_scores = self.probes.find(image, kind, torch.cat([marked, boxes[real & (scores > threshold)]]))
        kept = nms(added, added_scores, SAME_OBJECT)
        kept = kept[added_scores[kept] > LINKED * threshold]
        self.dino_matters, apart = len(kept) > 0 or not real.all(), real & ~lie_on(boxes, added[kept])
        return torch.cat([boxes[apart], added[kept]]), torch.cat([scores[apart], added_scores[kept]])


def _working_size(video: VideoInfo, box: Tensor) -> tuple[int, int]:
    """The cost of a frame depends on how many objects of the marked size fit in it, and not on its resolution."""
    height, width = video.height, video.width
    side = math.sqrt(float(sides(box).prod()))
    smallest, largest = (math.sqrt(pixels / (height * width)) for pixels in (_MIN_PIXELS, _MAX_PIXELS))
    scale = min(1.0, max(min(_OBJECT_SIDE / side, largest), _MIN_OBJECT_SIDE / side, smallest))
    return max(16, 2 * round(height * scale / 2)), max(16, 2 * round(width * scale / 2))
