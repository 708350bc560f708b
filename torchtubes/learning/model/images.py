"""The images that users hand to the detector, as it takes them."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchtubes.errors import InputError

AnyImage = Tensor | np.ndarray | Image.Image

_BRIGHTEST_IN_0_TO_1 = 4.0  # resizing and jitter overshoot 1. In 0..255, an image that stays below this is black
_LOWEST, _HIGHEST = -128, 384  # half the range beyond either end. ImageNet's normalisation goes twice the range below


def as_pixels(image: AnyImage, device: torch.device) -> Tensor:
    """float32 Tensor[3, H, W] in 0..255."""
    if isinstance(image, Image.Image):
        image = np.asarray(image if image.mode.startswith(("I", "F")) else image.convert("RGB"))
    if isinstance(image, np.ndarray) and image.dtype.kind in "uif":
        channels_last = image.ndim == 3 and image.shape[2] == 3
        image = torch.from_numpy((image.transpose(2, 0, 1) if channels_last else image).copy())
    if not isinstance(image, Tensor):
        raise InputError(f"Give a list of images, each a tensor, a NumPy array or a PIL image, got {type(image)}.")
    if image.ndim != 3 or len(image) != 3 or not (image.is_floating_point() or image.dtype == torch.uint8):
        raise InputError(
            "Give a list of RGB images in floats or uint8, each [3, H, W] or in NumPy [H, W, 3], "
            f"got {image.dtype} {list(image.shape)}."
        )
    pixels = image.to(device).float()
    if image.is_floating_point():
        pixels = pixels * torch.where(pixels.amax() > _BRIGHTEST_IN_0_TO_1, 1, 255)
        if not torch.compiler.is_compiling() and not ((pixels >= _LOWEST) & (pixels <= _HIGHEST)).all():
            raise InputError(
                f"An image has values from {float(image.min()):.3g} to {float(image.max()):.3g}. "
                "Give them in 0..1 or 0..255: the detector normalises them itself."
            )
    return pixels
