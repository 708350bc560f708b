"""One row of the benchmark: a variant's speed, memory and accuracy."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torchtubes.bench.clips import Clip
from torchtubes.bench.plan import PRECISIONS, Variant
from torchtubes.bench.timing import TOTAL, Spread, peak_memory, time_stages
from torchtubes.evaluation import score_tubes
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.truth import Truth
from torchtubes.runtime.precision import set_precision
from torchtubes.tubes import Tubes


@dataclass(frozen=True, kw_only=True)
class Row:
    variant: Variant
    milliseconds: dict[str, Spread]  # a frame, by stage
    frames_per_second: Spread
    first_call_seconds: float
    warm_up_seconds: float  # the first call's excess over a later one: for a compiled row, the time to compile
    peak_gb: float | None
    accuracy: dict[str, float | None] | None = None


def configure(extractor: TubeExtractor, variant: Variant, clip: Clip) -> Callable[[], Tubes]:
    """Sets ``extractor`` up as ``variant``, and returns the call to measure."""
    set_precision(extractor, PRECISIONS[variant.precision])
    extractor.chunk_frames, extractor.compiler = variant.chunk, None
    if variant.compile:
        extractor.compile(**variant.compile)
    if variant.from_file:
        return partial(extractor, clip.path, end_seconds=clip.end_seconds)
    return partial(extractor, clip.frames.to(extractor.device))


def measure_row(extractor: TubeExtractor, variant: Variant, clip: Clip, repeats: int) -> tuple[Row, Tubes]:
    timed = partial(time_stages, configure(extractor, variant, clip), extractor.device)
    has_graphs = "mode" in (variant.compile or {})  # CUDA graphs are recorded on a function's second call
    warm_ups = [timed()[1][TOTAL] for _ in range(1 + has_graphs)]
    results, peak = peak_memory(lambda: [timed() for _ in range(repeats)], extractor.device)
    tubes, runs = results[0][0].to("cpu"), [seconds for _, seconds in results]
    length = len(tubes.frames)
    row = Row(
        variant=replace(variant, chunk=extractor.chunk),
        milliseconds={name: Spread.of(1000 * run.get(name, 0) / length for run in runs) for name in runs[0]},
        frames_per_second=Spread.of(length / run[TOTAL] for run in runs),
        first_call_seconds=warm_ups[0],
        warm_up_seconds=max(0.0, sum(warm_ups) - len(warm_ups) * Spread.of(run[TOTAL] for run in runs).median),
        peak_gb=peak,
    )
    return row, tubes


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
