"""Which objects are being followed: arrivals, returns, departures and pruning, decided once a block."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.outline import enclose_foreground
from torchtubes.discovery.default.scene import View
from torchtubes.discovery.default.tracking import step
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.ledger import Ledger, Trail, sightings
from torchtubes.discovery.patches import extent_of
from torchtubes.discovery.pruning import moves_with_marked
from torchtubes.discovery.settings import DiscoverySettings
from torchtubes.ops.boxes import iom
from torchtubes.ops.matching import greedy_match

_SUPPORT = 0.7  # of the threshold: the score at which the detector still vouches for a track
_NESTED = 0.7  # intersection over the smaller area
_MAX_DOUBTS = 3  # blocks
_MAX_HIDDEN = 48  # frames
_MIN_TRAVEL = 0.15  # of the marked object's size: less has no clear direction
_SAME_COLOURS = 0.6  # Bhattacharyya coefficient


@dataclass
class _Member:
    trail: Trail
    vouched_runs: int  # how much of the trail stays if the track turns out to be false
    doubts: int = 0
    pruned: bool = False  # it is still followed, so that no other track takes it and it is not found again
    comparable: bool = True  # it was seen when the current pruning window began


class Roster:
    """The tracks of one direction, and the trail that each writes to. ``scale`` turns their boxes into the frame's."""

    def __init__(
        self,
        tracks: Tracks,
        trails: list[Trail],
        layout: Layout,
        ledger: Ledger,
        scale: Tensor,
        settings: DiscoverySettings,
    ) -> None:
        self.tracks, self.layout, self.ledger, self.scale, self.settings = tracks, layout, ledger, scale, settings
        self.members = [_Member(trail, len(trail.runs) if len(trail.runs) > 1 else 0) for trail in trails]
        self.marked = trails[0]

    def advance(self, block: list[View], detector: Detector) -> None:
        """Follows the tracks through ``block``, and ends those that are gone or false."""
        if not self.members:
            self.ledger.extend([], self.scale.new_zeros(0, len(block), 6))
            return
        rows, likeness = [], []
        for view in block:
            self.tracks = tracks = step(self.tracks, view.image(), view.camera, detector)
            boxes = enclose_foreground(view, tracks.boxes, self.layout)
            scores = tracks.confidence.clamp(max=1) * tracks.likeness.clamp(max=1)
            rows.append(sightings(boxes * self.scale, scores, tracks.hidden == 0))
            likeness.append(tracks.likeness * (tracks.hidden == 0))
        trails = [Trail() if member.pruned else member.trail for member in self.members]
        self.ledger.extend(trails, torch.stack(rows, 1))

        vouched = (torch.stack(likeness) > _SUPPORT * self.settings.threshold).float().mean(0) >= 0.5
        # Tracks are in order of age, and one that lies inside an older one is a second view of its object.
        nested = (iom(tracks.boxes[:, None], tracks.boxes) * (tracks.hidden == 0)).tril(-1).amax(1) > _NESTED
        outside = ((tracks.centres <= 0) | (tracks.centres >= extent_of(block[0].frame))).any(1)
        facts = torch.stack([(vouched & ~nested).long(), outside.long(), tracks.hidden.long()], 1).tolist()
        staying = [row for row, member in enumerate(self.members) if self._stays(member, *facts[row])]
        self.tracks, self.members = tracks.select(staying), [self.members[row] for row in staying]

    def _stays(self, member: _Member, vouched: int, outside: int, hidden: int) -> bool:
        trail = member.trail
        if vouched or trail is self.marked:
            member.doubts, member.vouched_runs = 0, len(trail.runs)
        elif not hidden or not member.vouched_runs:
            member.doubts += 1
        if outside:
            notes = "ends where it leaves the frame", "begins where it enters the frame"
        elif hidden > _MAX_HIDDEN * (2 if trail is self.marked else 1):
            notes = "ends where it is lost from sight", "begins where it comes into sight"
        elif member.doubts >= _MAX_DOUBTS:
            notes = "ends where it stops looking like the marked object", "begins where it looks like the marked object"
            trail.keep &= member.vouched_runs > _MAX_DOUBTS  # doubted for as long as it was believed
        else:
            return True
        if not member.pruned:
            if not outside or not member.vouched_runs:
                del trail.runs[member.vouched_runs :]
            trail.notes.append(notes[self.ledger.direction < 0])
        return False

    def follows_marked(self) -> bool:
        """Whether the marked object has not gone. Until it has, its track is the first."""
        return bool(self.members) and self.members[0].trail is self.marked

    def has_room(self) -> bool:
        """Whether a detection could start a track or bring one back."""
        return len(self.members) < self.settings.max_objects or bool(self.tracks.hidden.any())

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
            if member.comparable and visible and not agreed and not member.pruned:
                member.pruned = True
                self.ledger.prune(member.trail)
            member.comparable = visible
        self.tracks = replace(tracks, travel=torch.zeros_like(tracks.travel))

    def admit(self, view: View, boxes: Tensor, scores: Tensor) -> None:
        """Gives each detection that no track covers to a hidden track that it fits, or else to a new one."""
        covered = ((iom(boxes[:, None], self.tracks.boxes) > 0.4) & (self.tracks.hidden == 0)).any(1)
        boxes, scores = boxes[~covered], scores[~covered]
        if not len(boxes):
            return
        found = Tracks.start(view.image(), boxes, scores, self.layout)
        returns = _match_returns(self.tracks, found)
        if returns:
            self.tracks = self.tracks.revive(list(returns), found.select(list(returns.values())))
            for row in returns:
                self.members[row].comparable = False
        new = [row for row in range(len(boxes)) if row not in returns.values()]
        new = new[: self.settings.max_objects - len(self.members)]
        self.tracks = self.tracks.join(found.select(new))
        trails = self.ledger.open(enclose_foreground(view, boxes, self.layout)[new] * self.scale, scores[new])
        fresh_window = not bool(self.tracks.travel[:1].any())
        self.members += [_Member(trail, 0, comparable=fresh_window) for trail in trails]


def _match_returns(tracks: Tracks, found: Tracks) -> dict[int, int]:
    """Pairs hidden tracks with detections of their colours and size, within a reach that grows while they hide."""
    if not len(tracks.hidden):
        return {}
    size = tracks.sizes.prod(1, keepdim=True).sqrt()
    distance = (tracks.centres[:, None] - found.centres).norm(dim=2) / (size * (1.5 + 0.05 * tracks.hidden[:, None]))
    colours = tracks.histograms[:, 0].sqrt() @ found.histograms[:, 0].sqrt().T
    growth = (found.sizes.prod(1).sqrt() / size).log().abs()
    possible = (tracks.hidden[:, None] > 0) & (distance < 1) & (colours > _SAME_COLOURS) & (growth < 0.5)
    rows, columns = greedy_match((colours - 0.3 * distance) * possible)
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))
