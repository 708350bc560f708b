"""A batch from start to summary."""

import json
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import torch

from torchtubes.atomic import atomic_path
from torchtubes.batch.ranks import Offer, Ranks
from torchtubes.batch.resume import remove_abandoned
from torchtubes.batch.task import Outcome, Task
from torchtubes.batch.worker import Worker
from torchtubes.errors import DeviceError, InputError, TorchtubesError
from torchtubes.io.inputs import Job, describe_passed_over
from torchtubes.io.results import FAILURE_SUFFIX
from torchtubes.progress import ProgressBar, progress_bar
from torchtubes.settings import describe_device
from torchtubes.streaming.checkpoint import Role

_CORES_PER_WORKER = 4
_MAX_DEFAULT_WORKERS = 4
_REFRESH_SECONDS = 0.2


@dataclass(frozen=True)
class Summary:
    done: int
    skipped: int
    failures: list[str]  # each names its video and the cause
    reviewed: int = 0  # left with their old settings, for the sake of a person's decisions
    damaged: int = 0  # have a result that leaves some frames out
    not_started: int = 0  # because results could not be written
    passed_over: Counter[str] = field(default_factory=Counter)  # files that are not videos, by extension
    verb: str = Task.done

    def __str__(self) -> str:
        left = f"{self.reviewed} left as reviewed, " if self.reviewed else ""
        parts = [f"{self.done} {self.verb}, {self.skipped} up to date, {left}{len(self.failures)} failed"]
        if self.not_started:
            parts[0] += f", {self.not_started} not started"
        if self.damaged:
            parts.append(f"Left out the damaged frames of {self.damaged} {'video' if self.damaged == 1 else 'videos'}")
        if self.passed_over:
            parts.append(describe_passed_over(self.passed_over))
        return ". ".join(parts)

    def raise_for_failures(self) -> None:
        if len(self.failures) == 1 and not (self.done or self.skipped or self.not_started or self.passed_over):
            raise TorchtubesError(self.failures[0])
        if self.failures:
            raise TorchtubesError("\n  ".join([f"{self}. The same command tries these again:", *self.failures]))


def default_workers(device: torch.device, memory_budget_gb: float = 4.0) -> int:
    """As many as this rank's cores can feed and its GPU can hold."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) // _CORES_PER_WORKER, _MAX_DEFAULT_WORKERS)
    if device.type == "cuda":  # beside its chunk, a worker holds networks, a window of frames and a CUDA context
        with suppress(RuntimeError, AssertionError):  # the first worker reports a GPU that does not work
            memory_gb = torch.cuda.get_device_properties(device).total_memory / 1e9
            workers = min(workers, int(memory_gb / (memory_budget_gb + 4)))
    return max(1, workers)


def run_batch(
    inputs: Sequence[str],
    task: Task,
    device: torch.device,
    *,
    workers: int = 1,
    timeout_seconds: float = 300,
    or_cpu: bool = False,
    ranks: Ranks | None = None,
) -> Summary | None:
    """Works on every video that has no current result. Returns once all ranks have finished: None, except on rank 0.

    With ``or_cpu``, a GPU that does not work is replaced by the CPU.
    """
    if workers < 1 or not timeout_seconds >= 1:
        raise InputError(f"The workers and the timeout must be at least 1, got {workers} and {timeout_seconds:g} s.")
    if task.out.exists() and not task.out.is_dir():
        raise InputError(f"{task.out} is a file. Give a folder as --out.")
    ranks, passed_over = ranks or Ranks(), Counter[str]()
    with progress_bar(task.doing, None, show=ranks.rank == 0) as bar:

        def plan() -> list[Job]:
            jobs = task.plan(inputs, bar.print, passed_over)
            task.out.mkdir(parents=True, exist_ok=True)
            remove_abandoned(task.out)
            return jobs

        ranks.share(plan)
        run = _Run(task, ranks, bar, device, timeout_seconds)
        try:
            run.work(workers, ranks.claim, teamwork=workers > 1 or ranks.size > 1)
        except DeviceError as error:
            if not or_cpu or run.started:
                raise
            bar.print(str(error))
            run.device = torch.device("cpu")
            run.work(workers, ranks.claim, teamwork=workers > 1 or ranks.size > 1)
        if run.crowded_out and not ranks.count("stopped"):
            run.work(1, partial(next, iter(run.crowded_out), None), teamwork=False)
        ranks.finish(run.show_progress)
    if ranks.rank > 0:
        return None
    done, skipped, reviewed, failed = map(ranks.count, ("done", "skipped", "reviewed", "failed"))
    not_started = ranks.total - done - skipped - reviewed - failed
    damaged = ranks.count("damaged")
    return Summary(done, skipped, ranks.failures(), reviewed, damaged, not_started, passed_over, task.done)


class _Turn(NamedTuple):
    jobs: list[Job]
    finishes: bool = False  # a long video whose parts have been shared out


class _Run:
    """This rank's part of a batch: a thread for each worker process."""

    def __init__(
        self, task: Task, ranks: Ranks, bar: ProgressBar, device: torch.device, timeout_seconds: float
    ) -> None:
        self.task, self.ranks, self.bar, self.device, self.timeout_seconds = task, ranks, bar, device, timeout_seconds
        self.started = self.teamwork = self.crowded = False
        self.helpers_threads = 1
        self.crowded_out: list[Job] = []  # ran out of memory beside other videos, so they get a turn alone
        self.in_flight: dict[tuple[Job, ...], float] = {}
        self.stopping = threading.Event()

    def work(self, count: int, claim: Callable[[], Job | None], *, teamwork: bool) -> None:
        """With ``teamwork``, workers with no video to claim help with long ones. Spare ones start only then."""
        claimants, threads = min(count, self.ranks.total), torch.get_num_threads()
        self.teamwork, self.crowded, self.helpers_threads = teamwork, claimants > 1, max(1, threads // count)
        own_threads = max(1, threads // claimants)
        workers = [Worker(self.task, self.device, own_threads, self.timeout_seconds) for _ in range(count)]
        self.stopping.clear()
        with ThreadPoolExecutor(count) as pool:
            try:
                workers[0].start()  # alone, so that weights are downloaded once
                if self.ranks.rank == 0 and not self.started:
                    self.bar.print(f"Using {describe_device(self.device)}.")
                self.started = True
                pending = {
                    pool.submit(self._drive, worker, claim if place < claimants else None, place == 0)
                    for place, worker in enumerate(workers)
                }
                while pending:
                    ended, pending = wait(pending, _REFRESH_SECONDS, FIRST_EXCEPTION)
                    for future in ended:
                        future.result()
                    self.show_progress()
            finally:
                self.stopping.set()
                for worker in workers:
                    worker.close()

    def _is_over(self) -> bool:
        return self.stopping.is_set() or bool(self.ranks.count("stopped"))

    def _drive(self, worker: Worker, claim: Callable[[], Job | None] | None, essential: bool) -> None:
        turns: deque[_Turn] = deque()
        offers = self.ranks.offers(self._is_over) if self.teamwork else iter(())
        while not self._is_over():
            offer = None
            if not (turns or claim or (offer := next(offers, None))):
                break
            try:
                worker.start()
            except TorchtubesError as error:  # say, on a GPU that admits one process or has no room for another
                if essential or self.stopping.is_set():
                    raise
                self.bar.print(f"Going on with one worker fewer. {error}")
                self.crowded_out += (job for turn in turns for job in turn.jobs)
                self.ranks.settle(sum(len(turn.jobs) for turn in turns if not turn.finishes))
                return
            if offer:
                turns += self._help(worker, offer)
            elif turns:
                turns += self._take_turn(worker, turns.popleft())
            elif claim and not (turns := _claim_turns(worker, claim)):
                claim = None
        worker.close()

    def _take_turn(self, worker: Worker, turn: _Turn) -> list[_Turn]:
        """Returns those that follow from it. A failure in company says nothing of whose fault it was."""
        offer, again = None, []
        for outcome in self._run(worker, turn.jobs, Role(offers=self.teamwork and not turn.finishes)):
            if outcome.status == "unfinished":
                offer = self.ranks.offer(outcome.job)
            elif outcome.status == "failed" and len(turn.jobs) > 1 and not outcome.stops_run:
                again.append(_Turn([outcome.job]))
            elif outcome.out_of_memory and self.crowded:
                self.crowded_out.append(outcome.job)
            elif not self.stopping.is_set():
                self._record(outcome)
        if not turn.finishes:
            self.ranks.settle(len(turn.jobs) - len(again))
        return [*again, *(self._help(worker, offer) if offer else ())]

    def _help(self, worker: Worker, offer: Offer) -> list[_Turn]:
        """The last to leave a video finishes it. That turn does any part that failed again, and has the last word."""

        def do_parts() -> None:
            worker.threads = self.helpers_threads
            (outcome,) = self._run(worker, [offer.job], Role(team=offer.team))
            if outcome.status == "failed" and not self.stopping.is_set():
                self.bar.print(f"{offer.job.name}: a part will be tried again. {outcome.detail}")

        return [_Turn([offer.job], finishes=True)] if self.ranks.take_part(offer, do_parts) else []

    def _run(self, worker: Worker, jobs: list[Job], role: Role) -> list[Outcome]:
        def advance(share: float) -> None:  # each helper tells how far into the video it is
            self.in_flight[tuple(jobs)] = max(share, self.in_flight.get(tuple(jobs), 0.0))

        outcomes = worker.run(jobs, advance, role)
        self.in_flight.pop(tuple(jobs), None)
        return outcomes

    def _record(self, outcome: Outcome) -> None:
        job, failure = outcome.job, self.task.out / f"{outcome.job.name}{FAILURE_SUFFIX}"
        with suppress(OSError):  # a name too long or a full disk: the summary still tells
            if outcome.status == "failed":
                with atomic_path(failure) as temporary:
                    temporary.write_text(json.dumps({"video": job.video, "error": outcome.detail}), encoding="utf-8")
            else:
                failure.unlink(missing_ok=True)
        self.ranks.record(outcome)
        if outcome.stops_run or (self.ranks.total == 1 and outcome.status == "failed"):
            return
        if outcome.status != "skipped" or self.ranks.total == 1:
            self.bar.print(f"{job.name}: {outcome.detail}")

    def show_progress(self) -> None:
        # Skipped videos leave the total, since counting them as work would spoil the time left.
        finished = sum(len(jobs) * share for jobs, share in self.in_flight.copy().items())
        finished += self.ranks.count("done") + self.ranks.count("failed")
        skipped = self.ranks.count("skipped") + self.ranks.count("reviewed")
        self.bar.update(completed=finished, total=self.ranks.total - skipped)


def _claim_turns(worker: Worker, claim: Callable[[], Job | None]) -> deque[_Turn]:
    """Short videos until one more like the last would not fit, or up to a long one, which gets a turn of its own."""
    short: list[Job] = []
    filled = weight = 0.0
    while filled + weight <= 1 and (job := claim()) is not None:
        if (weight := worker.weigh(job)) == 1:
            return deque(map(_Turn, filter(None, [short, [job]])))
        short.append(job)
        filled += weight
    return deque(map(_Turn, filter(None, [short])))
