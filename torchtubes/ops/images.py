"""Sampling and filtering of image batches. Pixel (x, y) has its centre at integer coordinates."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.kernels import grid_sample, pad_edges


def pixel_grid(like: Tensor) -> Tensor:
    """The (x, y) of every pixel of ``like`` (Tensor[..., H, W]), as Tensor[2, H, W]."""
    rows, columns = (torch.arange(side, device=like.device, dtype=torch.float32) for side in like.shape[-2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"))


def sample(images: Tensor, x: Tensor, y: Tensor, *, outside: str = "border") -> Tensor:
    """Reads ``images`` (Tensor[B, C, H, W]) bilinearly at ``x`` and ``y`` (Tensor[B, h, w] each)."""
    return _read_at(images, torch.stack([x, y], 1), outside)


def warp(images: Tensor, flow: Tensor, *, outside: str = "border") -> Tensor:
    """Reads ``images`` where ``flow`` (Tensor[B, 2, H, W]) points, which brings them back to the flow's frame."""
    return _read_at(images, pixel_grid(flow) + flow, outside)


def _read_at(images: Tensor, points: Tensor, outside: str) -> Tensor:
    """Overwrites ``points`` (Tensor[B, 2, h, w]). Interleaving x and y would take as long as the sampling itself."""
    for axis, side in enumerate((images.shape[3], images.shape[2])):
        points[:, axis].mul_(2 / side).add_(1 / side - 1)
    return grid_sample(images, points.permute(0, 2, 3, 1), outside)


def box_blur(images: Tensor, radius: int) -> Tensor:
    """The mean over a square of side 2·radius + 1, with edges repeated."""
    side = 2 * radius + 1
    padded = pad_edges(images, radius)
    if radius > 3:
        return F.avg_pool2d(F.avg_pool2d(padded, (1, side), 1), (side, 1), 1)
    # Slices add several times faster than pooling on the CPU, and fuse when compiled.
    height, width = images.shape[-2:]
    rows = padded[:, :, :height] + padded[:, :, 1 : height + 1]
    for offset in range(2, side):
        rows += padded[:, :, offset : offset + height]
    total = rows[..., :width] + rows[..., 1 : width + 1]
    for offset in range(2, side):
        total += rows[..., offset : offset + width]
    return total.div_(side * side)


def middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The median of three."""
    return torch.maximum(torch.minimum(a, b), torch.minimum(torch.maximum(a, b), c))


def median_blur(images: Tensor) -> Tensor:
    """The median of three along rows, then along columns: close to a 3×3 median at a tenth of its cost."""
    padded = pad_edges(images, 1)
    rows = middle(padded[..., :-2], padded[..., 1:-1], padded[..., 2:])
    return middle(rows[..., :-2, :], rows[..., 1:-1, :], rows[..., 2:, :])


def gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """Central differences along x and y."""
    padded = pad_edges(images, 1) * 0.5
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def length(vectors: Tensor) -> Tensor:
    """The Euclidean norm over channels, as Tensor[B, 1, H, W]. ``norm`` is slow on a leading dimension."""
    return vectors.square().sum(1, keepdim=True).sqrt()


def halve(images: Tensor) -> Tensor:
    """The mean of each 2×2 block, as floats. On a CPU, this is several times faster than ``avg_pool2d``."""
    rows = images[..., :-1:2, :].float() + images[..., 1::2, :]
    return (rows[..., :-1:2] + rows[..., 1::2]).div_(4)


def colour_axes(images: Tensor, chroma: float = 0.5) -> Tensor:
    """From RGB to brightness, red against green and blue against yellow, whose noise is about independent.

    The last two are scaled by ``chroma``. By default they span as much as the brightness does.
    """
    red, green, blue = images.unbind(1)
    yellow = red + green
    return torch.stack([(yellow + blue) / 3, (red - green) * chroma, blue.sub(yellow, alpha=0.5) * chroma], 1)


def opponent_colours(frames: Tensor) -> Tensor:
    """The ``colour_axes`` of RGB in 0..255, with brightness in 0..1 and colour at full weight."""
    return colour_axes(frames.float() / 255, chroma=1.0)


def max_blur(images: Tensor, radius: int, across: int | None = None) -> Tensor:
    """The maximum within ``radius`` pixels up and down, and as many or ``across`` pixels sideways."""
    across = radius if across is None else across
    margin = max(radius, across)
    padded = pad_edges(images, margin)
    for dim, reach in ((2, radius), (3, across)):
        padded = padded.narrow(dim, margin - reach, images.shape[dim] + 2 * reach)
        covered = 1
        while covered <= 2 * reach:  # each round doubles the span that a pixel has seen
            step = min(covered, 2 * reach + 1 - covered)
            size = padded.shape[dim] - step
            padded, covered = torch.maximum(padded.narrow(dim, 0, size), padded.narrow(dim, step, size)), covered + step
    return padded


def closing(images: Tensor, radius: int, across: int | None = None) -> Tensor:
    """Fills the dips that are narrower than ``max_blur``'s rectangle. ``images`` must be of a signed type."""
    return -max_blur(-max_blur(images, radius, across), radius, across)


def geodesic_distance(start: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """The cheapest way to reach each pixel, by paths of up to four straight legs.

    Args:
        start (Tensor[B, 1, H, W]): the cost of starting at each pixel.
        across (Tensor[B, 1, H, W - 1]), down (Tensor[B, 1, H - 1, W]): the cost of a step between neighbours.
    """
    distance = start
    tolls = ((3, running_sum(F.pad(across, (1, 0)), 3)), (2, running_sum(F.pad(down, (0, 0, 1, 0)), 2)))
    for dim, toll in tolls * 2:
        onward = (distance - toll).cummin(dim).values + toll
        back = (distance + toll).flip(dim).cummin(dim).values.flip(dim) - toll
        distance = torch.minimum(onward, back)
    return distance.clamp(min=0)


def running_sum(values: Tensor, dim: int) -> Tensor:
    """``cumsum`` in fixed point, as the floating-point one is not deterministic on CUDA."""
    return (values * 65536).round().long().cumsum(dim) / 65536


def sample_boxes(images: Tensor, boxes: Tensor, side: int, *, outside: str = "border") -> Tensor:
    """Resamples each of ``boxes`` (Tensor[B, N, 4]) to a square, as Tensor[B, C, N, side, side]."""
    left, top, right, bottom = boxes[..., None, None].unbind(2)
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    x, y = torch.broadcast_tensors(left + steps * (right - left) - 0.5, top + steps[:, None] * (bottom - top) - 0.5)
    return sample(images, x.flatten(1, 2), y.flatten(1, 2), outside=outside).unflatten(2, (-1, side))
