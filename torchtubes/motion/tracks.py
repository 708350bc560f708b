"""Dense point tracks (Wang and Schmid's improved dense trajectories) and the votes that they cast."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion.camera import project
from torchtubes.ops.boxes import take
from torchtubes.ops.hot import hot, map_chunks
from torchtubes.ops.images import pixel_grid, sample

STEPS = 15
_SPACING = 5
_MAX_VOTES = 2048


class Votes(NamedTuple):
    """One step of each moving track, for every pair of frames. Positions are in the coordinates of boxes."""

    sources: Tensor  # [T - 1, P, 2]
    targets: Tensor  # [T - 1, P, 2]
    cast: Tensor  # [T - 1, P], False for padding


def track_votes(flow: Tensor, cameras: Tensor, textured: Tensor, stride: int, chunk: int) -> Votes:
    """Tracks points from every frame at once, and keeps the tracks that move against the camera.

    Args:
        flow (Tensor[T - 1, 2, h, w]): forward flow in frame pixels, on a map ``stride`` times smaller.
        cameras (Tensor[T - 1, 3, 3]): each pair's homography.
        textured (Tensor[T - 1, 1, h, w]): where tracks may start.
    """
    pairs, height, width = len(flow), flow.shape[2] * stride, flow.shape[3] * stride
    cells = flow.new_empty(height // _SPACING, width // _SPACING)
    seeds = (pixel_grid(cells).flatten(1) + 0.5) * _SPACING - 0.5  # [2, S]

    # Row t holds the tracks that start in frame t, so step k of all of them reads flow[t + k].
    paths, residuals = [seeds.expand(pairs, -1, -1)], []
    for step in range(min(STEPS, pairs)):
        here = paths[-1][: pairs - step]
        moved, residual = map_chunks(lambda *parts: _advance(*parts, stride), chunk, here, flow[step:], cameras[step:])
        paths.append(torch.cat([moved, paths[-1][pairs - step :]]))  # tracks rest once the clip has ended
        residuals.append(F.pad(residual, (0, 0, 0, 0, 0, step)))
    path = torch.stack(paths + paths[-1:] * (STEPS + 1 - len(paths)), 1)  # [T - 1, STEPS + 1, 2, S]
    residual = F.pad(torch.stack(residuals, 1), (0, 0, 0, 0, 0, STEPS - len(residuals)))

    centres = (seeds + 0.5) / stride - 0.5
    startable = sample(textured.float(), *centres[:, None, None].expand(-1, pairs, 1, -1))[:, 0, 0] > 0
    moving, cell = map_chunks(lambda *parts: _judge(*parts, height, width), chunk, path, residual)
    return _gather_votes(path + 0.5, _start_in_free_cells(startable, cell) & moving)


@hot
def _advance(points: Tensor, flow: Tensor, cameras: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    x, y = ((points + 0.5) / stride - 0.5)[:, :, None].unbind(1)
    moved = points + sample(flow, x, y)[:, :, 0]
    return moved, moved - project(cameras, points)


@hot
def _judge(path: Tensor, residual: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Whether each track survives pruning, and the cell that it holds at each step (one past the last if none)."""
    x, y = path.unbind(2)
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    steps = path.diff(dim=1).square().sum(2).sqrt()
    # An object that the camera follows is still in the image, so stillness is tested after compensation.
    compensated = [torch.zeros_like(residual[:, 0])]
    for step in residual.unbind(1):
        compensated.append(compensated[-1] + step)
    static = (_variance(torch.stack(compensated, 1)) < 3).all(1)
    erratic = (_variance(path) > 50**2).any(1)
    jumping = (steps.amax(1) > 20) & (steps.amax(1) > 0.7 * steps.sum(1))
    camera = residual.square().sum(2).amax(1) <= 1
    rows, columns = height // _SPACING, width // _SPACING
    row, column = ((y + 0.5) / _SPACING).long().clamp(max=rows - 1), ((x + 0.5) / _SPACING).long()
    cell = torch.where(inside, row * columns + column.clamp(max=columns - 1), rows * columns)
    return inside.all(1) & ~(static | erratic | jumping | camera), cell[:, 1:STEPS]


def _variance(positions: Tensor) -> Tensor:
    return (positions - positions.mean(1, keepdim=True)).square().mean(1)


def _start_in_free_cells(startable: Tensor, cell: Tensor) -> Tensor:
    """Starts tracks (Tensor[T - 1, S]) only in cells that no earlier track holds: a true recurrence."""
    pairs, count = startable.shape
    free = F.pad(startable, (0, 1, 0, STEPS))
    for frame in range(pairs):
        free[frame + 1 : frame + STEPS].scatter_(1, torch.where(free[frame, :count], cell[frame], count), False)
    return free[:pairs, :count]


def _gather_votes(path: Tensor, alive: Tensor) -> Votes:
    """Regroups the steps of live tracks by the frame in which they happen."""
    pairs, count = alive.shape
    ages = torch.arange(STEPS, device=path.device)
    starts = torch.arange(pairs, device=path.device)[:, None] - ages  # [T - 1, STEPS]
    present = (alive[starts.clamp(min=0)] & (starts >= 0)[..., None]).flatten(1)
    # A frame with more votes than slots keeps every n-th.
    rank = present.cumsum(1) - 1
    every = (rank[:, -1:] // _MAX_VOTES).clamp(min=0) + 1
    present &= rank % every == 0
    slots = torch.where(present, rank // every, _MAX_VOTES)
    numbers = present * torch.arange(1, STEPS * count + 1, device=path.device)
    chosen = numbers.new_zeros(pairs, _MAX_VOTES + 1).scatter_add(1, slots, numbers)[:, :-1] - 1
    age, seed = chosen.clamp(min=0) // count, chosen.clamp(min=0) % count
    start = take(starts.clamp(min=0), age)
    return Votes(path[start, age, :, seed], path[start, age + 1, :, seed], chosen >= 0)
