"""Finding look-alikes in the marked frame, as in Qi et al."""

import kornia
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import clip_boxes_to_image, nms

from torchtubes.discovery.paper import windows
from torchtubes.ops.boxes import iom, sides
from torchtubes.ops.components import mask_components
from torchtubes.ops.hog import strongest_gradients
from torchtubes.ops.svm import LinearSVMs, train_svms

SCALES = (0.5, 1.0, 2.0)
POSITIVES, NEGATIVES = 50, 200
STEPS_PER_CELL = 4  # gradients are compared pixel by pixel, so a window one cell off matches nothing
MIN_EDGE_PIXELS = 10
MARGIN = 10


def find_look_alikes(
    grey: Tensor, box: Tensor, threshold: float, limit: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """``box``, then the windows that score over ``threshold`` times as much, and their scores relative to it."""
    svm = train_window_svm(grey, box, generator)
    template = _magnitudes(windows.patches(grey, box[None])).flatten()
    own = svm.score(windows.describe(grey, box[None])).sigmoid()[0] + 1  # the box matches its own gradients fully

    boxes, scores = [box[None]], [torch.full_like(own, torch.inf)]  # the marked box survives suppression
    stride = windows.CELL // STEPS_PER_CELL
    for scale in SCALES:
        size = sides(box) * scale
        width, height = size.tolist()
        if width > grey.shape[-1] or height > grey.shape[-2]:
            continue
        grid = windows.slide(grey, (width, height), svm.weights, steps_per_cell=STEPS_PER_CELL)
        views = _magnitudes(windows.stretch(grey, (width, height)))[0]
        views = views.unfold(0, windows.SIDE, stride).unfold(1, windows.SIDE, stride)
        similarity = torch.cat([position_gradient_similarity(template, rows.flatten(2)) for rows in views.split(1)])
        boxes.append(windows.grid_boxes(grid, size))
        scores.append(((grid.scores + svm.biases).sigmoid() + similarity).flatten())  # Eq. 3

    relative = torch.cat(scores) / own
    passed = relative > threshold
    found, relative = torch.cat(boxes)[passed], relative[passed]
    kept = nms(found, relative, 0.3)[: 8 * limit]
    # A half-size window inside a better one has an IoU of only 0.25 with it.
    kept = kept[~(iom(found[kept, None], found[kept]) > 0.5).tril(-1).any(1)][:limit]
    return torch.cat([box[None], refit_to_edges(grey, found[kept[1:]])]), relative[kept].clamp(max=1)


def train_window_svm(grey: Tensor, box: Tensor, generator: torch.Generator) -> LinearSVMs:
    positives = windows.shifted_windows(box, POSITIVES, generator)
    negatives = windows.random_windows(grey, box, NEGATIVES, 0.5, generator, SCALES)
    costs = torch.cat([box.new_ones(1, POSITIVES), -box.new_ones(1, NEGATIVES)], 1)
    return train_svms(windows.describe(grey, torch.cat([positives, negatives])), costs, bias_scale=1.0)


def position_gradient_similarity(template: Tensor, candidates: Tensor) -> Tensor:
    """Eq. 2: the intersection of gradient magnitudes (Tensor[..., 1600]) that each sum to one."""
    return torch.minimum(F.normalize(template, p=1, dim=-1), F.normalize(candidates, p=1, dim=-1)).sum(-1)


def refit_to_edges(grey: Tensor, boxes: Tensor) -> Tensor:
    """Fits each box to the continuous Canny edges inside it, plus a margin. A box without edges stays as it is."""
    edges = _canny(grey)
    refitted = boxes.clone()
    for row, (left, top, right, bottom) in enumerate(boxes.round().long().clamp(min=0).tolist()):
        labels = mask_components(edges[top:bottom, left:right]) + 1
        continuous = (labels > 0) & (labels.flatten().bincount()[labels] >= MIN_EDGE_PIXELS)
        points = continuous.nonzero().flip(1) + labels.new_tensor([left, top])
        if len(points):
            refitted[row] = torch.cat([points.amin(0) - MARGIN, points.amax(0) + 1 + MARGIN])
    return clip_boxes_to_image(refitted, (grey.shape[-2], grey.shape[-1]))


def _canny(grey: Tensor) -> Tensor:
    blurred = kornia.filters.gaussian_blur2d(grey[None], (7, 7), (1.4, 1.4))
    peak = kornia.filters.spatial_gradient(blurred, normalized=False).square().sum(2).sqrt().amax()
    # kornia's thresholds are absolute, so the image is scaled to make them shares of its peak.
    _, edges = kornia.filters.canny(grey[None] / peak.clamp(min=1e-6), 0.1, 0.2, (7, 7), (1.4, 1.4))
    return edges[0, 0] > 0.5


def _magnitudes(images: Tensor) -> Tensor:
    return torch.hypot(*strongest_gradients(images))
