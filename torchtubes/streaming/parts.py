"""Working through a video part by part, so that a rerun can resume and several workers can share it.

A part's work depends on its frames alone, unless the part before leaves something in the memory. Nobody waits to learn
whether it will: a worker starts a part with an empty memory, and whoever has a memory for that part does it again.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple, Self, cast

from torchtubes.io.video.base import Coverage
from torchtubes.io.video.parts import Cutter, Part
from torchtubes.streaming.checkpoint import ALONE, Checkpoint, Unfinished
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.tally import Tally

Progress = Callable[[int], None]


class FinishedPart(NamedTuple):
    found: Any  # its rows are places in ``indices``
    memory: dict[str, Any]  # what the next part cannot do without
    indices: list[int]
    timestamps: list[float]
    coverage: Coverage
    goes_on: bool

    @classmethod
    def of(cls, reading: Reading, found: Any, memory: dict[str, Any]) -> Self:
        part = cast(Part, reading.video)
        return cls(found, memory, reading.indices, reading.timestamps, part.coverage, part.goes_on)


@dataclass(frozen=True, kw_only=True)
class PartWork:
    """
    Attributes:
        do: from the reading of a part, the memory that it is given and a progress callback, to the finished part.
        length, overlap: as for ``Cutter``.
        named_tuples: those that a finished part holds.
        key: what shapes it besides the video and the checkpoint's settings.
    """

    do: Callable[[Reading, dict[str, Any], Progress], FinishedPart]
    length: int
    overlap: int
    named_tuples: Sequence[type]
    key: Sequence[Any] = ()

    def first_part(self, reading: Reading) -> Reading:
        return _reading_of(Part(Cutter(reading.video, self.length, self.overlap), 0), reading)

    def run(
        self, reading: Reading, progress: Progress, checkpoint: Checkpoint | None, first: FinishedPart | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Yields what each part found, and the row in ``reading`` of its first frame. ``first`` is done already."""
        tally, coverage = Tally(progress, 0, finished=len(first.indices) if first else 0), None
        for part in self._parts(reading, tally, checkpoint, first):
            shared = bisect_right(part.indices, reading.indices[-1]) if reading.indices else 0
            row = len(reading.indices) - shared
            reading.indices += part.indices[shared:]
            reading.timestamps += part.timestamps[shared:]
            coverage = coverage.then(part.coverage) if coverage else part.coverage
            tally.finish(len(reading.indices))
            yield row, part.found
        assert coverage is not None
        reading.video.conclude(coverage)

    def _parts(
        self, reading: Reading, tally: Tally, checkpoint: Checkpoint | None, first: FinishedPart | None
    ) -> Iterator[FinishedPart]:
        cutter = Cutter(reading.video, self.length, self.overlap)
        offers, team = checkpoint.role if checkpoint else ALONE
        if offers and cutter.expected_parts > 1:
            raise Unfinished
        layout = [reading.video.info.fingerprint, self.length, self.overlap, cutter.expected_parts, *self.key]
        memory: dict[str, Any] = {}
        since = 0  # the latest part that began with an empty memory
        for number in count():
            since = since if memory else number
            key, part = [*layout, number, since], None if number else first
            if checkpoint:
                part = checkpoint.load(key, [FinishedPart, Coverage, *self.named_tuples])
            if part is None and not (checkpoint and team and not checkpoint.claim(key)):
                row = cutter.start(number) if team else max(0, len(reading.indices) - self.overlap)
                part = self.do(_reading_of(Part(cutter, number), reading), memory, _counting_from(row, tally))
                if checkpoint and (part.goes_on or team):
                    checkpoint.save(key, part)
            if part and not team:
                yield part
            if part and not part.goes_on:
                break
            if offers:
                raise Unfinished
            memory = part.memory if part else {}
        if team:
            raise Unfinished


def _reading_of(part: Part, whole: Reading) -> Reading:
    return replace(whole, video=part, indices=[], timestamps=[])


def _counting_from(row: int, tally: Tally) -> Progress:
    def advance(frames: int) -> None:
        nonlocal row
        row += frames
        tally.finish(row)

    return advance
