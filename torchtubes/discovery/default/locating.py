"""Where each track's object is in a frame, and how large."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.default.appearance import REACH, SEARCH_MARGIN, colour_likelihood, respond
from torchtubes.discovery.default.detector import Detector
from torchtubes.discovery.default.features import MARGIN, Layout, describe
from torchtubes.discovery.default.propagation import Mask
from torchtubes.discovery.default.tracks import Tracks
from torchtubes.discovery.patches import boxes_at, constant
from torchtubes.ops.boxes import iou, take
from torchtubes.ops.images import pixel_grid
from torchtubes.ops.kernels import pad_edges

_FILTER, _COLOUR, _MOVING_COLOUR, _KIND = 0.6, 0.5, 1.0, 0.2  # each cue's weight in the response
_MASK = 0.6  # of the response, where no neighbour shares the mask
_MOTION_SPREAD = 4.0  # cells
_PEAKS = 4
_SAME_PLACE = 0.5  # the IoU at which two boxes hold one object
_GROWN_UP = 50  # frames
_SIZE_STEP = 0.08
_SIZE_TRIALS = ((0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1))
_SIZE_KIND, _SIZE_COLOUR = 0.4, 2.0  # against 1 for the filter
_SIZE_GAIN, _ASPECT_GAIN = 0.7, 0.05
_WORTH_COVERING = 0.33  # the colour likelihood above which a cell pulls the box outwards


def locate(
    tracks: Tracks, expected: Tensor, image: Tensor, detector: Detector, mask: Mask | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each track's best centre, the response there, and whether no other track has a better claim to it.

    ``mask`` is that of the first track's object.
    """
    layout = detector.layout
    patches = layout.cut(image, expected, tracks.sizes, SEARCH_MARGIN)
    cells = describe(patches)
    colours = _contrast(
        colour_likelihood(tracks.histograms, patches) * (_COLOUR + _MOVING_COLOUR * cells.foreground), layout
    )
    responses = _FILTER * respond(tracks.filters, cells.appearance) + colours + _KIND * detector.score(cells)
    if mask is not None:
        region = layout.regions(expected[:1], tracks.sizes[:1], SEARCH_MARGIN)
        covered = 2 * _contrast(mask.cut(region, cells.foreground.shape[2:]), layout)
        responses[:1] = responses[:1].lerp(covered, _MASK * mask.purity() ** 2)

    offsets = pixel_grid(responses) - REACH
    spread = _MOTION_SPREAD * (1 + 0.1 * tracks.hidden + 1 / tracks.age)[:, None, None]
    weighted = responses.relu() * (-offsets.square().sum(0) / (2 * spread**2)).exp()
    claims, where = (weighted * (weighted == F.max_pool2d(weighted, 3, 1, 1))).flatten(1).topk(_PEAKS)
    padded = pad_edges(responses, 1)
    across = _vertex(padded[:, 1:-1, :-2], responses, padded[:, 1:-1, 2:])
    down = _vertex(padded[:, :-2, 1:-1], responses, padded[:, 2:, 1:-1])
    shifts = take((offsets + torch.stack([across, down], 1)).flatten(2).mT, where)
    centres = expected[:, None] + shifts * layout.cell_sizes(tracks.sizes)[:, None]

    # A young track fits its object closely, but may be no more than a second view of an older track's object.
    # The longer a track has hidden, the likelier it is that what it sees belongs to another.
    standing = tracks.age.clamp(max=_GROWN_UP).log1p() * (1 - 0.15 * tracks.hidden.sqrt()).clamp(min=0.1)
    claims = claims * (standing / tracks.usual.where(tracks.usual > 0, 1))[:, None]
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


def measure_size(tracks: Tracks, centres: Tensor, image: Tensor, detector: Detector) -> tuple[Tensor, Tensor]:
    """The change in log width and height (Tensor[K, 2]) that fits better, and the detector's score."""

    def each_trial(values: Tensor) -> Tensor:
        return values[:, None].expand(-1, len(_SIZE_TRIALS), *values.shape[1:]).flatten(0, 1)

    trials = constant(_SIZE_TRIALS, image.device) * _SIZE_STEP
    sizes = (tracks.sizes[:, None] * trials.exp()).flatten(0, 1)
    patches = detector.layout.cut(image, each_trial(centres), sizes, MARGIN)
    cells = describe(patches)
    colours = colour_likelihood(each_trial(tracks.histograms), patches)[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
    # Foreground has no say here: its blur and ghosts would inflate the box.
    templates = each_trial(tracks.filters) + _SIZE_KIND * detector.template
    match = (cells.appearance * templates).sum((1, 2, 3)).view(-1, len(trials))
    cover = (colours.mean((2, 3)).view_as(match) - _WORTH_COVERING) * trials.sum(1).exp()
    scores = match + _SIZE_COLOUR * cover
    same, smaller, larger, taller, wider = scores.split(1, 1)
    growth = _SIZE_GAIN * _vertex(smaller, same, larger) * trials[2]
    growth = growth + _ASPECT_GAIN * _vertex(taller, same, wider) * trials[4]
    return growth, detector.score(cells).view_as(match).amax(1)


def _contrast(likelihood: Tensor, layout: Layout) -> Tensor:
    """The mean of ``likelihood`` in the box at each position, less half of its mean in the margin."""
    inside = F.pad(likelihood.new_ones(1, 1, *layout), (MARGIN,) * 4)
    return F.conv2d(likelihood, inside / inside.sum() - 0.5 * (1 - inside) / (1 - inside).sum())[:, 0]


def _vertex(before: Tensor, middle: Tensor, after: Tensor) -> Tensor:
    """Where the parabola through three scores, one step apart, peaks."""
    return ((after - before) / (2 * (2 * middle - before - after)).clamp(min=1e-3)).clamp(-1, 1)
