"""The videos of a batch, each from its path to its result file."""

import errno
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import torch

from torchtubes.atomic import check_writable
from torchtubes.batch.resume import (
    REVIEWED,
    assign_names,
    checkpoint_folder,
    earlier_result,
    has_settings,
    reviewed_tubes,
    save_result,
)
from torchtubes.errors import DISK_FULL, TorchtubesError, explain
from torchtubes.io.inputs import Job, find_videos
from torchtubes.io.results import RESULT_SUFFIX, Request
from torchtubes.io.video import Selection, check_decoder, estimate_frames
from torchtubes.runtime.sharing import share, side_by_side
from torchtubes.streaming.checkpoint import ALONE, Checkpoint, Role, Unfinished
from torchtubes.tubes import Tubes

OUT_OF_MEMORY = "ran out of memory. Lower --workers, or in extract, --memory-budget"
_CANNOT_WRITE = (*DISK_FULL, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


class Outcome(NamedTuple):
    job: Job
    status: Literal["done", "skipped", "reviewed", "failed", "unfinished"]
    detail: str
    needs_fresh_worker: bool = False  # a CUDA error or a half-finished allocation can spoil a process
    out_of_memory: bool = False
    damaged: bool = False  # some frames were left out
    stops_run: bool = False  # every other video would fail alike


@dataclass(frozen=True, kw_only=True)
class Task:
    """What to do with each video. It is pickled for the workers.

    Attributes:
        build: makes what finds a video's tubes, on the CPU: a ``TubeExtractor``, or a module like it.
        replace_reviewed: extract again with other settings even where a person's decisions will no longer fit.
        role: what this worker does with a long video. It is set for each turn.
    """

    command: ClassVar[str] = "extract"
    doing: ClassVar[str] = "Extracting"
    done: ClassVar[str] = "extracted"
    needs_script: ClassVar[bool] = True  # the caller's script may define what ``build`` makes, so workers import it

    build: Callable[[], Any]
    out: Path
    compile: bool = False
    decoder: str = "pyav"
    selection: Selection = field(default_factory=Selection)
    replace_reviewed: bool = False
    role: Role = ALONE

    def __post_init__(self) -> None:
        check_decoder(self.decoder)

    @property
    def request(self) -> Request:
        return Request.of(asdict(self.selection) | {"command": self.command})

    def plan(self, inputs: Sequence[str], note: Callable[[str], None], passed_over: Counter[str]) -> list[Job]:
        return assign_names(find_videos(inputs, self.out, note, passed_over), self.out, self.request)

    def prepare(self, device: torch.device) -> Any:
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
        extractor = self.build().to(device)
        return extractor.compile() if self.compile else extractor

    def weigh(self, extractor: Any, job: Job) -> float:
        """How much of a shared batch the video fills. At 1, it goes alone."""
        room = getattr(extractor, "shared_frames", 0)
        with suppress(Exception):  # its own run gives the cause
            if room and not (self.out / f"{job.name}{RESULT_SUFFIX}").exists():  # a rerun need not open its videos
                return min(1, (estimate_frames(job.video, self.selection) or room) / room)
        return 1

    def run(self, extractor: Any, jobs: Sequence[Job], progress: Callable[[float], None]) -> list[Outcome]:
        """Never raises, but one video can fail the others. ``progress`` is called with the share that is done."""
        return side_by_side(lambda job: self._attempt(extractor, job, progress), jobs)

    def _attempt(self, extractor: Any, job: Job, progress: Callable[[float], None]) -> Outcome:
        try:
            outcome = self._run(extractor, job, progress)
            if outcome.status != "reviewed":  # a skipped video's is left by a kill just after its result was saved
                shutil.rmtree(self._checkpoint(job, {}).folder, ignore_errors=True)
            return outcome
        except Unfinished:
            return Outcome(job, "unfinished", "")
        except TorchtubesError as error:
            return Outcome(job, "failed", str(error))
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:  # a fault in reading is an InputError
                return self._cannot_write(job, error)
            # The CPU allocator, cuBLAS and cuDNN each raise a plain RuntimeError.
            memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
                words in str(error) for words in ("allocate memory", "out of memory", "ALLOC_FAILED")
            )
            cause = OUT_OF_MEMORY if memory else f"failed with {type(error).__name__}: {error}"
            return Outcome(job, "failed", f"{job.video} {cause}.", needs_fresh_worker=True, out_of_memory=memory)

    def _checkpoint(self, job: Job, settings: dict[str, Any]) -> Checkpoint:
        return Checkpoint(checkpoint_folder(self.out, job.name, self.request), settings, self.role)

    def _cannot_write(self, job: Job, error: OSError) -> Outcome:
        place = error.filename or self.out
        if error.errno in DISK_FULL:
            return Outcome(job, "failed", explain(OSError(error.errno, error.strerror, place)), stops_run=True)
        cause = f"Cannot write to {place}: {error.strerror}."
        try:
            check_writable(self.out)
        except OSError:
            return Outcome(job, "failed", f"{cause} Give another --out.", stops_run=True)
        return Outcome(job, "failed", cause)  # the fault is that one file's

    def _run(self, extractor: Any, job: Job, progress: Callable[[float], None]) -> Outcome:
        path = self.out / f"{job.name}{RESULT_SUFFIX}"
        if (saved := earlier_result(path, Path(job.video), self.request)) is not None:
            if saved.video.path != job.video:
                saved = replace(saved, video=replace(saved.video, path=job.video))
                saved.save(path)
            if self._is_current(saved, extractor):
                return Outcome(job, "skipped", self._describe(saved), damaged=bool(saved.video.damaged))
            if not self.replace_reviewed and reviewed_tubes(path, saved):
                return Outcome(job, "reviewed", f"left as it is. It {REVIEWED}")

        check_writable(self.out)
        tubes = share(self._extract, job, extractor, progress)
        written = save_result(tubes, self.out, job.name, replace_reviewed=self.replace_reviewed)
        elsewhere = "" if written == path else f". Saved as {written.name}, since {path.name} is another recording's"
        return Outcome(job, "done", self._describe(tubes) + elsewhere, damaged=bool(tubes.video.damaged))

    def _is_current(self, saved: Tubes, extractor: Any) -> bool:
        return has_settings(saved, extractor.describe())

    def _extract(self, jobs: list[Job], extractor: Any, progress: Callable[[float], None]) -> list[Tubes]:
        videos = [job.video for job in jobs]
        advance = in_shares(progress, sum(estimate_frames(video, self.selection) or 0 for video in videos))
        extract = partial(extractor, decoder=self.decoder, progress=advance, **asdict(self.selection))
        if len(videos) > 1:
            return extract(videos)
        checkpoint = self._checkpoint(jobs[0], extractor.describe() | {"decoder": self.decoder})
        return [extract(videos[0], checkpoint=checkpoint)]

    def _describe(self, tubes: Tubes) -> str:
        if len(tubes.frames) < 2:
            return "no tubes: there is one frame, and motion needs two frames"
        return tubes.summary()


def in_shares(progress: Callable[[float], None], expected: int | None) -> Callable[[int], None]:
    """Takes each number of newly processed frames, and tells ``progress`` the share of the video that is done."""
    done = 0

    def advance(frames: int) -> None:
        nonlocal done
        done += frames
        progress(min(done / expected, 0.99) if expected else 0.0)

    return advance
