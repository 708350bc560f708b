"""Dense point tracks (Wang and Schmid's improved dense trajectories) and the votes that they cast."""

from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import project
from torchtubes.ops.boxes import take
from torchtubes.ops.images import pixel_grid, sample
from torchtubes.runtime.hot import hot, map_chunks

STEPS = 15
_MAX_VOTES = 2048


class Votes(NamedTuple):
    """One step of each moving track, for every pair of frames. Positions are in the coordinates of boxes."""

    sources: Tensor  # [T - 1, P, 2]
    targets: Tensor  # [T - 1, P, 2]
    cast: Tensor  # [T - 1, P], False for padding


def track_votes(flow: Tensor, cameras: Tensor, textured: Tensor, spacing: int, chunk: int) -> Votes:
    """Tracks points from every frame at once, and keeps the tracks that move against the camera.

    Args:
        flow (Tensor[T - 1, 2, h, w]): forward flow in frame pixels.
        cameras (Tensor[T - 1, 3, 3]): each pair's homography.
        textured (Tensor[T - 1, 1, h, w]): where tracks may start.
        spacing: the side, in frame pixels, of the cells that each start one track.
    """
    pairs, height, width = len(flow), flow.shape[2] * FLOW_STRIDE, flow.shape[3] * FLOW_STRIDE
    cells = flow.new_empty(height // spacing, width // spacing)
    seeds = (pixel_grid(cells).flatten(1) + 0.5) * spacing - 0.5  # [2, S]

    # Row t holds the tracks that start in frame t, so step k of all of them reads flow[t + k].
    paths, residuals = [seeds.expand(pairs, -1, -1)], []
    for step in range(min(STEPS, pairs)):
        here = paths[-1][: pairs - step]
        moved, residual = map_chunks(_advance, chunk, here, flow[step:], cameras[step:])
        paths.append(torch.cat([moved, paths[-1][pairs - step :]]))  # tracks rest once the clip has ended
        residuals.append(F.pad(residual, (0, 0, 0, 0, 0, step)))
    path = torch.stack(paths + paths[-1:] * (STEPS + 1 - len(paths)), 1)  # [T - 1, STEPS + 1, 2, S]
    residual = F.pad(torch.stack(residuals, 1), (0, 0, 0, 0, 0, STEPS - len(residuals)))

    centres = (seeds + 0.5) / FLOW_STRIDE - 0.5
    startable = sample(textured.float(), *centres[:, None, None].expand(-1, pairs, 1, -1))[:, 0, 0] > 0
    moving, cell = map_chunks(partial(_judge, height=height, width=width, spacing=spacing), chunk, path, residual)
    alive = _start_in_free_cells(startable, cell) & moving
    return map_chunks(partial(_gather_votes, path, alive), chunk, torch.arange(pairs, device=flow.device))


@hot
def _advance(points: Tensor, flow: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor]:
    x, y = ((points + 0.5) / FLOW_STRIDE - 0.5)[:, :, None].unbind(1)
    moved = points + sample(flow, x, y)[:, :, 0]
    return moved, moved - project(cameras, points)


@hot
def _judge(path: Tensor, residual: Tensor, height: int, width: int, spacing: int) -> tuple[Tensor, Tensor]:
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
    rows, columns = height // spacing, width // spacing
    row, column = ((y + 0.5) / spacing).long().clamp(max=rows - 1), ((x + 0.5) / spacing).long()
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


def _gather_votes(path: Tensor, alive: Tensor, frames: Tensor) -> Votes:
    """Collects the steps that live tracks take in each of ``frames``."""
    count = alive.shape[1]
    ages = torch.arange(STEPS, device=path.device)
    starts = frames[:, None] - ages  # [B, STEPS]
    present = (alive[starts.clamp(min=0)] & (starts >= 0)[..., None]).flatten(1)
    # A frame with more votes than slots keeps every n-th.
    rank = present.cumsum(1) - 1
    every = (rank[:, -1:] // _MAX_VOTES).clamp(min=0) + 1
    present &= rank % every == 0
    slots = torch.where(present, rank // every, _MAX_VOTES)
    numbers = present * torch.arange(1, STEPS * count + 1, device=path.device)
    chosen = numbers.new_zeros(len(frames), _MAX_VOTES + 1).scatter_add(1, slots, numbers)[:, :-1] - 1
    age, seed = chosen.clamp(min=0) // count, chosen.clamp(min=0) % count
    start = take(starts.clamp(min=0), age)
    return Votes(path[start, age, :, seed] + 0.5, path[start, age + 1, :, seed] + 0.5, chosen >= 0)
