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
SMALL_WINDOW_WEIGHT = 0.8  # there are four times as many, so more of them match by chance
GRADIENT_BLUR = 3.0  # pixels of a patch. Eq. 2 compares pixel with pixel, and no two objects have the same pose
MIN_EDGE_PIXELS = 10
MARGIN = 5  # on each side


def find_look_alikes(
    grey: Tensor, box: Tensor, threshold: float, limit: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """``box``, then the windows that look like it, and their scores, where ``box`` has 1."""
    svm = train_window_svm(grey, box, generator)
    template = _magnitudes(windows.patches(grey, box[None]))[0]

    boxes, scores = [box[None]], [box.new_full((1,), torch.inf)]  # the marked box survives suppression
    for scale in SCALES:
        size = sides(box) * scale
        width, height = size.tolist()
        if width > grey.shape[-1] or height > grey.shape[-2]:
            continue
        grid = windows.slide(grey, (width, height), svm.weights)
        views = _magnitudes(windows.stretch(grey, (width, height)))[0]
        views = views.unfold(0, template.shape[0], 1).unfold(1, template.shape[1], 1)
        similarity = torch.stack([position_gradient_similarity(template.flatten(), row.flatten(1)) for row in views])
        combined = ((grid.scores + svm.biases).clamp(max=1) + similarity) / 2  # Eq. 3
        boxes.append(windows.grid_boxes(grid, size))
        scores.append(combined.flatten() * (SMALL_WINDOW_WEIGHT if scale < 1 else 1))

    found, likeness = torch.cat(boxes), torch.cat(scores)
    likeness[1:] *= iom(found[1:], box) <= 0.5
    # The bar follows the best window: copies score nearly 1, and people in other poses little more than clutter.
    best = F.pad(likeness[1:], (0, 1)).amax()
    passed = likeness > threshold * (1 + 2 * best) / 3
    found, likeness = found[passed], likeness[passed]
    kept = nms(found, likeness, 0.3)[: 8 * limit]
    # A half-size window inside a better one has an IoU of only 0.25 with it.
    kept = kept[~(iom(found[kept, None], found[kept]) > 0.5).tril(-1).any(1)][:limit]
    return torch.cat([box[None], refit_to_edges(grey, found[kept[1:]])]), likeness[kept].clamp(max=1)


def train_window_svm(grey: Tensor, box: Tensor, generator: torch.Generator) -> LinearSVMs:
    """Scaled so that its positives score 1 on average, and its negatives 0."""
    positives = windows.shifted_windows(box, POSITIVES, generator)
    negatives = windows.random_windows(grey, box, NEGATIVES, 0.5, generator, SCALES)
    costs = torch.cat([box.new_ones(1, POSITIVES), -box.new_ones(1, NEGATIVES)], 1)
    features = windows.describe(grey, torch.cat([positives, negatives]))
    svm = train_svms(features, costs, bias_scale=1.0)
    high, low = (part.mean() for part in svm.score(features).split([POSITIVES, NEGATIVES]))
    span = (high - low).clamp(min=1e-3)
    return LinearSVMs(svm.weights / span, (svm.biases - low) / span)


def position_gradient_similarity(template: Tensor, candidates: Tensor) -> Tensor:
    """Eq. 2: the intersection of gradient magnitudes (Tensor[..., pixels]) that each sum to one."""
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
    """Blurred, and so taken only once a stride."""
    magnitudes = F.avg_pool2d(torch.hypot(*strongest_gradients(images))[None], windows.STRIDE)
    return kornia.filters.gaussian_blur2d(magnitudes, 7, (GRADIENT_BLUR / windows.STRIDE,) * 2)[0]
