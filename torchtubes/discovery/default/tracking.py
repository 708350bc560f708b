"""One frame's step for all tracks at once: predict, locate, size, learn."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.locating import locate, measure_size
from torchtubes.discovery.default.propagation import Propagator
from torchtubes.discovery.default.silhouette import silhouettes
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import boxes_at, extent_of
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import centres, iom, iou, shift, sides

PLAIN = 0.6  # of its usual area: an object that shows this much is learned from, and ends a time in hiding
_GONE = 0.25
_MIN_CONFIDENCE = 0.5
_VELOCITY_RATE, _MASS_RATE = 0.3, 0.2
_OUTLINE_RATE = 0.7  # at which an outline follows its mask
_FILTER_RATES = 0.1, 0.6  # at which the filter's box follows that outline: in a crowd, and in the open
_OVERHANG = 0.2  # of its size, by which the centre of an object that is leaving may lie outside the frame
_MASS_CHANGE = 0.3  # a silhouette that changes by more than this share has met a neighbour or is partly hidden
_TURNED = 0.8  # the IoU with the filter's box under which a silhouette replaces it


def step(
    tracks: Tracks, image: Tensor, camera: Tensor, detector: Detector, propagator: Propagator | None = None
) -> Tracks:
    """Moves every track to the next frame. A track that finds no object of its own coasts, hidden.

    Args:
        propagator: gives the mask of the first track's object, and learns from it.
    """
    resting = project(camera, tracks.centres.T).T
    tracks = _with_first_velocities(tracks, resting, image, detector)
    expected = resting + tracks.velocities
    mask = propagator.read(image, shift(tracks.outlines, expected - tracks.centres)[0]) if propagator else None
    places, responses, free = locate(tracks, expected, image, detector, mask)
    usual = tracks.usual.where(tracks.usual > 0, responses.clamp(min=0.3))
    confidence = responses / usual
    overhang = _OVERHANG * tracks.sizes * (tracks.hidden == 0)[:, None]
    possible = free & ~tracks.lost & ((places > -overhang) & (places < extent_of(image) + overhang)).all(1)
    seen = possible & (confidence > _MIN_CONFIDENCE + 0.1 * (tracks.hidden > 0))
    if mask is not None:  # a filter learns whatever it follows, so it never sees itself slip
        blob, shown = mask.blob(shift(tracks.outlines, places - tracks.centres)[0])
        seen[0] = possible[0] & (shown > torch.where(seen[0] & (tracks.hidden[0] == 0), _GONE, PLAIN))
    places = places.where(seen[:, None], expected)

    # Where objects overlap, each one's pixels, size and speed are partly the other's.
    boxes = boxes_at(places, tracks.sizes)
    crowding = (iom(boxes[:, None], boxes) * seen).fill_diagonal_(0).amax(1)
    trust = seen * (1 - 2 * crowding).clamp(min=0.1)
    growth, likeness = measure_size(tracks, places, image, detector)
    sizes = (tracks.sizes * (trust[:, None] * growth).exp()).clamp(min=4).minimum(1.5 * extent_of(image))
    moved = replace(tracks, centres=places, sizes=sizes, confidence=confidence, likeness=likeness)

    if mask is not None:
        # A sudden change of area is a neighbour that joins the blob, or something that hides a part.
        steadiness = torch.minimum(shown, 1 / shown)
        trust[0] *= steadiness
        slow, fast = _FILTER_RATES
        filter_rate = slow + (fast - slow) * (steadiness * mask.purity()) ** 4
        moved = moved.fit(0, blob, _OUTLINE_RATE * trust[0] * steadiness**2, filter_rate, shown.clamp(max=1))
    if tracks.mass.any():
        moved, whole = _fit_silhouettes(moved, image, boxes_at(expected, tracks.sizes), seen, crowding == 0)
        seen, trust = seen | whole, trust.where(~whole, 1)
    if propagator and mask and seen[0] & (shown > PLAIN):
        propagator.learn(mask, moved.outlines[0].lerp(moved.boxes[0], 1 - mask.purity() ** 2))

    surprise = (moved.centres - expected) / (1 + tracks.hidden[:, None])
    velocity_rate = trust * (1 / tracks.age).clamp(min=_VELOCITY_RATE)
    moved = replace(
        moved,
        velocities=(tracks.velocities + velocity_rate[:, None] * surprise) * torch.where(seen, 1, 0.97)[:, None],
        travel=tracks.travel + moved.centres - resting,
        usual=usual.lerp(responses, 0.1 * trust),
        hidden=(tracks.hidden + 1) * ~seen,
    )
    return moved.learn(image, trust, detector.layout, mask)


def _fit_silhouettes(tracks: Tracks, image: Tensor, near: Tensor, seen: Tensor, alone: Tensor) -> tuple[Tracks, Tensor]:
    """Moves the tracks whose objects have turned onto their silhouettes. Also returns which show a whole one."""
    blobs, mass = silhouettes(image, near, tracks.histograms)
    whole = ((mass - tracks.mass).abs() < _MASS_CHANGE * tracks.mass) & alone & ~tracks.lost
    turned = (whole & (~seen | (iou(blobs, tracks.boxes) < _TURNED)))[:, None]
    tracks = replace(
        tracks,
        centres=centres(blobs).where(turned, tracks.centres),
        sizes=sides(blobs).where(turned, tracks.sizes),
        margins=tracks.margins * ~turned,
        confidence=tracks.confidence.maximum(whole),
        likeness=tracks.likeness.where(~whole, tracks.likeness.clamp(min=1)),
        mass=tracks.mass.lerp(mass, _MASS_RATE * whole),
    )
    return tracks, whole


def _with_first_velocities(tracks: Tracks, resting: Tensor, image: Tensor, detector: Detector) -> Tracks:
    """A new object may stand in the scene, or be what the camera follows. Under a fast pan, those are far apart."""
    undecided = (tracks.usual == 0) & (resting != tracks.centres).any(1)
    if not undecided.any():
        return tracks
    in_scene, in_picture = (
        locate(tracks, places, image, detector)[1] for places in (resting + tracks.velocities, tracks.centres)
    )
    followed = undecided & (in_picture > in_scene)
    return replace(tracks, velocities=(tracks.centres - resting).where(followed[:, None], tracks.velocities))
