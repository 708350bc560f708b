"""Which objects are being followed: arrivals, returns, departures and pruning, decided once a block."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchtubes.discovery.default.appearance import colour_similarity
from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.linking import band_colours, join_trails
from torchtubes.discovery.default.outline import enclose_foreground
from torchtubes.discovery.default.propagation import Propagator
from torchtubes.discovery.default.scene import View
from torchtubes.discovery.default.tracking import PLAIN, step
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import extent_of
from torchtubes.discovery.pruning import moves_with_marked
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.discovery.trails import Trail, open_trails, record
from torchtubes.ops.boxes import iom

_SUPPORT = 0.7  # of the threshold: the score at which the detector still vouches for a track
_UNLIKE_ITSELF = 0.25  # a marked track that scores less throughout a block has slipped off its object
_NESTED = 0.7  # intersection over the smaller area
_COVERED = 0.4
_MAX_DOUBTS = 3  # blocks
_MAX_HIDDEN, _MAX_MARKED_HIDDEN = 18, 150  # frames
_MIN_TRAVEL = 0.15  # of the marked object's size: less has no clear direction
_SAME_COLOURS = 0.6  # Bhattacharyya coefficient
_REACH = 1.5  # object sizes within which the marked object may return
_REACH_GROWTH = 0.15, 0.03  # for each frame that it hides; the second, once others of its kind have been seen
_MAX_REGROWTH = 0.7  # log of the change in size meanwhile
_LEFT = "ends where it leaves the frame", "begins where it enters the frame"
_LOST = "ends where it is lost from sight", "begins where it comes into sight"
_UNLIKE = "ends where it stops looking like the marked object", "begins where it looks like the marked object"


@dataclass
class _Member:
    trail: Trail
    vouched: int  # how many of the trail's boxes stay if the track turns out to be false
    good_blocks: int = 0
    doubts: int = 0
    comparable: bool = True  # it was seen when the current pruning window began


class TrackManager:
    """The tracks of one shot in one direction, and the trail that each writes to.

    Args:
        marked: whether the first track is the marked object's.
        scale: turns the tracks' boxes into the frame's.
        direction: 1 forwards, -1 backwards.
    """

    def __init__(
        self,
        first: View,
        tracks: Tracks,
        trails: list[Trail],
        *,
        marked: bool,
        propagator: Propagator | None,
        layout: Layout,
        scale: Tensor,
        direction: int,
        settings: DiscoverySettings,
    ) -> None:
        self.tracks, self.layout, self.scale, self.direction, self.settings = tracks, layout, scale, direction, settings
        self.first_frame = self.frame = first.number
        # A trail with several boxes was confirmed in the other direction.
        self.members = [
            _Member(trail, len(trail), _MAX_DOUBTS + 1) if len(trail) > 1 else _Member(trail, 0) for trail in trails
        ]
        self.marked = trails[0] if marked else None
        self.propagator = propagator
        self.has_company = False
        self.embeddings = dict(zip(trails, band_colours(first.image(), tracks.boxes).tolist(), strict=True))

    def advance(self, block: list[View], detector: Detector) -> None:
        """Follows the tracks through ``block``, and ends those that are gone or false."""
        self.frame = block[-1].number
        if not self.members:
            return
        boxes, confidence, likeness, seen = self._track(block, detector)
        image = block[-1].image()
        if self.follows_marked() and (likeness[0] < _UNLIKE_ITSELF).all() & seen[0, -1]:
            self.tracks, seen[0] = self.tracks.lose_first(extent_of(image)), False
        trails, numbers = [member.trail for member in self.members], [view.number for view in block]
        record(trails, numbers, boxes * self.scale, confidence.clamp(max=1) * likeness.clamp(max=1), seen)
        self._judge(image, (likeness * seen > _SUPPORT * self.settings.threshold).float().mean(1) >= 0.5)

    def _track(self, block: list[View], detector: Detector) -> tuple[Tensor, ...]:
        """Each track's boxes (Tensor[K, n, 4]), confidence, likeness and whether it was seen (Tensor[K, n] each)."""
        rows, seen = [], self.tracks.lost.new_zeros(len(self.members), len(block))
        propagator = self.propagator if self.follows_marked() and not self.tracks.lost[0] else None
        for column, view in enumerate(block):
            image = view.image()
            self.tracks = step(self.tracks, image, view.camera, detector, propagator)
            tracks = self.tracks
            seen[:, column] = tracks.hidden == 0
            likeness = torch.maximum(tracks.likeness, tracks.probe_scores)
            boxes = enclose_foreground(view, tracks, self.layout)
            if propagator:
                boxes[0] = propagator.widen(boxes[0])
            rows.append((boxes, tracks.confidence, likeness))
        return *(torch.stack(part, 1) for part in zip(*rows, strict=True)), seen

    def _judge(self, image: Tensor, alike: Tensor) -> None:
        """Ends tracks at the end of a block. ``alike`` (Tensor[K]) says which looked like the marked object in it."""
        tracks, seen = self.tracks, self.tracks.hidden == 0
        # Tracks are in order of age, and one that lies inside an older one is a second view of its object.
        nested = (iom(tracks.boxes[:, None], tracks.boxes) * seen).tril(-1).amax(1) > _NESTED
        outside = ((tracks.centres <= 0) | (tracks.centres >= extent_of(image))).any(1) & ~seen
        facts = torch.stack([(alike & ~nested).long(), outside.long(), tracks.hidden.long()], 1).tolist()
        embeddings = band_colours(image, tracks.boxes).tolist()
        for member, embedding, (vouched, _, hidden) in zip(self.members, embeddings, facts, strict=True):
            if vouched and not hidden:
                known = self.embeddings[member.trail]
                known[:] = [(old + new) / 2 for old, new in zip(known, embedding, strict=True)]
        # Left to coast for longer, its filter would seize the next look-alike that came by.
        if self.follows_marked() and facts[0][2] > _MAX_HIDDEN:
            self.tracks = tracks.lose_first(extent_of(image))
        staying = [row for row, member in enumerate(self.members) if self._stays(member, *facts[row])]
        self.tracks, self.members = self.tracks.select(staying), [self.members[row] for row in staying]

    def _stays(self, member: _Member, vouched: int, outside: int, hidden: int) -> bool:
        trail = member.trail
        if trail is self.marked:
            trail.endings.pop(self.direction, None)
            if hidden:
                self._end(trail, _LEFT if outside else _LOST)
            # Look-alikes that are not being followed cannot be told from it for long, nor can the next to enter.
            return not outside and hidden <= (
                _MAX_HIDDEN if self.has_company and self.settings.max_objects == 1 else _MAX_MARKED_HIDDEN
            )
        if vouched:
            member.doubts, member.vouched, member.good_blocks = 0, len(trail), member.good_blocks + 1
        elif not hidden or not member.vouched:
            member.doubts += 1
        if outside:
            self._end(trail, _LEFT)
        elif hidden > _MAX_HIDDEN:
            self._end(trail, _LOST)
        elif member.doubts >= _MAX_DOUBTS:
            self._end(trail, _UNLIKE)
            trail.unlike |= member.good_blocks < _MAX_DOUBTS  # doubted for longer than it was believed
        else:
            return True
        if not outside or not member.vouched:
            trail.truncate(member.vouched)
        return False

    def _end(self, trail: Trail, notes: tuple[str, str]) -> None:
        trail.endings[self.direction] = notes[self.direction < 0]

    def finish(self) -> list[Trail]:
        """Joins the pieces of each look-alike's trail, and returns all the trails."""
        look_alikes = {trail: colours for trail, colours in self.embeddings.items() if trail is not self.marked}
        join_trails(look_alikes, self.first_frame, self.direction * self.settings.stride)
        return list(self.embeddings)

    def follows_marked(self) -> bool:
        """Whether the marked object has not been given up. Until it has, its track is the first."""
        return bool(self.members) and self.members[0].trail is self.marked

    def misses_marked(self) -> bool:
        return self.follows_marked() and bool(self.tracks.hidden[0])

    def room(self) -> int:
        """How many more objects may be followed. A limit of one is for the marked object alone."""
        return self.settings.max_objects - len(self.members) if self.settings.max_objects > 1 else 0

    def prune(self) -> None:
        """Compares directions, camera motion apart, as soon as the marked object has moved enough to have one."""
        tracks, members = self.tracks, self.members
        if not self.follows_marked():
            return
        least = _MIN_TRAVEL * tracks.sizes[0].prod().sqrt()
        agrees, seen = moves_with_marked(tracks.travel, least / 3), tracks.hidden == 0
        if not bool(seen[0] & (tracks.travel[0].norm() >= least)):
            return
        for member, agreed, visible in zip(members, agrees.tolist(), seen.tolist(), strict=True):
            if member.comparable and visible and not agreed:
                member.trail.prune(self.frame)
            member.comparable = visible
        self.tracks = replace(tracks, travel=torch.zeros_like(tracks.travel))

    def admit(self, view: View, boxes: Tensor, scores: Tensor, *, by_probe: bool = False) -> None:
        """Gives each detection that no track covers to the marked object, if that is missed, or to a new track."""
        self._bring_back(view, *self.uncovered(boxes, scores))
        boxes, scores = (part[: self.room()] for part in self.uncovered(boxes, scores))
        if not len(boxes):
            return
        image = view.image()
        found = Tracks.start(image, boxes, scores, self.layout)
        found = replace(found, probe_scores=scores * by_probe)
        self.tracks = self.tracks.join(found)
        trails = open_trails(view.number, enclose_foreground(view, found, self.layout) * self.scale, scores)
        self.embeddings |= zip(trails, band_colours(image, boxes).tolist(), strict=True)
        fresh_window = not bool(self.tracks.travel[:1].any())
        self.members += [_Member(trail, 0, comparable=fresh_window) for trail in trails]

    def uncovered(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        covered = (iom(boxes[:, None], self.tracks.visible_boxes) > _COVERED).any(1)
        return boxes[~covered], scores[~covered]

    def _bring_back(self, view: View, boxes: Tensor, scores: Tensor) -> None:
        """Restarts the marked track on a detection of its colours and size, within a reach that grows as it hides."""
        if not (len(boxes) and self.misses_marked()):
            return
        marked, found = self.tracks.select([0]), Tracks.start(view.image(), boxes, scores, self.layout)
        size = marked.sizes.prod().sqrt()
        colours = colour_similarity(found.histograms, marked.histograms)[:, 0]
        self.has_company |= len(boxes) > 1 or len(self.members) > 1
        growth = _REACH_GROWTH[self.has_company]
        distance = (found.centres - marked.centres).norm(dim=1) / (size * (_REACH + growth * marked.hidden))
        resized = (found.sizes.prod(1).sqrt() / size).log().abs()
        merit = (colours - 0.3 * distance) * ((distance < 1) & (colours > _SAME_COLOURS) & (resized < _MAX_REGROWTH))
        if merit.max() <= 0:
            return
        found = found.select([int(merit.argmax())])
        box = found.boxes[0]
        if self.propagator is None or self.propagator.read(view.image(), box).blob(box)[1] > PLAIN:
            self.tracks = self.tracks.restart(0, found)
            self.members[0].comparable = False
