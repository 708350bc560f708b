"""A quick stand-in for the extractor that misbehaves as a video's name tells it to. Run as a script, it is one rank."""

import errno
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from made_results import make_tubes, tube

from torchtubes.batch.run import run_batch
from torchtubes.batch.task import Task
from torchtubes.io.video import open_video
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.parts import FinishedPart, PartWork

_PART_FRAMES = 16


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@dataclass(eq=False)
class Unruly:
    """Notes each video that it starts in ``log/NAME``, as a line with its rank and process id.

    Videos that come together are noted in ``log/groups``.
    """

    log: Path
    weights: str = "abc"
    shared_frames: int = 0

    def to(self, device):
        return self

    def describe(self):
        return {"weights": {"net": self.weights}}

    def __call__(self, path, *, progress, decoder, checkpoint=None, **span):
        self.log.mkdir(exist_ok=True)
        if isinstance(path, list):
            with (self.log / "groups").open("a") as file:
                print("+".join(Path(item).stem for item in path), file=file)
            return [self(item, progress=progress, decoder=decoder, **span) for item in path]
        name = Path(path).stem
        first_try = not (self.log / name).exists()
        with (self.log / name).open("a") as file:
            file.write(f"{os.environ.get('RANK', 0)} {os.getpid()}\n")
        self._misbehave(name, first_try)
        video = open_video(path, **span)
        work = PartWork(do=partial(self._read_part, name), length=_PART_FRAMES, overlap=1, named_tuples=[])
        list(work.run(reading := Reading(video), progress, checkpoint))
        frames = reading.indices
        tubes = make_tubes(tube(frames, box=[0, 0, 8, 2 * len(self.weights)]), frames=frames, video=video.info)
        tubes.settings.update(self.describe() | span | {"version": str(os.getpid())})
        return tubes

    def _read_part(self, name, part, memory, progress):
        """Notes each part of a long video in ``log/NAME.START``. The first waits until another has been started."""
        part.indices += [index for chunk in part.video.chunks(4) for index in chunk.indices]
        if name.startswith("shared") and part.indices:
            log = self.log / f"{name}.{part.indices[0]}"
            first_try = not log.exists()
            with log.open("a") as file:
                file.write(f"{os.environ.get('RANK', 0)} {os.getpid()}\n")
            if part.indices[0]:
                self._misbehave(name.removeprefix("shared-"), first_try and part.indices[0] == _PART_FRAMES)
            else:
                wait_until((self.log / f"{name}.{_PART_FRAMES}").exists)
        return FinishedPart.of(part, None, memory)

    def _misbehave(self, name, first_try):
        if name == "slow":
            for _ in range(8):
                time.sleep(0.13)
                time.sleep(0.13)
        elif name == "wait-for-z":
            wait_until((self.log / "z").exists)
        elif name == "greedy" or (name == "crowded" and first_try):
            raise torch.OutOfMemoryError("CUDA out of memory")
        elif not first_try:
            return
        elif name == "hang":
            threading.Event().wait()
        elif name == "crash":
            os.kill(os.getpid(), signal.SIGTERM)
        elif name == "disk-full":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        elif name == "bug":
            raise ZeroDivisionError("oops")
        elif name == "kill-rank":
            os.kill(int(os.environ["RANK_PID"]), signal.SIGKILL)
            threading.Event().wait()


class CrashingOnHeaders(Task):
    def weigh(self, extractor, job):
        if job.name == "header":
            os.kill(os.getpid(), signal.SIGTERM)
        return super().weigh(extractor, job)


if __name__ == "__main__":
    os.environ["RANK_PID"] = str(os.getpid())
    videos, out, log = sys.argv[1:]
    if summary := run_batch([videos], Task(build=partial(Unruly, Path(log)), out=Path(out)), torch.device("cpu")):
        print(summary)
        sys.exit(bool(summary.failures))
