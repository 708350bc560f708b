"""Per-pixel work: colour spaces, the pixel graph, and the histogram bins of colour and texture."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from kornia.color import rgb_to_hsv, rgb_to_lab
from torch import Tensor

from torchtubes.ops.hot import hot
from torchtubes.proposals.graph import Graph, slots

P = dict(blur=0.1, cb=16)


def _hsv(rgb: Tensor) -> Tensor:
    h, s, v = rgb_to_hsv(rgb).unbind(1)
    return torch.stack([v, h / (2 * torch.pi), s], 1)


def _lab(rgb: Tensor) -> Tensor:
    lightness, a, b = rgb_to_lab(rgb).unbind(1)
    return torch.stack([lightness / 100, a / 100 + 0.5, b / 100 + 0.5], 1)


def _rgi(rgb: Tensor) -> Tensor:
    total = rgb.sum(1, keepdim=True)
    return torch.cat([total / 3, (rgb[:, :2] + 0.02) / (total + 0.06) * 2 - 1 / 6], 1)


SPACES: dict[str, Callable[[Tensor], Tensor]] = {"hsv": _hsv, "lab": _lab, "rgi": _rgi, "rgb": lambda rgb: rgb}


@hot
def colour_planes(images: Tensor, spaces: tuple[str, ...]) -> Tensor:
    rgb = images.float().contiguous() / 255
    planes = torch.stack([SPACES[name](rgb) for name in spaces], 1).flatten(0, 1)
    return planes.mul_(255).round_().clamp_(0, 255)


@hot
def pixel_graph(planes: Tensor) -> Graph:
    graphs, _, height, width = planes.shape
    sums = F.pad(planes, (0, 0, 0, 0, 1, 0), value=1).flatten(2).transpose(1, 2).contiguous()
    index = slots(sums).view(graphs, height, width)
    first = torch.cat([index[:, :, :-1].flatten(1), index[:, :-1].flatten(1)], 1)
    second = torch.cat([index[:, :, 1:].flatten(1), index[:, 1:].flatten(1)], 1)
    contrast = torch.cat([planes.diff(dim=dim).square_().sum(1).flatten(1) for dim in (3, 2)], 1).sqrt_().round_()
    return Graph(sums, first, second, torch.ones_like(contrast), contrast)


@hot
def histogram_bins(planes: Tensor) -> Tensor:
    colour = planes[:, :3]
    padded = F.pad(colour, (1, 1, 1, 1), mode="replicate")
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    across, down = dx.abs(), dy.abs()
    orientation = (across - down).sign_().clamp_(min=0) + (dx * dy).sign_().clamp_(min=0) * 2
    strength = (across + down).mul_(0.25).add_(1).log2_().floor_().clamp_(max=3)
    bins = torch.cat([(colour / 16).floor_(), orientation + 4 * strength], 1)
    return bins.flatten(2)
