"""The order of a stream: mixed within a rank, and of equal length across ranks."""

from collections.abc import Callable, Iterable, Iterator
from random import Random
from typing import TypeVar

import torch
import torch.distributed as dist

from torchtubes.errors import InputError

Item = TypeVar("Item")


def shuffled(items: Iterable[Item], buffer_size: int, generator: Random) -> Iterator[Item]:
    buffer: list[Item] = []
    for item in items:
        buffer.append(item)
        if len(buffer) == buffer_size:
            yield buffer.pop(generator.randrange(buffer_size))
    generator.shuffle(buffer)
    yield from buffer


def in_step(items: Iterator[Item], padding: Callable[[], Iterator[Item]], device: torch.device) -> Iterator[Item]:
    """``items``, then padding for as long as another rank has items left.

    DDP hangs when one rank takes fewer steps than the rest, and no rank knows its count before it has extracted.
    """
    spare = _forever(padding)
    flag_device = device if "nccl" in dist.get_backend() and device.type == "cuda" else torch.device("cpu")
    while True:
        item = next(items, None)
        any_left = torch.tensor([int(item is not None)], device=flag_device)
        dist.all_reduce(any_left, dist.ReduceOp.MAX)
        if not any_left.item():
            return
        yield next(spare) if item is None else item


def _forever(make: Callable[[], Iterator[Item]]) -> Iterator[Item]:
    while True:
        items = make()
        if (first := next(items, None)) is None:
            raise InputError("Another rank has samples and this one finds none. Give every rank the same videos.")
        yield first
        yield from items
