"""One frame's step for all tracks at once: predict, locate, size, learn."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.locating import locate, measure_size
from torchtubes.discovery.default.silhouette import silhouettes
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import boxes_at, extent_of
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import centres, iom, iou, sides

_MIN_CONFIDENCE = 0.5
_VELOCITY_RATE, _MASS_RATE = 0.3, 0.2
_OVERHANG = 0.2  # of its size, by which the centre of an object that is leaving may lie outside the frame
_MASS_CHANGE = 0.3  # a silhouette that changes by more than this share has met a neighbour or is partly hidden
_TURNED = 0.8  # the IoU with the filter's box under which a silhouette replaces it


def step(tracks: Tracks, image: Tensor, camera: Tensor, detector: Detector) -> Tracks:
    """Moves every track to the next frame. A track that finds no object of its own coasts, hidden."""
    resting = project(camera, tracks.centres.T).T
    tracks = _with_first_velocities(tracks, resting, image, detector)
    expected = resting + tracks.velocities
    places, responses, free = locate(tracks, expected, image, detector)
    usual = tracks.usual.where(tracks.usual > 0, responses.clamp(min=0.3))
    confidence = responses / usual
    overhang = _OVERHANG * tracks.sizes * (tracks.hidden == 0)[:, None]
    in_frame = ((places > -overhang) & (places < extent_of(image) + overhang)).all(1)
    seen = free & in_frame & ~tracks.lost & (confidence > _MIN_CONFIDENCE + 0.1 * (tracks.hidden > 0))
    places = places.where(seen[:, None], expected)

    # Where objects overlap, each one's pixels, size and speed are partly the other's.
    boxes = boxes_at(places, tracks.sizes)
    crowding = (iom(boxes[:, None], boxes) * seen).fill_diagonal_(0).amax(1)
    trust = seen * (1 - 2 * crowding).clamp(min=0.1)
    growth, likeness = measure_size(tracks, places, image, detector)
    sizes = (tracks.sizes * (trust[:, None] * growth).exp()).clamp(min=4).minimum(1.5 * extent_of(image))

    if tracks.mass.any():
        blobs, mass = silhouettes(image, boxes_at(expected, tracks.sizes), tracks.histograms)
        whole = ((mass - tracks.mass).abs() < _MASS_CHANGE * tracks.mass) & (crowding == 0) & ~tracks.lost
        turned = whole & (~seen | (iou(blobs, boxes) < _TURNED))
        places, sizes = centres(blobs).where(turned[:, None], places), sides(blobs).where(turned[:, None], sizes)
        confidence, likeness = (part.where(~whole, part.clamp(min=1)) for part in (confidence, likeness))
        seen, trust = seen | whole, trust.where(~whole, 1)
        tracks = replace(tracks, mass=tracks.mass.lerp(mass, _MASS_RATE * whole))

    surprise = (places - expected) / (1 + tracks.hidden[:, None])
    velocity_rate = trust * (1 / tracks.age).clamp(min=_VELOCITY_RATE)
    tracks = replace(
        tracks,
        centres=places,
        sizes=sizes,
        velocities=(tracks.velocities + velocity_rate[:, None] * surprise) * torch.where(seen, 1, 0.97)[:, None],
        travel=tracks.travel + places - resting,
        usual=usual.lerp(responses, 0.1 * trust),
        confidence=confidence,
        likeness=likeness,
        hidden=(tracks.hidden + 1) * ~seen,
    )
    return tracks.learn(image, trust, detector.layout)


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
