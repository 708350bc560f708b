"""Named stages of the work, for profiler traces and for the benchmark."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from torch.profiler import record_function

Watcher = Callable[[str], AbstractContextManager[object]]

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=nullcontext)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Marks a block as part of the stage ``name``. Stages do not nest."""
    with record_function(f"stage:{name}"), _watcher.get()(name):
        yield


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, each of this thread's stages runs inside ``watcher(name)``."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
