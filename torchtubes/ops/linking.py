"""Dynamic programming over time, and filling the gaps that it leaves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.ops.boxes import take


def best_paths(gains: Tensor, links: Tensor) -> tuple[Tensor, Tensor]:
    """For each of K sets of gains, the path of highest total. It may start and end anywhere, and skip frames.

    Args:
        gains (Tensor[K, T, N]): what each node adds.
        links (Tensor[T, N, G, N]): ``links[t, j, g, i]`` is what it adds to come to node j of frame t from node i
            of frame t - G + g.

    Returns:
        The node in each frame (Tensor[K, T], -1 for none), and the total (Tensor[K]).
    """
    count, length, width = gains.shape
    reach = links.shape[2]
    totals = F.pad(gains, (0, 0, reach, 0), value=-torch.inf)
    history = totals.flatten(1).unfold(1, reach * width, width)[:, :, None].unbind(1)  # views that follow the loop
    sources, arrivals = [], []
    for total, past, link in zip(totals[:, reach:].unbind(1), history, links.flatten(2), strict=False):
        arrival, source = (past + link).max(2)
        total += arrival.clamp_(min=0)
        sources.append(source)
        arrivals.append(arrival)

    # Nodes are numbered t·N + i, with one more that means "before the start". Jumps double, so log T rounds do.
    start = length * width
    first = (torch.arange(length, device=gains.device)[:, None] - reach) * width
    parents = torch.where(torch.stack(arrivals, 1) > 0, torch.stack(sources, 1) + first, start)
    jumps = F.pad(parents.flatten(1), (0, 1), value=start)
    best, nodes = totals[:, reach:].flatten(1).max(1, keepdim=True)
    for _ in range((length - 1).bit_length()):
        nodes, jumps = torch.cat([nodes, jumps.gather(1, nodes)], 1), jumps.gather(1, jumps)
    path = nodes.new_full((count, length + 1), -1).scatter_reduce(1, nodes // width, nodes % width, "amax")
    return path[:, :length], best[:, 0]


def nearest_known(known: Tensor) -> tuple[Tensor, Tensor]:
    """The last known frame up to each frame (-1 for none) and the first from it on (T for none): Tensor[K, T] each."""
    frames = torch.arange(known.shape[1], device=known.device)
    after = torch.where(known, frames, len(frames)).flip(1).cummin(1).values.flip(1)
    return torch.where(known, frames, -1).cummax(1).values, after


def interpolate(values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """Fills ``values`` (Tensor[K, T, C]) linearly between known frames and constantly beyond. Also returns the span."""
    length = known.shape[1]
    before, after = nearest_known(known)
    span = (before >= 0) & (after < length)
    before, after = torch.where(before < 0, after, before), torch.where(after == length, before, after)
    share = (torch.arange(length, device=known.device) - before) / (after - before).clamp(min=1)
    ends = (take(values, index.clamp(0, length - 1)) for index in (before, after))
    return torch.lerp(*ends, (share * span)[..., None]), span  # type: ignore[call-overload]


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of ``values`` over the last dimension where ``mask`` holds; zero where it never does."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def first_and_last(known: Tensor) -> tuple[Tensor, Tensor]:
    """The first and last true frame of each row of Tensor[K, T], as Tensor[K, 1] each."""
    return known.byte().argmax(1, keepdim=True), known.shape[1] - 1 - known.flip(1).byte().argmax(1, keepdim=True)
