"""Ranking."""

import torch
from torch import Tensor

from torchtubes.ops.hot import hot

P = dict(step=0.1, side=4, noise=1.0)


@hot
def first_distinct(boxes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    sides = boxes[..., 2:] - boxes[..., :2]
    level = (sides.log() / (2 * P["step"])).round()
    place = ((boxes[..., 2:] + boxes[..., :2]) / (2 * P["step"] * (level * 2 * P["step"]).exp())).round()
    level, place = level.long(), place.long()
    cell = level[..., 0] << 52 | level[..., 1] << 44 | place[..., 0] << 22 | place[..., 1]
    cell, order = cell.sort(dim=1, stable=True)
    fresh = torch.zeros_like(cell, dtype=torch.bool).scatter(1, order, cell.diff(prepend=cell[:, :1] - 1) != 0)
    fresh &= sides.amin(2) >= P["side"]
    slot = torch.where(fresh, fresh.cumsum(1) - 1, count).clamp(max=count)
    packed = boxes.new_zeros(len(boxes), count + 1, 4).scatter_add(1, slot[..., None].expand_as(boxes), boxes)
    return packed[:, :count], packed[:, :count, 2] > 0
