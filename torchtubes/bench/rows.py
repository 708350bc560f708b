"""One row of the benchmark: a variant's speed, memory and accuracy."""

import math
from dataclasses import dataclass, replace

from torchtubes.bench.jobs import Job, Outcome
from torchtubes.bench.plan import Variant
from torchtubes.bench.timing import TOTAL, Spread, peak_memory, time_stages
from torchtubes.evaluation import score_tubes
from torchtubes.io.truth import Truth
from torchtubes.runtime.hot import Compiler
from torchtubes.tubes import Tubes


@dataclass(frozen=True, kw_only=True)
class Row:
    variant: Variant
    milliseconds: dict[str, Spread]  # a frame, by stage. In training, a step takes the place of a frame
    frames_per_second: Spread
    first_call_seconds: float
    warm_up_seconds: float  # the first call's excess over a later one: for a compiled row, the time to compile
    peak_gb: float | None
    accuracy: dict[str, float | None] | None = None


class Trial:
    """The runs of one variant. Trials share a job, so that they can take turns."""

    def __init__(self, job: Job, variant: Variant) -> None:
        """Warms up, and makes the first run, which gives the tubes and the peak of memory."""
        self.job, self.variant = job, variant
        self.compiler = Compiler(**variant.compile) if variant.compile else None
        has_graphs = "mode" in (variant.compile or {})  # CUDA graphs are recorded on a function's second call
        self.warm_ups = [self._timed()[1][TOTAL] for _ in range(1 + has_graphs)]
        (outcome, seconds), self.peak_gb = peak_memory(self._timed, job.device)
        self.tubes = None if outcome.tubes is None else outcome.tubes.to("cpu")
        self.runs, self.length, self.chunk = [seconds], outcome.length, outcome.chunk

    def _timed(self) -> tuple[Outcome, dict[str, float]]:
        return time_stages(self.job.configure(self.variant, self.compiler), self.job.device)

    def repeat(self) -> None:
        self.runs.append(self._timed()[1])

    def row(self, first: Tubes | None) -> Row:
        length, runs, warm_ups = self.length, self.runs, self.warm_ups
        return Row(
            variant=replace(self.variant, chunk=self.chunk),
            milliseconds={name: Spread.of(1000 * run.get(name, 0) / length for run in runs) for name in runs[0]},
            frames_per_second=Spread.of(length / run[TOTAL] for run in runs),
            first_call_seconds=warm_ups[0],
            warm_up_seconds=max(0.0, sum(warm_ups) - len(warm_ups) * Spread.of(run[TOTAL] for run in runs).median),
            peak_gb=self.peak_gb,
            accuracy=None if self.tubes is None or first is None else accuracy(self.tubes, self.job.truth, first),
        )


def agreement(tubes: Tubes, reference: Tubes) -> float | None:
    """The mBAO of the kept ``tubes`` with the kept tubes of ``reference`` as the truth. None if it keeps none."""
    kept = reference[reference.keep].to("cpu")
    if len(kept) == 0:
        return None
    truth = Truth(boxes=kept.boxes, visible=kept.visible, ids=kept.ids, frames=kept.frames)
    return score_tubes(tubes[tubes.keep], truth).mbao()


def accuracy(tubes: Tubes, truth: Truth | None, first: Tubes) -> dict[str, float | None]:
    """Agreement with the ``first`` row's tubes and, given true boxes, the mBAO with one tube for each object."""
    figures = {"agreement": agreement(tubes, first)}
    if truth is None:
        return figures
    scores = score_tubes(tubes, truth)
    precision = None if math.isnan(scores.precision) else scores.precision
    return {"mBAO": scores.mbao(len(truth.ids)), "precision": precision, "recall": scores.recall} | figures
