"""The state of the objects being followed, and one frame's step for all of them at once."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.default.appearance import (
    REACH,
    SEARCH_MARGIN,
    colour_histograms,
    colour_likelihood,
    fit_filters,
    object_masks,
    respond,
)
from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.features import MARGIN, Layout, describe
from torchtubes.discovery.patches import boxes_at, centres_of, extent_of, sizes_of
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import iom, iou, take
from torchtubes.ops.images import pixel_grid

_FILTER, _COLOUR, _KIND = 0.6, 0.5, 0.2  # each cue's weight in the response
_MOTION_SPREAD = 4.0  # cells
_PEAKS = 4
_SAME_PLACE = 0.5  # the IoU at which two boxes hold one object
_MIN_CONFIDENCE = 0.5
_LEARNING_RATE = 0.03
_VELOCITY_RATE = 0.3
_SIZE_STEP = 0.08
_SIZE_GAIN = 0.7
_ASPECT_GAIN = 0.05
_SIZE_KIND = 0.5
_SIZE_COLOUR = 2.0
_TAU = 0.4


@dataclass(frozen=True)
class Tracks:
    centres: Tensor  # [K, 2]
    sizes: Tensor  # [K, 2]
    velocities: Tensor  # [K, 2], pixels a frame, apart from the camera's motion
    travel: Tensor  # [K, 2], the sum of all such motion
    templates: Tensor  # [K, D, H, W], the running mean of the search region's cells
    masks: Tensor  # [K, 1, h, w], how surely each cell of the filter shows the object
    filters: Tensor  # [K, D, h, w]
    histograms: Tensor  # [K, 2, bins]
    usual: Tensor  # [K], the running mean of the response at the object
    confidence: Tensor  # [K], the last response over the usual one
    likeness: Tensor  # [K], the detector's last score
    age: Tensor  # [K], frames learned from
    hidden: Tensor  # [K], frames since the object was seen

    @classmethod
    def start(cls, image: Tensor, boxes: Tensor, likeness: Tensor, layout: Layout) -> Self:
        centres, sizes, zeros = centres_of(boxes), sizes_of(boxes), torch.zeros_like(likeness)
        patches = layout.cut(image, centres, sizes, SEARCH_MARGIN)
        cells, histograms, still = describe(patches), colour_histograms(patches, layout), torch.zeros_like(centres)
        masks = object_masks(colour_likelihood(histograms, patches), cells.foreground)
        models = cells.appearance, masks, fit_filters(cells.appearance, masks), histograms
        return cls(centres, sizes, still, still, *models, zeros, zeros + 1, likeness, zeros + 1, zeros)

    @property
    def boxes(self) -> Tensor:
        return boxes_at(self.centres, self.sizes)

    def select(self, rows: list[int]) -> Self:
        return replace(self, **{name: value[rows] for name, value in vars(self).items()})

    def revive(self, rows: list[int], found: Self) -> Self:
        """Moves the hidden tracks ``rows`` to where their objects were ``found``."""
        moved = {name: getattr(self, name).clone() for name in ("centres", "sizes", "hidden")}
        for name, value in moved.items():
            value[rows] = getattr(found, name)
        return replace(self, **moved)

    def join(self, others: Self) -> Self:
        return replace(self, **{name: torch.cat([value, getattr(others, name)]) for name, value in vars(self).items()})


def step(tracks: Tracks, image: Tensor, camera: Tensor, detector: Detector) -> Tracks:
    """Moves every track to the next frame. A track that finds no object of its own coasts, hidden."""
    resting = project(camera, tracks.centres.T).T
    expected = resting + tracks.velocities
    centres, responses, free = _locate(tracks, expected, image, detector)
    usual = tracks.usual.where(tracks.usual > 0, responses.clamp(min=0.3))
    confidence = responses / usual
    in_frame = ((centres > 0) & (centres < extent_of(image))).all(1)
    seen = free & in_frame & (confidence > _MIN_CONFIDENCE + 0.1 * (tracks.hidden > 0))
    centres = centres.where(seen[:, None], expected)

    # Where objects overlap, each one's pixels, size and speed are partly the other's.
    boxes = boxes_at(centres, tracks.sizes)
    crowding = (iom(boxes[:, None], boxes) * seen).fill_diagonal_(0).amax(1)
    trust = seen * (1 - 2 * crowding).clamp(min=0.1)
    growth, likeness = _measure_size(tracks, centres, image, detector)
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
    return _learn(tracks, image, trust, detector.layout)


def _locate(tracks: Tracks, expected: Tensor, image: Tensor, detector: Detector) -> tuple[Tensor, Tensor, Tensor]:
    """Each track's best centre, the response there, and whether no other track has a better claim to it."""
    layout = detector.layout
    patches = layout.cut(image, expected, tracks.sizes, SEARCH_MARGIN)
    cells = describe(patches)
    colours = _contrast(colour_likelihood(tracks.histograms, patches), layout)
    responses = _FILTER * respond(tracks.filters, cells.appearance) + _COLOUR * colours + _KIND * detector.score(cells)

    offsets = pixel_grid(responses) - REACH
    spread = _MOTION_SPREAD * (1 + 0.1 * tracks.hidden + 1 / tracks.age)[:, None, None]
    weighted = responses.relu() * (-offsets.square().sum(0) / (2 * spread**2)).exp()
    claims, where = (weighted * (weighted == F.max_pool2d(weighted, 3, 1, 1))).flatten(1).topk(_PEAKS)
    padded = F.pad(responses, (1, 1, 1, 1), mode="replicate")
    across = _vertex(padded[:, 1:-1, :-2], responses, padded[:, 1:-1, 2:])
    down = _vertex(padded[:, :-2, 1:-1], responses, padded[:, 2:, 1:-1])
    shifts = take((offsets + torch.stack([across, down], 1)).flatten(2).mT, where)
    centres = expected[:, None] + shifts * layout.cell_sizes(tracks.sizes)[:, None]

    claims = claims / (tracks.usual.where(tracks.usual > 0, 1) * (1 + 0.2 * (tracks.hidden > 0)))[:, None]
    choice, free = assign(boxes_at(centres, tracks.sizes[:, None]), claims)
    return take(centres, choice)[:, 0], take(responses.flatten(1), take(where, choice))[:, 0], free


def assign(boxes: Tensor, claims: Tensor) -> tuple[Tensor, Tensor]:
    """Gives each track one of its ``boxes`` (Tensor[K, M, 4]), best first, so that no two hold one object.

    Returns:
        Each track's choice (Tensor[K, 1]), and whether it won it (Tensor[K]).
    """
    rows = torch.arange(len(boxes), device=boxes.device)
    choice, beaten = torch.zeros_like(rows)[:, None], torch.zeros_like(rows, dtype=torch.bool)
    for _ in range(boxes.shape[1]):
        choice = choice + beaten[:, None]
        chosen, claim = take(boxes, choice), take(claims, choice)
        stronger = (claim < claim.T) | ((claim == claim.T) & (rows < rows[:, None]))
        beaten = (stronger & (iou(chosen, chosen[:, 0]) > _SAME_PLACE)).any(1)
    return choice, ~beaten & (claim[:, 0] > 0)


def _contrast(likelihood: Tensor, layout: Layout) -> Tensor:
    """The mean of ``likelihood`` in the box at each position, less half of its mean in the margin."""
    inside = F.pad(likelihood.new_ones(1, 1, *layout), (MARGIN,) * 4)
    return F.conv2d(likelihood, inside / inside.sum() - 0.5 * (1 - inside) / (1 - inside).sum())[:, 0]


def _vertex(before: Tensor, middle: Tensor, after: Tensor) -> Tensor:
    """Where the parabola through three scores, one step apart, peaks."""
    return ((after - before) / (2 * (2 * middle - before - after)).clamp(min=1e-3)).clamp(-1, 1)


def _measure_size(tracks: Tracks, centres: Tensor, image: Tensor, detector: Detector) -> tuple[Tensor, Tensor]:
    """The change in log width and height (Tensor[K, 2]) that fits better, and the detector's score."""
    trials = centres.new_tensor([[0, 0], [-1, -1], [1, 1], [-1, 1], [1, -1]]) * _SIZE_STEP
    sizes = (tracks.sizes[:, None] * trials.exp()).flatten(0, 1)
    patches = detector.layout.cut(image, centres[:, None].expand(-1, 5, -1).flatten(0, 1), sizes, MARGIN)
    cells = describe(patches)
    colours = colour_likelihood(tracks.histograms[:, None].expand(-1, 5, -1, -1).flatten(0, 1), patches)
    cover = (colours[..., 1:-1, 1:-1].mean((1, 2, 3)).view(-1, 5) - _TAU) * trials.sum(1).exp()
    likeness = detector.score(cells).view(-1, 5)
    scores = (
        (cells.appearance.unflatten(0, (-1, 5)) * tracks.filters[:, None]).sum((2, 3, 4))
        + _SIZE_KIND * likeness
        + _SIZE_COLOUR * cover
    )
    same, smaller, larger, taller, wider = scores.split(1, 1)
    growth = (
        _SIZE_GAIN * _vertex(smaller, same, larger) * trials[2]
        + _ASPECT_GAIN * _vertex(taller, same, wider) * trials[4]
    )
    return growth, likeness.amax(1)


def _learn(tracks: Tracks, image: Tensor, trust: Tensor, layout: Layout) -> Tracks:
    patches = layout.cut(image, tracks.centres, tracks.sizes, SEARCH_MARGIN)
    rate = (trust * (1 / (4 + tracks.age)).clamp(min=_LEARNING_RATE))[:, None, None]
    cells = describe(patches)
    templates = tracks.templates.lerp(cells.appearance, rate[:, None])
    masks = tracks.masks.lerp(
        object_masks(colour_likelihood(tracks.histograms, patches), cells.foreground), rate[:, None]
    )
    histograms = tracks.histograms.lerp(colour_histograms(patches, layout), rate)
    return replace(
        tracks,
        templates=templates,
        masks=masks,
        filters=fit_filters(templates, masks),
        histograms=histograms,
        age=tracks.age + trust,
    )
