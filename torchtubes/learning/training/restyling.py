"""Redrawing motion's boxes as a labelled set would draw them, so that the two do not teach against each other.

Motion may box a fly's body where the set takes in its legs. A head that has seen only the set knows its style, but not
the videos' scenery. So motion says which of that head's boxes are real, and the head says where their edges lie.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.learning.model.groups import pool_tokens
from torchtubes.learning.model.head import Ensemble, peaks
from torchtubes.learning.model.network import CANDIDATES
from torchtubes.learning.training.examples import SAME_KIND, nearest_example
from torchtubes.learning.training.views import Picture, read_examples, read_picture, write_view
from torchtubes.ops.boxes import clip, iom, iou, sides

_CLEAR_SCORE = 0.35
_MEETS = 0.5  # of the smaller box's area, so that a part meets its whole and a crowd its members
_SAME_OUTLINE = 0.5  # IoU


def restyled_file(view: Path) -> Path:
    return view.with_stem(f"{view.stem}-restyled")


def restyle_views(views: Sequence[Path], head: Ensemble, examples: Tensor, progress: Callable[[int], None]) -> None:
    """Writes each view's :func:`restyled_file`. ``examples`` (Tensor[N, C]) are the set's."""
    for view in views:
        (picture, tokens), (_, names) = read_picture(view), read_examples([view])
        pooled = pool_tokens(tokens[None], picture.labels.boxes[None])[0]
        of_a_class = nearest_example(pooled, examples)[0] > SAME_KIND
        picture, rows = restyle(picture, _clear_boxes(picture, tokens, head), of_a_class)
        names += [None] * len(pooled)  # only the first boxes' names are stored
        write_view(restyled_file(view), picture, tokens, [names[row] for row in rows.tolist()])
        progress(1)


def restyle(picture: Picture, found: Tensor, of_a_class: Tensor) -> tuple[Picture, Tensor]:
    """The picture with new boxes, and for each of those, the row of the box that it came from.

    A box that meets none of ``found`` (Tensor[M, 4]) stays, unless it is ``of_a_class`` (bool Tensor[N]): then its
    edges cannot be trusted. A person's boxes, whose trust is 1, always stay.
    """
    labels, is_given = picture.labels, picture.labels.trust == 1
    meets = iom(found[:, None], labels.boxes) > _MEETS  # [M, N]
    is_confirmed = meets.any(1) & ~(meets & is_given).any(1)
    fits = iou(found[is_confirmed, None], labels.boxes) * meets[is_confirmed]
    fit, sources = F.pad(fits, (0, 1), value=-1).max(1)  # the padding serves a picture with no box
    stays = is_given | ~(meets.any(0) | of_a_class)

    rows, boxes = torch.cat([stays.nonzero()[:, 0], sources]), torch.cat([labels.boxes[stays], found[is_confirmed]])
    unsure = [labels.unsure, labels.boxes[~stays & ~meets.any(0)]]
    if not picture.complete:  # what only the head sees may be an object at rest
        unsure.append(found[~meets.any(1)])
    has_mask = F.pad(fit > _SAME_OUTLINE, (int(stays.sum()), 0), value=True)
    masks = None if picture.masks is None else picture.masks[rows] * has_mask[:, None, None]
    labels = labels._replace(boxes=boxes, trust=labels.trust[rows], unsure=torch.cat(unsure))
    return picture._replace(labels=labels, masks=masks), rows


@torch.no_grad()
def _clear_boxes(picture: Picture, tokens: Tensor, head: Ensemble) -> Tensor:
    device = next(head.parameters()).device
    boxes, scores = peaks(head(tokens[None].to(device), picture.pixels[None].to(device)), CANDIDATES)
    boxes = clip(boxes, *picture.pixels.shape[1:])
    boxes = boxes[(scores > _CLEAR_SCORE) & (sides(boxes) >= 1).all(2)].cpu()  # best first
    # On a size that it hardly knows, a head puts several boxes.
    return boxes[~(iom(boxes[:, None], boxes) > _MEETS).triu(1).any(0)]
