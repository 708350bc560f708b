"""A process that extracts one video or a few short ones at a time, and can be replaced when one hangs or crashes it."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import torch

from torchtubes.batch.task import OUT_OF_MEMORY, Outcome, Task
from torchtubes.errors import DeviceError, TorchtubesError
from torchtubes.io.inputs import Job
from torchtubes.settings import try_device
from torchtubes.streaming.checkpoint import Role

_BEAT_SECONDS = 0.2
_KILLED = -9  # what the kernel does to the largest process when memory runs out
_STARTING = threading.Lock()


class Worker:
    """The parent's handle. One thread drives it, and any other may close it."""

    def __init__(self, task: Task, device: torch.device, threads: int, timeout_seconds: float) -> None:
        self._arguments, self._timeout = (task, device, threads), timeout_seconds
        self.threads = threads  # from the next turn on
        # A fork server imports torch once for all workers, but an import that asks for a GPU spoils CUDA in its forks.
        self._start_method = "forkserver" if sys.platform == "linux" and device.type == "cpu" else "spawn"
        self._process: Any = None
        self._ready = self._closed = False
        self._lock = threading.Lock()

    def start(self) -> None:
        """Returns once a process is ready for a video, or raises why the extractor cannot be built."""
        with self._lock:
            if self._closed:
                raise TorchtubesError("The run was stopped.")
            if self._ready and self._process.is_alive():
                return
            context: Any = multiprocessing.get_context(self._start_method)
            context.set_forkserver_preload([__name__])
            self._connection, theirs = context.Pipe()
            with theirs, nullcontext() if self._arguments[0].needs_script else _without_script():
                process = context.Process(target=_serve, args=(theirs, *self._arguments))
                process.start()
            self._process = process
        try:
            error = self._connection.recv()
        except (EOFError, ConnectionError):
            error = TorchtubesError(f"A worker process ended as it started, with {_ending(self._kill(after=5))}.")
        if error is not None:
            raise error
        self._ready = True

    def weigh(self, job: Job) -> float:
        """As ``Task.weigh``. The process does it, since even a video's header can hang or crash a decoder."""
        with suppress(EOFError, ConnectionError):
            self._connection.send(job)
            if self._connection.poll(self._timeout):
                return self._connection.recv()
        self._kill()
        return 1

    def run(self, jobs: list[Job], progress: Callable[[float], None], role: Role) -> list[Outcome]:
        memory = False
        try:
            self._connection.send((jobs, role, self.threads))
            while self._connection.poll(self._timeout):
                if isinstance(message := self._connection.recv(), list):
                    if any(outcome.needs_fresh_worker for outcome in message):
                        self._kill()
                    return message
                progress(message)
            self._kill()
            cause = f"hung: nothing moved for {self._timeout:g} s (--timeout)"
        except (EOFError, ConnectionError):
            code = self._kill(after=5)
            cause = f"crashed its worker process, with {_ending(code)}"
            if memory := code == _KILLED:
                cause = f"had its worker process killed, most likely because the machine {OUT_OF_MEMORY}"
        return [Outcome(job, "failed", f"{job.video} {cause}.", out_of_memory=memory) for job in jobs]

    def close(self) -> None:
        self._closed = True
        self._kill()

    def _kill(self, after: float = 0) -> int:
        """Ends the process unless it ends by itself within ``after`` seconds, and returns its exit code."""
        with self._lock:
            self._ready = False
            if self._process is None:
                return 0
            self._process.join(after)
            self._process.kill()
            self._process.join(5)  # one that is stuck on a dead network mount may never end
            return self._process.exitcode or 0


@contextmanager
def _without_script() -> Iterator[None]:
    """A new process would run the caller's script again, unless that seems to be a package's ``__main__``."""
    script = sys.modules["__main__"]
    with _STARTING:
        own, script.__spec__ = getattr(script, "__spec__", None), ModuleSpec("__main__", None)
        try:
            yield
        finally:
            script.__spec__ = own


def _ending(code: int) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"


class _Heartbeat(threading.Thread):
    """Reports progress for as long as any thread moves, so that slow work is never taken for a hang."""

    def __init__(self, connection: Connection) -> None:
        super().__init__(daemon=True)
        self.share: float | None = None  # of the videos in hand
        self._connection, self._lock = connection, threading.Lock()

    def report(self, share: float) -> None:
        self.share = share

    def answer(self, message: list[Outcome] | float | TorchtubesError | None) -> None:
        with self._lock:
            self.share = None
            self._connection.send(message)

    def run(self) -> NoReturn:
        parent, before = multiprocessing.parent_process(), None
        while parent is not None and parent.is_alive():
            parent.join(_BEAT_SECONDS)
            frames = sys._current_frames()
            now = self.share, [(at.f_code, at.f_lasti) for thread, at in frames.items() if thread != self.ident]
            del frames  # or their tensors would stay alive
            with self._lock, suppress(ConnectionError):
                if now != before and self.share is not None:
                    self._connection.send(self.share)
            before = now
        os._exit(1)  # an orphan would hold on to its GPU


def _serve(connection: Connection, task: Task, device: torch.device, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    warnings.filterwarnings("ignore", ".* (gave one frame|is damaged)")  # the outcome says so
    torch.set_num_threads(threads)
    heartbeat = _Heartbeat(connection)
    heartbeat.start()
    try:
        try_device(device)  # here, as the parent would otherwise hold memory on the GPU for the whole run
        extractor = task.prepare(device)
    except DeviceError as error:
        heartbeat.answer(error)
        return
    except (TorchtubesError, RuntimeError) as error:
        ours = isinstance(error, TorchtubesError)
        heartbeat.answer(TorchtubesError(str(error) if ours else f"Cannot start the extractor on {device}: {error}"))
        return
    heartbeat.answer(None)
    with suppress(EOFError, ConnectionError):
        while True:
            if isinstance(asked := connection.recv(), Job):
                heartbeat.answer(task.weigh(extractor, asked))
            else:
                jobs, role, threads = asked
                torch.set_num_threads(threads)
                heartbeat.report(0.0)
                heartbeat.answer(replace(task, role=role).run(extractor, jobs, heartbeat.report))
