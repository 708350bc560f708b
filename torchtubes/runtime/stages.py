"""Named stages of the work, for profiler traces and for the benchmark."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar

from torch.profiler import record_function

Watcher = Callable[[str], AbstractContextManager[object]]

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=nullcontext)
_current: ContextVar[tuple[str, ExitStack] | None] = ContextVar("current", default=None)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Marks a block as part of the stage ``name``. Stages do not nest."""
    with ExitStack() as marks:
        _begin(name, marks)
        token = _current.set((name, marks))
        try:
            yield
        finally:
            _current.reset(token)


@contextmanager
def stage_paused() -> Iterator[None]:
    """Takes a block out of the stage round it, so that a wait for other work is not counted twice."""
    if (current := _current.get()) is None:
        yield
        return
    name, marks = current
    marks.close()
    yield
    _begin(name, marks)


def _begin(name: str, marks: ExitStack) -> None:
    marks.enter_context(record_function(f"stage:{name}"))
    marks.enter_context(_watcher.get()(name))


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, each of this thread's stages runs inside ``watcher(name)``."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
