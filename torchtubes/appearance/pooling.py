"""Reading boxes out of feature maps and frames."""

import torch
import torchvision  # noqa: F401  (registers the operator)
from torch import Tensor

from torchtubes.ops.boxes import enlarge
from torchtubes.ops.images import sample_boxes

CONTEXT = 227 / 195  # R-CNN's 16 px of context around a warped box


def pool_boxes(maps: Tensor, boxes: Tensor, scale: float, side: int) -> Tensor:
    """``roi_align`` of Tensor[B, C, h, w] at ``boxes`` (Tensor[B, N, 4]) times ``scale``: [B, N, C·side·side]."""
    index = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
    rois = torch.cat([index, boxes], 2).flatten(0, 1)
    # The forward kernel is deterministic. torchvision's wrapper swaps it for one that can take tens of GB when
    # deterministic algorithms are on, for the sake of a backward pass that never runs here.
    pooled = torch.ops.torchvision.roi_align(maps.float().contiguous(), rois, scale, side, side, 2, True)
    return pooled.reshape(*boxes.shape[:2], -1)


def warp_crops(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Warps each box and its context to a square, with zeros outside the image: Tensor[B·N, C, side, side]."""
    return sample_boxes(images, enlarge(boxes, CONTEXT), side, outside="zeros").transpose(1, 2).flatten(0, 1)
