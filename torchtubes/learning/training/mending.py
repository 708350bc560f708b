"""Mending motion's boxes in a view with a segmenter: parts grow whole, crowds part, and what is no object is unsure."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from torchtubes.learning.training.views import Picture
from torchtubes.ops.boxes import iou
from torchtubes.segmentation.objects import Segmenter, whole_objects

_SAME_OBJECT = 0.6  # IoU


def mend(picture: Picture, tokens: Tensor, segmenter: Segmenter) -> tuple[Picture, Tensor]:
    """The picture with masks and better boxes, and for each of those, the row of the box that it came from.

    A person's boxes, whose trust is 1, stay as they are. The segmenter runs on the device of ``tokens``.
    """
    labels, device = picture.labels, tokens.device
    with torch.no_grad():
        found = whole_objects(picture.pixels.to(device), labels.boxes.to(device), tokens, segmenter)
    boxes, sureness, masks = (part.cpu() for part in found)
    is_given = labels.trust == 1
    as_given = F.pad(is_given[:, None], (0, boxes.shape[1] - 1))
    trust = torch.where(is_given[:, None], as_given, labels.trust[:, None] * sureness)
    is_whole = (sureness == 1) & ~(as_given & (iou(boxes, labels.boxes[:, None]) < _SAME_OBJECT))
    boxes = torch.where(as_given[..., None], labels.boxes[:, None], boxes)

    rows, places = trust.nonzero(as_tuple=True)
    # Two parts may have grown into one object.
    stays = is_given[rows].index_fill(0, nms(boxes[rows, places], trust[rows, places], _SAME_OBJECT), True)
    rows, places = rows[stays], places[stays]
    # A crowd may have members that were not found.
    unsure = torch.cat([labels.unsure, labels.boxes[(trust > 0).sum(1) != 1]])
    labels = labels._replace(boxes=boxes[rows, places], trust=trust[rows, places], unsure=unsure)
    return picture._replace(labels=labels, masks=(masks * is_whole[..., None, None])[rows, places]), rows
