"""Long jobs done on a thread, before the loop needs their results."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[int], None]


@contextmanager
def working_ahead(work: Callable[[Item, Progress], None], items: Iterable[Item]) -> Iterator[dict[Item, Future[None]]]:
    """Runs ``work(item, progress)`` for each item in turn, and gives their futures.

    Once the block or the program has ended, ``progress`` raises, which breaks off the job in hand.
    """
    futures: dict[Item, Future[None]] = {item: Future() for item in items}
    left = threading.Event()

    def progress(_: int) -> None:
        if left.is_set() or not threading.main_thread().is_alive():
            raise CancelledError

    def run() -> None:
        for item, future in futures.items():
            try:
                progress(0)
                work(item, progress)
                future.set_result(None)
            except BaseException as error:
                future.set_exception(error)

    # Not an executor: at exit, that would finish every job of a loop that was left halfway.
    thread = threading.Thread(target=run, name="torchtubes-extract")
    thread.start()
    try:
        yield futures
    finally:
        left.set()
        if thread is not threading.current_thread():  # the garbage collector may end the block from any thread
            thread.join()
