"""Per-pixel work: the planes of each colour space, the pixel graph, and each pixel's histogram bins."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.kernels import pad_edges
from torchtubes.proposals.colour import SPACES
from torchtubes.proposals.graph import Graph, slots
from torchtubes.runtime.hot import hot

BINS = 16  # per channel, for colour and for texture
MOTION_UNIT = 32  # a flow difference of 1 counts as this many grey levels, and no difference counts for more


@hot
def pixel_planes(images: Tensor, flow: Tensor | None, spaces: tuple[str, ...]) -> Tensor:
    """Each image (Tensor[B, 3, H, W], uint8) in each colour space, followed by its flow (Tensor[B, 2, h, w]) if given.

    Returns:
        Tensor[B * len(spaces), 3 or 5, H, W]: whole numbers; colours run from 0 to 255.
    """
    planes = torch.stack([plane for name in spaces for plane in SPACES[name](images)], 1)
    planes = planes.mul_(255).clamp_(0, 255).unflatten(1, (len(spaces), 3))
    if flow is not None:
        flow = F.interpolate(flow.float().nan_to_num().clamp(-64, 64), images.shape[2:], mode="nearest-exact")
        planes = torch.cat([planes, (flow * MOTION_UNIT)[:, None].expand(-1, len(spaces), -1, -1, -1)], 2)
    return planes.flatten(0, 1).round_()


@hot
def pixel_graph(planes: Tensor) -> Graph:
    """The 4-connected graph with one region per pixel of ``planes`` (Tensor[G, C, H, W]), in reading order."""
    sums = F.pad(planes.flatten(2), (0, 0, 1, 0), value=1)
    index = slots(sums)[0].view(planes.shape[2:])
    first = torch.cat([index[:, :-1].flatten(), index[:-1].flatten()]).expand(len(planes), -1)
    second = torch.cat([index[:, 1:].flatten(), index[1:].flatten()]).expand(len(planes), -1)
    distance = torch.cat([_length(planes.diff(dim=dim)).flatten(1) for dim in (3, 2)], 1)
    return Graph(sums, slots(sums), first, second, F.pad(distance[:, None], (0, 0, 1, 0), value=1))


def _length(step: Tensor) -> Tensor:
    squares = step.square_()
    distance = squares[:, :3].sum(1).sqrt_()
    if step.shape[1] > 3:
        distance += squares[:, 3:].sum(1).sqrt_().clamp_(max=MOTION_UNIT)
    return distance.round_()


@hot
def histogram_bins(planes: Tensor) -> Tensor:
    """Each pixel's colour bin in three channels, then its texture bin in the same three: Tensor[G, 6, H * W], uint8.

    A texture bin is one of four gradient orientations at one of four strengths.
    """
    colour = planes[:, :3]
    padded = pad_edges(colour, 1)
    dx = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    dy = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    across, down = dx.abs(), dy.abs()
    # On whole numbers, clamping to [0, 1] is a test for "positive" that is several times faster than a comparison.
    texture = (across - down).clamp_(0, 1).add_((dx * dy).clamp_(0, 1), alpha=2)
    strength = across.add_(down)
    for limit in (3, 11, 27):
        texture.add_((strength - limit).clamp_(0, 1), alpha=4)
    return torch.cat([colour * (BINS / 256), texture], 1).flatten(2).to(torch.uint8)
