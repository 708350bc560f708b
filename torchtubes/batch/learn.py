"""`torchtubes learn`: one rank trains the detector, and then all ranks relabel the videos with it."""

import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from filelock import Timeout
from torch import Tensor

from torchtubes.annotations.carrying import carry_decisions
from torchtubes.annotations.folders import list_videos
from torchtubes.annotations.journal import FILE_NAME as JOURNAL
from torchtubes.annotations.journal import Journal
from torchtubes.annotations.table import Annotations
from torchtubes.atomic import check_writable
from torchtubes.batch.ranks import Ranks, rank_device
from torchtubes.batch.resume import earlier_result, has_settings, reviewed_tubes, save_result
from torchtubes.batch.run import Summary, default_workers, run_batch
from torchtubes.batch.stale import set_aside_stale
from torchtubes.batch.task import Outcome, Task, in_shares
from torchtubes.batch.training import SCRATCH, train
from torchtubes.errors import InputError
from torchtubes.export.image_set import open_image_set
from torchtubes.io.inputs import Job
from torchtubes.io.results import RESULT_SUFFIX, Request, folder_of, locate_video, result_name
from torchtubes.io.video import Selection, Video, open_video
from torchtubes.learning.inference.relabelling import relabel, with_decisions
from torchtubes.learning.model.classes import record_names
from torchtubes.learning.model.storage import FILE_NAME, folder_lock, load_network, read_description
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training.plan import TrainingPlan, plan_training
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.runtime.hot import Compiler, compiling
from torchtubes.streaming.feed import Reading
from torchtubes.tracking.arena import check_objects
from torchtubes.tubes import Tubes

_LOCK_SECONDS = 3  # the review app holds it for a moment, to save names


def learn_collection(
    results: Path,
    out: Path,
    *,
    settings: LearnSettings | None = None,
    labels: Path | None = None,
    objects: int | None = None,
    review: Path | None = None,
    video_root: Path | None = None,
    weights: Path | None = None,
    device: str | None = None,
    compile: bool = False,
    workers: int | None = None,
    timeout_seconds: float = 300,
    replace_reviewed: bool = False,
    **changes: Any,
) -> Summary | None:
    """Returns once all ranks have finished: None, except on rank 0. ``changes`` replace fields of ``settings``."""
    settings = replace(settings or LearnSettings(), **changes)
    source, target = folder_of(results).resolve(), out.resolve()
    if results.exists() and (target.is_relative_to(source) or source.is_relative_to(target)):
        raise InputError(f"The results {results} are never changed, so give an --out that lies beside them, not {out}.")
    if out.is_file():
        raise InputError(f"{out} is a file. Give a folder as --out.")
    check_objects(objects)
    ranks, own_device, or_cpu = Ranks(), rank_device(device), not device
    task = LearnTask(
        build=partial(_Relabeller, results, review, out / FILE_NAME),
        out=out,
        objects=objects,
        review=review,
        video_root=video_root,
        compile=compile,
        replace_reviewed=replace_reviewed,
    )
    count = default_workers(own_device) if workers is None else workers
    relabel_all = partial(
        run_batch, [str(results)], task, own_device, workers=count, timeout_seconds=timeout_seconds, or_cpu=or_cpu
    )
    if ranks.rank > 0:
        return relabel_all(ranks=ranks)

    videos = list_videos(results, review)
    with ExitStack() as held:
        images = held.enter_context(open_image_set(labels)) if labels else []
        plan = plan_training(videos, settings, images=images, video_root=video_root)
        _needs_training(plan, out, replace_reviewed)  # so that a refusal leaves not even a lock behind
        held.enter_context(_alone_in(out))
        if _needs_training(plan, out, replace_reviewed):
            check_writable(out)
            train(plan, out, weights, own_device, or_cpu=or_cpu, timeout_seconds=timeout_seconds)
        shutil.rmtree(out / SCRATCH, ignore_errors=True)
        summary = relabel_all(ranks=ranks)
    record_names(out / FILE_NAME, {})
    return summary


@contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    try:
        held = folder_lock(out).acquire(_LOCK_SECONDS)
    except Timeout:
        raise InputError(f"Another `learn` is writing into {out}. Let it finish, or give another --out.") from None
    with held:
        yield


def _needs_training(plan: TrainingPlan, out: Path, replace_reviewed: bool) -> bool:
    if not (out / FILE_NAME).exists():
        return True
    earlier = read_description(out / FILE_NAME).lesson
    if earlier == plan.digest:
        return False
    if not earlier:
        raise InputError(f"{out / FILE_NAME} was saved from Python, and would be lost. Give another --out.")
    if lost := [why for name, why in plan.faults.items() if (out / f"{name}{RESULT_SUFFIX}").exists()]:
        raise InputError(
            f"{out} is left as it is, since a new detector would lack {len(lost)} of its videos. {lost[0]} "
            f"To learn without a video, delete its result in {out}, or give another --out."
        )
    journal = Journal(out / JOURNAL)
    journal.refresh()
    reviewed = (out / "review.json").exists() or any(not action.carries for action in journal.actions.values())
    if reviewed and not replace_reviewed:
        raise InputError(
            f"{out} has been reviewed, and a new detector would lose those decisions. To learn from them, run "
            f"`torchtubes learn` on {out} itself. Otherwise give another --out, or --replace-reviewed."
        )
    return True


class _Relabeller:
    """What a worker holds."""

    def __init__(self, results: Path, review: Path | None, detector: Path) -> None:
        self.videos = {stored.name: stored for stored in list_videos(results, review)}
        self.network, self.description = load_network(detector)
        self.compiler: Compiler | None = None

    def to(self, device: torch.device) -> Self:
        self.network.to(device)
        return self

    def compile(self) -> Self:
        self.compiler = Compiler()
        return self


@dataclass(frozen=True, kw_only=True)
class LearnTask(Task):
    command, doing, done = "learn", "Relabelling", "relabelled"
    needs_script = False

    objects: int | None = None
    review: Path | None = None
    video_root: Path | None = None

    def plan(self, inputs: Sequence[str], note: Callable[[str], None], passed_over: Counter[str]) -> list[Job]:
        sources = {stored.name: stored.paths[0] for stored in list_videos(inputs[0], self.review)}
        set_aside_stale(self.out, sources, self.command, note)
        return [Job(str(path), name) for name, path in sources.items()]

    def _run(self, extractor: _Relabeller, job: Job, progress: Callable[[float], None]) -> Outcome:
        stored, description = extractor.videos[job.name], extractor.description
        pseudo_labels = PseudoLabels.of(stored.load())
        video, span = locate_video(pseudo_labels.table.tubes, self.video_root), asdict(_span_of(pseudo_labels.table))
        settings: dict[str, Any] = span | {"command": self.command, "source": pseudo_labels.digest}
        settings |= {"detector": description.id, "group_names": description.group_names, "objects": self.objects}
        settings["patches"] = pseudo_labels.patches if len(pseudo_labels.trusted) else description.patches

        path = self.out / f"{job.name}{RESULT_SUFFIX}"
        tubes = earlier_result(path, video, Request.of(settings))
        finished = tubes is not None and has_settings(tubes, settings)
        if tubes is None or not finished:
            reading = _reading_of(open_video(video, or_photograph=True, **span), pseudo_labels.table.tubes.frames)
            with torch.no_grad(), compiling(extractor.compiler):
                advance = in_shares(progress, len(pseudo_labels.table.tubes.frames))
                checkpoint = self._checkpoint(job, settings)
                tubes = relabel(pseudo_labels, reading, extractor.network, settings, advance, checkpoint)
            _remove_other_span(path, tubes, self.replace_reviewed)
            path = save_result(tubes, self.out, job.name, replace_reviewed=self.replace_reviewed)
        # Also after a kill between the two writes. Edits know a tube by its boxes as they were saved.
        saved = Annotations.of(Tubes.load(path), result_name(path, self.out), path)
        carry_decisions(self.out, with_decisions(saved, pseudo_labels))
        return Outcome(job, "skipped" if finished else "done", tubes.summary(), damaged=bool(tubes.video.damaged))


def _reading_of(video: Video, frames: Tensor) -> Reading:
    """Only the ``frames`` that the results have: the review says nothing of others."""
    steps, counts = frames.diff().unique(return_counts=True)
    return Reading(video, only=set(frames.tolist()), longest_step=max([1, *steps[counts > 2].tolist()]))


def _remove_other_span(path: Path, new: Tubes, replace_reviewed: bool) -> None:
    """An earlier run's labels of other frames of this video would otherwise stay beside the new ones."""
    with suppress(InputError):
        old = Tubes.load(path)
        ours = old.settings.get("command") == LearnTask.command and old.video.fingerprint == new.video.fingerprint
        other_span = Request.of(old.settings) != Request.of(new.settings)
        if ours and other_span and (replace_reviewed or not reviewed_tubes(path, old)):
            path.unlink()


def _span_of(table: Annotations) -> Selection:
    """The frames to read: those of the video's result, or a span that holds those of all its results."""
    spans = {Request.of(result.head.settings)[2:] for result in table.results}
    starts, ends, strides = zip(*spans, strict=True)
    end = max(math.inf if end is None else end for end in ends)
    return Selection(min(starts) or None, None if end == math.inf else end, strides[0] if len(spans) == 1 else 1)
