"""Letting short jobs share their batches, while each is written as if it ran alone.

The jobs are coroutines on the caller's thread, so they keep its CUDA stream, graphs and gradient mode. One that reaches
a shared call waits there until the others have come as far as they can, and then one call serves them all.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, TypeVar

import torch
from greenlet import getcurrent, greenlet
from torch import Tensor
from torch.utils._pytree import tree_map

from torchtubes.runtime.stages import stage_paused

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Call:
    """The jobs that wait for one function, and what each brings."""

    def __init__(self) -> None:
        self.jobs: list[greenlet] = []
        self.items: list[Any] = []
        self.results: Future[Sequence[Any]] = Future()


_waiting: ContextVar[dict[Hashable, _Call] | None] = ContextVar("waiting", default=None)


def packed(items: Iterable[Item], size: Callable[[Item], int], room: int) -> Iterator[list[Item]]:
    """Groups neighbours whose sizes fit in ``room`` together. A larger item goes alone."""
    group: list[Item] = []
    filled = 0
    for item in items:
        needed = size(item)
        if group and filled + needed > room:
            yield group
            group, filled = [], 0
        group.append(item)
        if (filled := filled + needed) >= room:
            yield group
            group, filled = [], 0
    if group:
        yield group


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """``work(item)`` for each item. It must not make a shared call inside a block such as ``torch.autocast``."""
    if len(items) == 1:
        return [work(items[0])]
    results: dict[int, Result] = {}
    waiting: dict[Hashable, _Call] = defaultdict(_Call)

    def run(place: int) -> None:
        _waiting.set(waiting)
        results[place] = work(items[place])

    jobs = [greenlet(run) for _ in items]
    try:
        for place, job in enumerate(jobs):
            job.gr_context = copy_context()
            job.switch(place)
        while waiting:  # the fewest go first, so that jobs that have made a detour catch up with the rest
            for job in waiting.pop(min(waiting, key=lambda key: len(waiting[key].jobs))).jobs:
                job.switch()
    finally:
        for job in filter(None, jobs):  # those that another's error has left waiting
            job.throw()
    return [results[place] for place in range(len(items))]


def share(function: Callable[..., Sequence[Result]], item: Any, *constants: Hashable, kind: Hashable = None) -> Result:
    """``function([item], *constants)[0]``, in one call with other jobs that bring equal constants and ``kind``."""
    if (waiting := _waiting.get()) is None:
        return function([item], *constants)[0]
    call = waiting[function, constants, kind]
    place = len(call.jobs)
    call.jobs.append(getcurrent())
    call.items.append(item)
    with stage_paused():
        getcurrent().parent.switch()  # type: ignore[union-attr]
    if place == 0:
        _waiting.set(None)  # a call within this one has nobody to wait for
        try:
            call.results.set_result(function(call.items, *constants))
        except Exception as error:  # it is every job's
            call.results.set_exception(error)
        _waiting.set(waiting)
    try:
        return call.results.result()[place]
    finally:
        del call  # or an error and its traceback would keep each other, and the failed call's tensors, alive


def share_rows(function: Callable[..., Result], batches: Sequence[Tensor], *constants: Hashable) -> Result:
    """``function(batches, *constants)``, which treats each row of the ``batches`` by itself and keeps their order."""
    return share(_on_joined_rows, batches, function, *constants, kind=tuple((b.shape[1:], b.dtype) for b in batches))


def _on_joined_rows(items: list[Sequence[Tensor]], function: Callable[..., Result], *constants: Any) -> list[Result]:
    if len(items) == 1:
        return [function(items[0], *constants)]
    result = function([torch.cat(parts) for parts in zip(*items, strict=True)], *constants)
    ends = [0, *accumulate(len(batches[0]) for batches in items)]
    return [tree_map(itemgetter(slice(*span)), result) for span in pairwise(ends)]
