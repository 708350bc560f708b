"""The order of a stream: mixed within a rank, and of equal length across ranks."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import islice
from random import Random
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from torchtubes.errors import InputError

Item = TypeVar("Item")

_BLOCK = 32  # items that each rank holds ready before any goes on
_LONGEST_WAIT = timedelta(days=7)  # for another rank's video. A rank that dies is noticed at once
_waiting_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by default group


def shuffled(items: Iterable[Item], buffer_size: int, generator: Random) -> Iterator[Item]:
    buffer: list[Item] = []
    for item in items:
        buffer.append(item)
        if len(buffer) == buffer_size:
            yield buffer.pop(generator.randrange(buffer_size))
    generator.shuffle(buffer)
    yield from buffer


def in_step(items: Iterator[Item], padding: Callable[[], Iterator[Item]]) -> Iterator[Item]:
    """``items``, then padding for as long as another rank has items left.

    DDP hangs when one rank takes fewer steps than the rest, and no rank knows its count before it has extracted.
    An item is yielded only once every rank has its own ready, so that none waits for a video inside the training
    step, where the default group's timeout would end the job.
    """
    group, spare = _waiting_group(), _forever(padding)
    while True:
        block = list(islice(items, _BLOCK))
        longest = torch.tensor(len(block), device="cpu")
        dist.all_reduce(longest, dist.ReduceOp.MAX, group)
        if not longest:
            return
        block += islice(spare, int(longest) - len(block))
        dist.all_reduce(longest, dist.ReduceOp.MAX, group)  # only to wait: padding may need an extraction too
        yield from block


def _waiting_group() -> Any:
    """All ranks, with a timeout of their own. On the CPU, so that a waiting rank's GPU is free to extract."""
    if dist.group.WORLD not in _waiting_groups:
        _waiting_groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    return _waiting_groups[dist.group.WORLD]


def _forever(make: Callable[[], Iterator[Item]]) -> Iterator[Item]:
    while True:
        items = make()
        if (first := next(items, None)) is None:
            raise InputError("Another rank has samples and this one finds none. Give every rank the same videos.")
        yield first
        yield from items
