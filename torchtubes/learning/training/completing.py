"""Boxing the objects in a view that motion missed: those at rest, in a crowd, or seen from another side.

The probe says where they may be, and a segmenter outlines what is there. An outline counts only if it closely resembles
an object that did move.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.appearance.dino import PATCH
from torchtubes.learning.model.groups import pool_tokens
from torchtubes.learning.model.network import apply_probe
from torchtubes.learning.training.examples import SAME_KIND, nearest_example
from torchtubes.learning.training.views import Picture, read_examples, read_picture, write_view
from torchtubes.ops.boxes import area, enlarge, iom, iou
from torchtubes.ops.images import max_blur, pixel_grid
from torchtubes.segmentation.objects import Segmenter, mask_boxes

_MAX_POINTS = 16
_PATCH_LIKENESS, _LIKENESS, _FULL_LIKENESS = SAME_KIND, 0.75, 0.85  # cosines to the nearest example
_MOST_TRUST = 0.8  # less than motion's best boxes have
_LEAST_QUALITY = 0.5
_MIN_SIZE = 20  # pixels. A smaller object's tokens say little of its outline
_DISPUTED = (0.2, 0.6)  # IoU with an unsure box: too large for a member of that crowd, too small for that object
_TAKEN, _APART = 0.5, 0.2  # of the smaller of two boxes, and of two masks


def completed_file(view: Path) -> Path:
    return view.with_stem(f"{view.stem}-completed")


def complete_views(
    views: Sequence[Path], probe: Tensor, examples: Tensor, segmenter: Segmenter, progress: Callable[[int], None]
) -> None:
    """Writes each view's :func:`completed_file`. The segmenter runs on the device of the ``probe``."""
    examples = examples.to(probe.device)
    for view in views:
        (picture, tokens), (_, names) = read_picture(view), read_examples([view])
        picture = complete(picture, tokens.to(probe.device), probe, examples, segmenter)
        write_view(completed_file(view), picture, tokens, names)
        progress(1)


@torch.no_grad()
def complete(picture: Picture, tokens: Tensor, probe: Tensor, examples: Tensor, segmenter: Segmenter) -> Picture:
    """The picture with more boxes after its own. ``examples`` (Tensor[N, C]) are pooled tokens of trusted boxes."""
    labels, objectness = picture.labels, apply_probe(tokens[None], probe)
    settled = torch.cat([labels.boxes, labels.rejected, labels.ignored]).to(tokens.device)
    if picture.complete or not len(points := _points(tokens, objectness, settled, examples)):
        return picture
    answers = segmenter(picture.pixels[None].to(tokens.device), points.repeat(1, 2)[None])
    logits, quality = (part.flatten(0, 2) for part in answers)
    boxes = mask_boxes(logits > 0) * picture.pixels.shape[1] / logits.shape[1]
    likeness = nearest_example(pool_tokens(tokens[None], boxes[None])[0], examples)[0]

    pixels = (logits > 0).flatten(1).float()  # [M, h w]
    usable = (likeness > _LIKENESS) & (quality > _LEAST_QUALITY) & (area(boxes) >= _MIN_SIZE**2)
    usable &= pixels @ F.interpolate(objectness, logits.shape[1:], mode="bilinear").flatten() > 0
    usable &= (iom(boxes[:, None], settled) < _TAKEN).all(1)
    # A shirt resembles a person too, so the largest outline wins.
    order = (area(boxes) * usable).argsort(descending=True, stable=True)
    pixels = pixels[order]
    clashes = pixels @ pixels.T > _APART * torch.minimum(*(pixels.sum(1).unsqueeze(dim) for dim in (0, 1)))
    fit = iou(boxes[:, None], labels.unsure.to(tokens.device))
    usable &= ~((fit > _DISPUTED[0]) & (fit < _DISPUTED[1])).any(1)  # only now, so that its parts stay beaten
    rows = order[usable[order] & ~clashes.triu(1).any(0)]

    trust = _MOST_TRUST * ((likeness[rows] - SAME_KIND) / (_FULL_LIKENESS - SAME_KIND)).clamp(max=1)
    labels = labels._replace(
        boxes=torch.cat([labels.boxes, boxes[rows].cpu()]), trust=torch.cat([labels.trust, trust.cpu()])
    )
    masks = [logits[rows].sigmoid().cpu()]  # a view with no box has had none
    return picture._replace(labels=labels, masks=torch.cat(masks if picture.masks is None else [picture.masks, *masks]))


def _points(tokens: Tensor, objectness: Tensor, settled: Tensor, examples: Tensor) -> Tensor:
    """The middles (Tensor[P, 2]) of patches that look like an object's, away from the ``settled`` boxes."""
    places, near = PATCH * (pixel_grid(objectness[0, 0]).flatten(1).T + 0.5), enlarge(settled, 1, PATCH / 2)[:, None]
    is_free = ~((places >= near[..., :2]) & (places <= near[..., 2:])).all(2).any(0) & (objectness.flatten() > 0)
    likeness = (nearest_example(tokens.flatten(1).T, examples)[0] * is_free).view_as(objectness)
    # Peaks come first, so that a large object does not take all the points.
    merit = ((likeness > _PATCH_LIKENESS) * (likeness + (likeness == max_blur(likeness, 1)))).flatten()
    best = merit.topk(min(_MAX_POINTS, len(merit)))
    return places[best.indices[best.values > 0]]
