"""Whether an exported image shows a frame, though it was painted, and perhaps resized and compressed again."""

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from torchtubes.annotations.painting import GREY

_LONGEST_SIDE = 512  # pixels, at which the two are compared
_CELL = 8  # pixels; compression keeps the mean colour of such a square
_CELL_TOLERANCE = 16  # levels of 255


def shows(image: Image.Image, frame: Tensor) -> bool:
    """``frame`` is uint8 [3, H, W]. One cell that differs tells two recordings of the same scene apart."""
    width, height = min(image.width, frame.shape[2]), min(image.height, frame.shape[1])
    scale = min(_LONGEST_SIDE / max(width, height), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    own, other = (
        pil_to_tensor(picture.convert("RGB").resize(size, Image.Resampling.BILINEAR)).float()
        for picture in (image, to_pil_image(frame))
    )
    # Paint moves a pixel towards grey, and at its blurred edge only part of the way.
    change, to_grey = own - other, GREY - other
    paint = ((change * to_grey).sum(0) / to_grey.square().sum(0).clamp(min=1)).clamp(0, 1)  # [H, W]
    cells = avg_pool2d(change - paint * to_grey, _CELL, ceil_mode=True, divisor_override=_CELL**2)
    return bool(torch.all(cells.abs() <= _CELL_TOLERANCE))
