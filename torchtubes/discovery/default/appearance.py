"""What tells one object from its surroundings: a correlation filter and colour histograms."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.default.features import CELL, MARGIN, Layout
from torchtubes.ops.images import pixel_grid

REACH = 7  # cells that an object is looked for from where it is expected
SEARCH_MARGIN = REACH + MARGIN
_LEVELS = 16  # of each colour channel
_PEAK_WIDTH = 0.75  # cells
_STILL = 0.1  # the weight of what does not move. Scenery in a box is often crisper than the object, and would hold it


def object_masks(colours: Tensor, foreground: Tensor) -> Tensor:
    """How surely each cell of a filter shows the object, from the cells of the search region around it."""
    inner = ((colours + 0.5 * foreground) * _motion_weights(foreground))[
        ..., SEARCH_MARGIN:-SEARCH_MARGIN, SEARCH_MARGIN:-SEARCH_MARGIN
    ]
    return F.pad(inner / inner.amax((2, 3), keepdim=True).clamp(min=0.1 * _STILL), (MARGIN,) * 4)


def fit_filters(templates: Tensor, masks: Tensor) -> Tensor:
    """Filters of the object's size whose response to ``templates`` (Tensor[K, D, H, W]) is one peak at the centre.

    Every other position in the template is a negative, as in background-aware correlation filters (Galoogahi et
    al., ICCV 2017). ADMM alternates least squares for each frequency with fading out what ``masks`` call background.
    """
    height, width = templates.shape[2:]
    x, y = pixel_grid(templates)
    support = (1.3 * masks).clamp(max=1)
    padded_support = F.pad(support, (REACH,) * 4)
    distances = torch.minimum(x, width - x).square() + torch.minimum(y, height - y).square()
    wanted = torch.fft.rfft2((-distances / (2 * _PEAK_WIDTH**2)).exp())
    window = (torch.pi * (x + 0.5) / width).sin() * (torch.pi * (y + 0.5) / height).sin()
    spectra = torch.fft.rfft2((templates - templates.mean((2, 3), keepdim=True)) * window)
    conjugates = spectra.conj().resolve_conj()
    energy = (spectra * conjugates).real.sum(1, keepdim=True)
    penalty = 0.3 * energy.mean((2, 3), keepdim=True) + 1e-3

    slack = torch.zeros_like(templates)
    free = spectra * (wanted / (energy + penalty))
    for _ in range(2):
        unbounded = torch.fft.irfft2(free, (height, width)) + slack
        slack = unbounded * (1 - padded_support)
        start = torch.fft.rfft2(unbounded - 2 * slack)
        free = start + spectra * ((wanted - (conjugates * start).sum(1, keepdim=True)) / (energy + penalty))
    filters = (torch.fft.irfft2(free, (height, width)) + slack)[..., REACH:-REACH, REACH:-REACH] * support
    filters = filters - support * (
        filters.sum((2, 3), keepdim=True) / support.sum((2, 3), keepdim=True).clamp(min=1e-6)
    )
    own = (filters * templates[..., REACH:-REACH, REACH:-REACH]).sum((1, 2, 3), keepdim=True)
    return filters / own.clamp(min=1e-3)


def respond(filters: Tensor, appearance: Tensor) -> Tensor:
    """Each filter's response over its own search region, as Tensor[K, 2 · REACH + 1, 2 · REACH + 1]."""
    size = appearance.shape[2:]
    product = torch.fft.rfft2(appearance) * torch.fft.rfft2(filters, size).conj()
    return torch.fft.irfft2(product.sum(1), size)[:, : 2 * REACH + 1, : 2 * REACH + 1]


def colour_histograms(patches: Tensor, layout: Layout) -> Tensor:
    """The colours in and around the object at the centre of each search patch, as Tensor[K, 2, bins]."""
    bins = _colour_bins(patches[..., ::2, ::2])
    x, y = (pixel_grid(bins) + 0.5) * (2 / CELL) - SEARCH_MARGIN
    x, y = 2 * x / layout.columns - 1, 2 * y / layout.rows - 1
    # Whole-number weights add up to the same sum in any order.
    inside = (64 * (1 - x.square()).relu() * (1 - y.square()).relu() * _motion_weights(patches[:, 3, ::2, ::2])).round()
    weights = torch.stack([inside, (torch.maximum(x.abs(), y.abs()) > 1).expand_as(inside).float()], 1).flatten(2)
    counts = patches.new_zeros(len(bins), 2, _LEVELS**3)
    counts.scatter_add_(2, bins.flatten(1)[:, None].expand(-1, 2, -1), weights)
    return counts / weights.sum(2, keepdim=True)


def colour_likelihood(histograms: Tensor, patches: Tensor) -> Tensor:
    """How much more each cell's colours belong to the object than to its surroundings, as Tensor[K, 1, h, w]."""
    return F.avg_pool2d(pixel_likelihood(histograms, patches[..., ::2, ::2])[:, None], CELL // 2)


def pixel_likelihood(histograms: Tensor, patches: Tensor) -> Tensor:
    """The same for each pixel, as Tensor[K, H, W]."""
    bins = _colour_bins(patches)
    shares = histograms[:, 0] / (histograms.sum(1) + 1e-4)
    return shares.gather(1, bins.flatten(1)).view_as(bins)


def colour_similarity(first: Tensor, second: Tensor) -> Tensor:
    """The Bhattacharyya coefficients of two sets of objects' colours, less their surroundings', as Tensor[K, M]."""
    own = [F.normalize(part[:, 0].square() / (part.sum(1) + 1e-4), p=1).sqrt() for part in (first, second)]
    return own[0] @ own[1].T


def _motion_weights(foreground: Tensor) -> Tensor:
    return _STILL + (1 - _STILL) * foreground


def _colour_bins(patches: Tensor) -> Tensor:
    red, green, blue = (patches[:, :3] * _LEVELS).long().clamp(0, _LEVELS - 1).unbind(1)
    return (red * _LEVELS + green) * _LEVELS + blue
