"""Counting frames as done when the work on them is, which may be long after they were read."""

from collections.abc import Callable


class Tally:
    """Calls ``progress`` with each number of newly finished frames.

    Args:
        longest_wait: a frame counts anyway once so many more were read, or an idle hour would show no progress.
        finished: so many have been counted already.
    """

    def __init__(self, progress: Callable[[int], None], longest_wait: int, finished: int = 0) -> None:
        self._progress, self._longest_wait = progress, longest_wait
        self._read = self._finished = finished

    def read(self, count: int) -> None:
        self._read += count
        self.finish(self._read - self._longest_wait)

    def finish(self, total: int) -> None:
        """The first ``total`` frames need no more work."""
        if total > self._finished:
            self._progress(total - self._finished)
            self._finished = total
