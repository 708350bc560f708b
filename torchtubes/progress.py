"""Progress bars, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn


class ProgressBar:
    """Call it with each amount of newly finished work."""

    def __init__(self, progress: Progress, task: TaskID) -> None:
        self._progress, self._task = progress, task

    def __call__(self, amount: float = 1) -> None:
        self._progress.advance(self._task, amount)

    def part(self, steps: int) -> Callable[[int], None]:
        """Progress through one unit of this bar that has ``steps`` steps of its own."""
        return lambda amount: self(amount / steps)

    def update(self, *, completed: float | None = None, total: float | None = None) -> None:
        self._progress.update(self._task, completed=completed, total=total)

    def print(self, text: str) -> None:
        """Prints a line above the bar."""
        self._progress.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(description: str, total: float | None, *, show: bool = True) -> Iterator[ProgressBar]:
    """A bar with the time left, drawn only on a terminal. ``total`` is None where it is unknown."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
        disable=not (show and console.is_terminal),
    ) as progress:
        yield ProgressBar(progress, progress.add_task(description, total=total))
