"""Work spread over threads, for jobs whose time goes in decoders and encoders that release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_DEFAULT_WORKERS = 16


def map_in_threads(
    work: Callable[[Item, Event], Result],
    items: Iterable[Item],
    workers: int | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> list[Result]:
    """``work(item, stop)`` for each item, in order. ``stop`` is set on an error or Ctrl-C, for long jobs to notice."""
    stop = Event()

    def step(item: Item) -> Result:
        result = work(item, stop)
        progress(1)
        return result

    with ThreadPoolExecutor(workers or min(os.cpu_count() or 1, MAX_DEFAULT_WORKERS)) as pool:
        try:
            return list(pool.map(step, items))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def until(stop: Event, items: Iterable[Item]) -> Iterator[Item]:
    """``items``, broken off once ``stop`` is set."""
    for item in items:
        if stop.is_set():
            raise KeyboardInterrupt
        yield item
