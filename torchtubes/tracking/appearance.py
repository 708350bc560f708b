"""Embeddings that tell the individuals of one shot apart."""

import torch
from einops import rearrange, reduce
from torch import Tensor

from torchtubes.ops.boxes import centres, sides
from torchtubes.ops.images import sample_boxes

_SAMPLES = 12  # across a box
_BANDS = 4  # from top to bottom
_CORE = (0.6, 0.9)  # of a box's width and height. The rest shows the scene
_QUANTILES = (0.1, 0.5, 0.9)
_SHRINKAGE = 0.05
_LEAST_CHANGE = 0.01  # of a channel


def box_colours(images: Tensor, boxes: Tensor) -> Tensor:
    """The colours in ``boxes`` (Tensor[B, N, 4]) by band and by quantile, as Tensor[B, N, C] in 0..1."""
    middles, reach = centres(boxes), sides(boxes) * boxes.new_tensor(_CORE) / 2
    pixels = sample_boxes(images.float(), torch.cat([middles - reach, middles + reach], 2), _SAMPLES) / 255
    bands = reduce(pixels, "b c n (band y) x -> b n (c band)", "mean", band=_BANDS)
    ranked = pixels.flatten(3).sort(3).values[..., [int(share * _SAMPLES**2) for share in _QUANTILES]]
    return torch.cat([bands, rearrange(ranked, "b c n q -> b n (c q)")], 2)


def whiten(values: Tensor, pairs: Tensor) -> Tensor:
    """Maps ``values`` (Tensor[D, C]) so that the ``pairs`` (Tensor[2, L]), each of one object, lie about 1 apart.

    What changes with an object's pose and place shrinks, and what stays with it stands out.
    """
    values, count, channels = values.double(), max(1, pairs.shape[1]), values.shape[1]
    changes = values[pairs[0]] - values[pairs[1]]
    covariance = changes.T @ changes / count
    shrinkage = min(1, _SHRINKAGE + channels / count)  # a few pairs say little of how channels go together
    variances = shrinkage * covariance.diagonal() + _LEAST_CHANGE**2
    root, _ = torch.linalg.cholesky_ex(channels * ((1 - shrinkage) * covariance + variances.diag()))
    return torch.linalg.solve_triangular(root, values.T, upper=False).T.float()
