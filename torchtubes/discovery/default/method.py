"""Learn the marked object's kind, then follow every object of that kind as they come and go."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

import torch
from torch import Tensor

from torchtubes.appearance.dino import DinoTokens
from torchtubes.discovery.default.checking import check_look_alikes
from torchtubes.discovery.default.detector import SCALES, Detector
from torchtubes.discovery.default.examples import Example, draw_example
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.kind import KindProbes
from torchtubes.discovery.default.lifecycle import TrackManager
from torchtubes.discovery.default.propagation import Propagator
from torchtubes.discovery.default.scene import View, views
from torchtubes.discovery.default.tracking import step
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.discovery.shots import Shot
from torchtubes.discovery.trails import Trail, open_trails
from torchtubes.ops.boxes import sides
from torchtubes.tubes import VideoInfo

_MIN_OBJECT_SIDE, _OBJECT_SIDE = 24, 44  # pixels at the working size
_MIN_PIXELS, _MAX_PIXELS = 320 * 240, 1280 * 720
_STUDIED_BLOCKS = 4
_RECENT_EXAMPLES = 16
_RETRAIN_BLOCKS = 4
_SURVEY_BLOCKS = 2
_FIRST_PLACES, _LATER_PLACES = 32, 6  # that DINOv2 looks at closely in a shot's first survey, and in each later one


class DefaultMethod:
    """Without ``dino``, it goes by edges, colours and motion alone."""

    detector: Detector  # from the first call of ``follow`` on

    def __init__(
        self, box: Tensor, video: VideoInfo, settings: DiscoverySettings, dino: DinoTokens | None = None
    ) -> None:
        self.box, self.settings, self.dino = box, settings, dino
        self.generator = torch.Generator().manual_seed(settings.seed)  # on the CPU, so that every device draws alike
        self.size = _working_size(video, box)
        self.scale = box.new_tensor([video.width / self.size[1], video.height / self.size[0]] * 2)
        self.min_score = 0.85 * min(settings.threshold, 1)
        self.seeks_others = settings.max_objects > 1
        self.trails: list[Trail] = []
        self.probes: KindProbes | None = None
        self.propagator: Propagator | None = None

    def follow(self, shot: Shot, direction: int) -> None:
        """Follows the objects of the marked frame, which is the first of ``shot``, and those that arrive later."""
        scene = views(shot, self.generator)
        (first,) = next(scene)
        studied = deque(islice(scene, _STUDIED_BLOCKS))
        if not self.trails:
            image, box = first.image(), self.box / self.scale
            marked = self._study(image, box, list(chain(*studied)))
            manager = self._manager(
                first, marked, open_trails(first.number, self.box[None], box.new_ones(1)), direction
            )
            self._find_objects(manager, first, 0)
            self.start = manager.tracks, [member.trail for member in manager.members]
        elif self.propagator:
            self.propagator.rewind()
        replayed = (studied.popleft() for _ in range(len(studied)))
        self._run(self._manager(first, *self.start, direction), chain(replayed, scene))

    def search(self, shot: Shot, direction: int) -> None:
        """Follows the look-alikes in another shot than the marked frame's."""
        scene = views(shot, self.generator)
        (first,) = next(scene)
        manager = self._manager(first, self.start[0].select([]), [], direction)
        self._find_objects(manager, first, 0)
        self._run(manager, scene)

    def _manager(self, first: View, tracks: Tracks, trails: list[Trail], direction: int) -> TrackManager:
        return TrackManager(
            first,
            tracks,
            trails,
            marked=bool(trails),
            propagator=self.propagator,
            layout=self.detector.layout,
            scale=self.scale,
            direction=direction,
            settings=self.settings,
        )

    def _run(self, manager: TrackManager, scene: Iterator[list[View]]) -> None:
        recent: deque[Example] = deque(maxlen=_RECENT_EXAMPLES)
        for number, block in enumerate(scene, 1):
            manager.advance(block, self.detector)
            if self.settings.prune:
                manager.prune()
            self._find_objects(manager, block[-1], number)

            if number > _STUDIED_BLOCKS and manager.follows_marked():
                layout = self.detector.layout
                if _is_clear(manager.tracks):
                    recent.append(draw_example(block[-1].image(), manager.tracks.boxes[0], layout, self.generator))
                if number % _RETRAIN_BLOCKS == 0:
                    self.detector = Detector([*self.examples, *recent], layout, self.detector.size)
        self.trails = list(dict.fromkeys([*self.trails, *manager.finish()]))

    def _find_objects(self, manager: TrackManager, view: View, block: int) -> None:
        """The detector's boxes are the tighter, so it goes first. DINOv2 adds objects of other colours and poses."""
        image, threshold = view.image(), self.settings.threshold
        wanted = manager.room() > 0 or manager.misses_marked()
        if wanted:  # the smallest scale would be a third of the work of each scan
            boxes, scores = manager.uncovered(*self.detector.scan(image, SCALES[1:] if block else SCALES, threshold))
            passed = slice(None) if self.probes is None else self.probes.vouch(image, boxes)
            manager.admit(view, boxes[passed], scores[passed])
        if self.probes is None or block % _SURVEY_BLOCKS or not (wanted or len(manager.members) > 1):
            return
        survey = self.probes.survey(image)
        manager.tracks = check_look_alikes(
            manager.tracks,
            image,
            survey,
            self.probes,
            self.detector.layout,
            block // _SURVEY_BLOCKS,
            manager.follows_marked(),
        )
        if manager.room() > 0 or manager.misses_marked():
            limit = _LATER_PLACES if block else _FIRST_PLACES
            manager.admit(
                view, *self.probes.find(image, survey, manager.tracks.visible_boxes, limit, threshold), by_probe=True
            )

    def _study(self, image: Tensor, box: Tensor, later: list[View]) -> Tracks:
        """Follows the marked object alone for a moment, so that the detector knows several poses and backdrops.

        Returns:
            Its track in the marked frame.
        """
        width, height = sides(box).tolist()
        layout = Layout.for_size(width, height)
        if self.dino is not None:
            self.probes = KindProbes(self.dino, image, box, self.generator)
            self.propagator = Propagator(self.dino, image, box, self.generator)
        self.examples = [draw_example(image, box, layout, self.generator, repeats=4)]
        detector = Detector(self.examples, layout, (width, height))
        mask = self.propagator.read(image, box) if self.propagator else None
        tracks = start = Tracks.start(image, box[None], box.new_ones(1), layout, mask)
        for number, view in enumerate(later, 1):
            image = view.image()
            tracks = step(tracks, image, view.camera, detector)
            if number % 3 == 0 and _is_clear(tracks):
                self.examples.append(draw_example(image, tracks.boxes[0], layout, self.generator))
        self.detector = Detector(self.examples, layout, (width, height))
        return start


def _is_clear(tracks: Tracks) -> bool:
    """Whether the first track's object is in plain view, and so fit to learn from."""
    sure = (tracks.hidden[0] == 0) & (tracks.confidence[0] > 0.8) & (tracks.likeness[0] > 0.3)
    return bool(tracks.is_alone(0) & sure)


def _working_size(video: VideoInfo, box: Tensor) -> tuple[int, int]:
    """The cost of a frame depends on how many objects of the marked size fit in it, and not on its resolution."""
    height, width = video.height, video.width
    side = math.sqrt(float(sides(box).prod()))
    smallest, largest = (math.sqrt(pixels / (height * width)) for pixels in (_MIN_PIXELS, _MAX_PIXELS))
    scale = min(1.0, max(min(_OBJECT_SIDE / side, largest), _MIN_OBJECT_SIDE / side, smallest))
    return max(16, 2 * round(height * scale / 2)), max(16, 2 * round(width * scale / 2))
