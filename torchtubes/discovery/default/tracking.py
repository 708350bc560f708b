"""One frame's step for all tracks at once: predict, locate, size, learn."""

from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.locating import locate, measure_size
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import boxes_at, extent_of
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import iom

_MIN_CONFIDENCE = 0.5
_VELOCITY_RATE = 0.3


def step(tracks: Tracks, image: Tensor, camera: Tensor, detector: Detector) -> Tracks:
    """Moves every track to the next frame. A track that finds no object of its own coasts, hidden."""
    resting = project(camera, tracks.centres.T).T
    expected = resting + tracks.velocities
    centres, responses, free = locate(tracks, expected, image, detector)
    usual = tracks.usual.where(tracks.usual > 0, responses.clamp(min=0.3))
    confidence = responses / usual
    in_frame = ((centres > 0) & (centres < extent_of(image))).all(1)
    seen = free & in_frame & (confidence > _MIN_CONFIDENCE + 0.1 * (tracks.hidden > 0))
    centres = centres.where(seen[:, None], expected)

    # Where objects overlap, each one's pixels, size and speed are partly the other's.
    boxes = boxes_at(centres, tracks.sizes)
    crowding = (iom(boxes[:, None], boxes) * seen).fill_diagonal_(0).amax(1)
    trust = seen * (1 - 2 * crowding).clamp(min=0.1)
    growth, likeness = measure_size(tracks, centres, image, detector)
    sizes = (tracks.sizes * (trust[:, None] * growth).exp()).clamp(min=4).minimum(1.5 * extent_of(image))
    surprise = (centres - expected) / (1 + tracks.hidden[:, None])
    velocity_rate = trust * (1 / tracks.age).clamp(min=_VELOCITY_RATE)
    tracks = replace(
        tracks,
        centres=centres,
        sizes=sizes,
        velocities=(tracks.velocities + velocity_rate[:, None] * surprise) * torch.where(seen, 1, 0.97)[:, None],
        travel=tracks.travel + centres - resting,
        usual=usual.lerp(responses, 0.1 * trust),
        confidence=confidence,
        likeness=likeness,
        hidden=(tracks.hidden + 1) * ~seen,
    )
    return tracks.learn(image, trust, detector.layout)
