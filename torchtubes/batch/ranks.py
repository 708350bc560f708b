"""Sharing videos between ranks through a ``torch.distributed`` store. No tensor is sent, so no backend is needed."""

import atexit
import json
import os
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import count
from typing import NamedTuple

import torch
import torch.distributed as dist

from torchtubes.batch.task import Outcome
from torchtubes.errors import TorchtubesError
from torchtubes.io.inputs import Job
from torchtubes.settings import find_device

_POLL_SECONDS = 0.1
_PULSE_SECONDS = 5
_SILENT_SECONDS = 600  # with no pulse, after which rank 0 is taken for dead
_PATIENCE = timedelta(hours=6)  # for all ranks to be started


def rank_device(name: str | None) -> torch.device:
    """As ``find_device``, with one GPU for each rank on this machine unless a GPU is named."""
    device = find_device(name)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    return device


class Offer(NamedTuple):
    """A long video, with which every idle worker helps."""

    job: Job
    team: str  # unique to this offer


class _LocalStore:
    """The little of a store that one process needs. Windows builds of torch have no ``HashStore``."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def set(self, key: str, text: str) -> None:
        self._texts[key] = text

    def get(self, key: str) -> str:
        return self._texts[key]

    def add(self, key: str, amount: int) -> int:
        with self._lock:
            self._counts[key] += amount
            return self._counts[key]


class Ranks:
    """The processes of one run: several under ``torchrun``, and otherwise just this one."""

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            store, self.rank, self.size = next(dist.rendezvous("env://", timeout=_PATIENCE))
            self._store: dist.Store | _LocalStore = dist.PrefixStore(self._agree_on_attempt(store), store)
            if self.rank == 0:
                self._start_pulse()
        else:
            self._store = _LocalStore()
        self.total = 0

    def _agree_on_attempt(self, store: dist.Store) -> str:
        """A fresh prefix. torchrun keeps its store over a restart, and machines may count restarts differently."""
        token = f"torchtubes/{uuid.uuid4().hex}"
        if self.rank > 0:
            store.set(f"torchtubes/hello/{self.rank}", token)
            attempt = store.get(f"{token}/welcome").decode()
            store.add(f"{attempt}/joined", 1)
            return attempt
        while store.add(f"{token}/joined", 0) < self.size - 1:
            for key in (f"torchtubes/hello/{rank}" for rank in range(1, self.size)):
                if store.check([key]):
                    store.set(f"{store.get(key).decode()}/welcome", token)
            time.sleep(_POLL_SECONDS)
        return token

    def _start_pulse(self) -> None:
        """Tells the other ranks that this process lives, however long it trains."""
        leaving = threading.Event()

        def pulse() -> None:
            while not leaving.wait(_PULSE_SECONDS):
                self._store.add("pulse", 1)

        thread = threading.Thread(target=pulse, daemon=True)
        thread.start()
        atexit.register(thread.join)  # a thread that is inside torch when Python ends aborts the process
        atexit.register(leaving.set)  # these run in reverse order

    def share(self, plan: Callable[[], list[Job]]) -> None:
        """Rank 0 lists the videos for all, so that ranks cannot disagree on a folder that is changing."""
        if self.rank == 0:
            jobs = plan()
            for number, job in enumerate(jobs):
                self._store.set(f"job/{number}", json.dumps(job))
            self._store.add("total", len(jobs))
            self._store.add("planned", 1)
        self._wait_for("planned", 1)
        self.total = self.count("total")

    def claim(self) -> Job | None:
        """The next video that nobody has taken, unless the run has been stopped."""
        if self.count("stopped"):
            return None
        number = self._store.add("claimed", 1) - 1
        return Job(*json.loads(self._store.get(f"job/{number}"))) if number < self.total else None

    def offer(self, job: Job) -> Offer:
        number, offer = self._store.add("offers", 1) - 1, Offer(job, uuid.uuid4().hex)
        self._store.set(f"offer/{number}", json.dumps(offer))
        self._store.add(f"offered/{number}", 1)
        return offer

    def settle(self, videos: int) -> None:
        """So many more of the claimed videos have been offered, or never will be."""
        self._store.add("settled", videos)

    def offers(self, given_up: Callable[[], bool]) -> Iterator[Offer]:
        """Each offer that may still have unclaimed parts, until no video is left that could become one."""
        for number in count():
            key = f"offered/{number}"

            def is_decided(key: str = key) -> bool:
                return bool(given_up() or self.count(key) or self.count("settled") >= self.total)

            self._wait_until(is_decided)
            if given_up() or not self.count(key):
                return
            job, team = json.loads(self._store.get(f"offer/{number}"))
            if not self.count(f"{team}/left"):
                yield Offer(Job(*job), team)

    def take_part(self, offer: Offer, work: Callable[[], object]) -> bool:
        """Does ``work``, unless another worker has come to the video's end. True for the one that must finish it."""
        self._store.add(f"{offer.team}/working", 1)
        if not self.count(f"{offer.team}/left"):
            work()
        self._store.add(f"{offer.team}/left", 1)
        return self._store.add(f"{offer.team}/working", -1) == 0 and self._store.add(f"{offer.team}/last", 1) == 1

    def record(self, outcome: Outcome) -> None:
        number = self._store.add(outcome.status, 1)
        self._store.add("damaged", outcome.damaged)
        self._store.add("stopped", outcome.stops_run)
        if outcome.status == "failed":
            self._store.set(f"failure/{number}", json.dumps(outcome.detail))

    def count(self, key: str) -> int:
        """How many videos are "done", "skipped", "reviewed", "failed" or "damaged", or "stopped" the run."""
        return self._store.add(key, 0)

    def failures(self) -> list[str]:
        return sorted(json.loads(self._store.get(f"failure/{number + 1}")) for number in range(self.count("failed")))

    def finish(self, meanwhile: Callable[[], None]) -> None:
        """Waits for every rank. Rank 0 may host the store, so it leaves last, and only it may ask anything after."""
        self._store.add("finished", 1)
        self._wait_for("finished", self.size, meanwhile)
        self._store.add("left", 1)
        if self.rank == 0:
            self._wait_for("left", self.size, meanwhile)

    def _wait_for(self, key: str, count: int, meanwhile: Callable[[], None] = lambda: None) -> None:
        self._wait_until(lambda: self.count(key) >= count, meanwhile)

    def _wait_until(self, condition: Callable[[], bool], meanwhile: Callable[[], None] = lambda: None) -> None:
        pulses, silence = 0, 0.0  # counted in polls, since a clock runs on while a whole job is suspended
        while not condition():
            meanwhile()
            time.sleep(_POLL_SECONDS)
            before, pulses = pulses, self.count("pulse")
            silence = silence + _POLL_SECONDS if pulses == before else 0.0
            if self.rank > 0 and silence > _SILENT_SECONDS:
                raise TorchtubesError(f"Rank 0 has ended or is cut off, so rank {self.rank} stops. See rank 0's log.")
