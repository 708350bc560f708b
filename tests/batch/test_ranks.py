from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch.distributed as dist
from unruly_extractor import wait_until

from torchtubes.batch import ranks
from torchtubes.errors import TorchtubesError
from torchtubes.io.inputs import Job


@pytest.fixture
def two_ranks(tmp_path, monkeypatch):
    """Both in this process, with a thread for the second, and what the first runs when its process ends."""
    numbers, at_exit = iter([0, 1]), []

    def rendezvous(url, timeout):
        store = dist.FileStore(str(tmp_path / "store"))
        store.set_timeout(timedelta(seconds=5))
        yield store, next(numbers), 2

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(dist, "rendezvous", rendezvous)
    monkeypatch.setattr(ranks.atexit, "register", at_exit.append)
    for name, seconds in (("_POLL_SECONDS", 0.01), ("_PULSE_SECONDS", 0.01), ("_SILENT_SECONDS", 0.5)):
        monkeypatch.setattr(ranks, name, seconds)

    def end_first():
        for function in reversed(at_exit):
            function()

    with ThreadPoolExecutor(2) as pool:
        first, second = sorted(pool.map(lambda _: ranks.Ranks(), range(2)), key=lambda own: own.rank)
        yield first, second, pool.submit(second.share, pytest.fail), end_first
        end_first()


def test_a_rank_waits_for_as_long_as_rank_0_lives(two_ranks):
    first, second, waiting, _ = two_ranks
    wait_until(lambda: first.count("pulse") > 100)
    first.share(lambda: [Job("a.mp4", "a")])
    waiting.result()
    assert second.claim() == Job("a.mp4", "a")


def test_a_rank_stops_when_rank_0_has_ended(two_ranks):
    _, _, waiting, end_first = two_ranks
    end_first()
    with pytest.raises(TorchtubesError, match="Rank 0 has ended"):
        waiting.result()
