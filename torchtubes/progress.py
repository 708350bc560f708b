"""Progress on standard error: a bar on a terminal, and lines in a log file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

_FIRST_LINE_SECONDS = 10
_LONGEST_SILENCE_SECONDS = 60


class ProgressBar:
    """Call it with each amount of newly finished work."""

    def __init__(self, progress: Progress, task: TaskID, *, log: bool) -> None:
        self._progress, self._task, self._log = progress, task, log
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
        elapsed = task.elapsed or 0
        if not self._log or elapsed < self._next_line:
            return
        self._next_line = elapsed + min(elapsed, _LONGEST_SILENCE_SECONDS)
        share = f" of {task.total:.0f} ({task.percentage:.0f}%)" if task.total else ""
        left = f", about {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
        self.print(f"{task.description}: {int(task.completed)}{share} after {timedelta(seconds=int(elapsed))}{left}")


@contextmanager
def progress_bar(description: str, total: float | None, *, show: bool = True) -> Iterator[ProgressBar]:
    """Shows the work done and the time left. ``total`` is None where it is unknown."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        disable=not (show and console.is_interactive),
    ) as progress:
        yield ProgressBar(progress, progress.add_task(description, total=total), log=show and progress.disable)
