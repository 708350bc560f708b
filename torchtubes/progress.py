"""Progress on standard error: a bar on a terminal, and lines in a log file."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Lock

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TaskID, TextColumn
from rich.text import Text

_FIRST_LINE_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 60


class _TimeLeft(ProgressColumn):
    """By the pace of the latter half of the run, which leaves out a slow start and work that was done before.

    Rich's own estimate ignores the time since the last advance, so it stands still whenever the count does.
    """

    def __init__(self) -> None:
        super().__init__()
        self._advances = deque([(0.0, 0.0)])  # elapsed seconds, and the work done by then
        self._lock = Lock()

    def estimate(self, task: Task) -> timedelta | None:
        """None until there is a pace, and once the rest should have been done."""
        with self._lock:
            now, done = task.elapsed or 0, task.completed
            if done != self._advances[-1][1]:
                self._advances.append((now, done))
            while len(self._advances) > 1 and self._advances[1][0] <= now / 2:
                self._advances.popleft()
            (start, done_at_start), (latest, _) = self._advances[0], self._advances[-1]
        if task.total is None or done <= done_at_start:
            return None
        seconds = (task.total - done) * (now - start) / (done - done_at_start)
        return timedelta(seconds=math.ceil(seconds)) if seconds > now - latest else None

    def render(self, task: Task) -> Text:
        return Text(str(self.estimate(task) or "-:--:--"), style="progress.remaining")


class ProgressBar:
    """Call it with each amount of newly finished work."""

    def __init__(self, progress: Progress, task: TaskID, time_left: _TimeLeft, *, log: bool) -> None:
        self._progress, self._task, self._time_left, self._log = progress, task, time_left, log
        self._next_line: float = _FIRST_LINE_SECONDS

    def __call__(self, amount: float = 1) -> None:
        self._progress.advance(self._task, amount)
        self._log_if_due()

    def part(self, steps: int) -> Callable[[int], None]:
        """Progress through one unit of this bar that has ``steps`` steps of its own."""
        return lambda amount: self(amount / steps)

    def update(self, *, completed: float | None = None, total: float | None = None) -> None:
        self._progress.update(self._task, completed=completed, total=total)
        self._log_if_due()

    def print(self, text: str) -> None:
        """Prints a line above the bar."""
        self._progress.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def _log_if_due(self) -> None:
        (task,) = self._progress.tasks
        elapsed, estimate = task.elapsed or 0, self._time_left.estimate(task)  # which learns from every call
        if not self._log or elapsed < self._next_line:
            return
        self._next_line = elapsed + min(elapsed, _LONGEST_SILENCE_SECONDS)
        share = f" of {task.total:.0f} ({min(100, int(task.completed * 100 / task.total))}%)" if task.total else ""
        left = f", about {estimate} left" if estimate else ""
        self.print(f"{task.description}: {int(task.completed)}{share} after {timedelta(seconds=int(elapsed))}{left}")


@contextmanager
def progress_bar(description: str, total: float | None, *, show: bool = True) -> Iterator[ProgressBar]:
    """Shows the work done and the time left. ``total`` is None where it is unknown."""
    console, time_left = Console(stderr=True), _TimeLeft()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), time_left
    hidden = not (show and console.is_interactive)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden) as progress:
        yield ProgressBar(progress, progress.add_task(description, total=total), time_left, log=show and hidden)
