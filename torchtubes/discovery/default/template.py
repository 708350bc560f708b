"""The marked object's filter and colours: where they fit a frame best, and at what size."""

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
from torchtubes.discovery.default.propagation import Mask
from torchtubes.discovery.patches import constant
from torchtubes.ops.images import pixel_grid
from torchtubes.ops.kernels import pad_edges

_FILTER, _COLOUR, _MOVING_COLOUR, _KIND = 0.6, 0.5, 1.0, 0.2  # each cue's weight in the response
_MASK = 0.6  # of the response, where no neighbour shares the mask
_SIZE_STEP = 0.08
_SIZE_TRIALS = ((0, 0), (-1, -1), (1, 1), (-1, 1), (1, -1))
_SIZE_KIND, _SIZE_COLOUR = 0.4, 2.0  # against 1 for the filter
_SIZE_GAIN, _ASPECT_GAIN = 0.7, 0.05
_WORTH_COVERING = 0.33  # the colour likelihood above which a cell pulls the box outwards


class Template:
    """Running means of the search region round an object. A ``centre`` and a ``size`` are Tensor[2] each."""

    def __init__(self, layout: Layout, image: Tensor, centre: Tensor, size: Tensor, mask: Mask | None = None) -> None:
        self.layout = layout
        patch = self._cut(image, centre, size, mask)
        cells, self.histograms = describe(patch), colour_histograms(patch, layout)
        self.cells = cells.appearance
        self.support = object_masks(colour_likelihood(self.histograms, patch), cells.foreground)
        self.filter = fit_filters(self.cells, self.support)

    def learn(self, image: Tensor, centre: Tensor, size: Tensor, mask: Mask | None, rate: Tensor) -> None:
        patch = self._cut(image, centre, size, mask)
        cells = describe(patch)
        self.cells = self.cells.lerp(cells.appearance, rate)
        self.support = self.support.lerp(
            object_masks(colour_likelihood(self.histograms, patch), cells.foreground), rate
        )
        self.histograms = self.histograms.lerp(colour_histograms(patch, self.layout), rate)
        self.filter = fit_filters(self.cells, self.support)

    def locate(
        self, image: Tensor, centre: Tensor, size: Tensor, mask: Mask | None, detector: Detector, spread: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The best centre, which is expected within ``spread`` cells of ``centre``, and the response there."""
        patch = self._cut(image, centre, size)
        cells = describe(patch)
        colours = self._contrast(
            colour_likelihood(self.histograms, patch) * (_COLOUR + _MOVING_COLOUR * cells.foreground)
        )
        responses = _FILTER * respond(self.filter, cells.appearance) + colours + _KIND * detector.score(cells)
        if mask is not None:
            region = self.layout.regions(centre[None], size[None], SEARCH_MARGIN)
            covered = 2 * self._contrast(mask.cut(region, cells.foreground.shape[2:]))
            responses = responses.lerp(covered, _MASK * mask.purity() ** 2)

        offsets, padded = pixel_grid(responses) - REACH, pad_edges(responses, 1)
        best = (responses.relu() * (-offsets.square().sum(0) / (2 * spread**2)).exp()).flatten().argmax(0, keepdim=True)
        across = _vertex(padded[:, 1:-1, :-2], responses, padded[:, 1:-1, 2:])
        down = _vertex(padded[:, :-2, 1:-1], responses, padded[:, 2:, 1:-1])
        shift = (offsets + torch.cat([across, down])).flatten(1).T[best]
        return centre + (shift * self.layout.cell_sizes(size[None]))[0], responses.flatten()[best][0]

    def measure_size(self, image: Tensor, centre: Tensor, size: Tensor, detector: Detector) -> tuple[Tensor, Tensor]:
        """The change in log width and height (Tensor[2]) that fits better, and the detector's score."""
        trials = constant(_SIZE_TRIALS, image.device) * _SIZE_STEP
        patches = self.layout.cut(image, centre.expand_as(trials), size * trials.exp(), MARGIN)
        cells = describe(patches)
        colours = colour_likelihood(self.histograms.expand(len(trials), -1, -1), patches)
        # Foreground has no say here: its blur and ghosts would inflate the box.
        match = (cells.appearance * (self.filter + _SIZE_KIND * detector.template)).sum((1, 2, 3))
        cover = (colours[..., MARGIN:-MARGIN, MARGIN:-MARGIN].mean((1, 2, 3)) - _WORTH_COVERING) * trials.sum(1).exp()
        same, smaller, larger, taller, wider = match + _SIZE_COLOUR * cover
        growth = _SIZE_GAIN * _vertex(smaller, same, larger) * trials[2]
        return growth + _ASPECT_GAIN * _vertex(taller, same, wider) * trials[4], detector.score(cells).amax()

    def _cut(self, image: Tensor, centre: Tensor, size: Tensor, mask: Mask | None = None) -> Tensor:
        """``mask`` takes the place of the foreground, which neighbours share and stillness hides."""
        patch = self.layout.cut(image, centre[None], size[None], SEARCH_MARGIN)
        if mask is not None:
            patch[:, 3:] = mask.cut(self.layout.regions(centre[None], size[None], SEARCH_MARGIN), patch.shape[2:])
        return patch

    def _contrast(self, likelihood: Tensor) -> Tensor:
        """The mean of ``likelihood`` in the box at each position, less half of its mean in the margin."""
        inside = F.pad(likelihood.new_ones(1, 1, *self.layout), (MARGIN,) * 4)
        return F.conv2d(likelihood, inside / inside.sum() - 0.5 * (1 - inside) / (1 - inside).sum())[:, 0]


def _vertex(before: Tensor, middle: Tensor, after: Tensor) -> Tensor:
    """Where the parabola through three scores, one step apart, peaks."""
    return ((after - before) / (2 * (2 * middle - before - after)).clamp(min=1e-3)).clamp(-1, 1)
