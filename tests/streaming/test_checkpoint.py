"""The file of finished steps: what is replayed, and what is done anew."""

from types import SimpleNamespace

import pytest
import torch

from torchtubes.io.packing import pack, unpack
from torchtubes.streaming import checkpoint
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.window import WindowTubes

ALL = list(range(7))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


@pytest.fixture
def run(path, monkeypatch):
    """Adds up frame numbers through the memory, saves after every second step, and returns the steps that it did."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def run(numbers=ALL, fingerprint="abc", **settings):
        video, memory, worked = SimpleNamespace(info=SimpleNamespace(fingerprint=fingerprint)), {}, []
        saved = Checkpoint(path, video, settings, torch.device("cpu"), [])

        def work():
            clock.now += checkpoint.SAVE_SECONDS / 2
            worked.append(number)
            memory["sum"] = memory.get("sum", torch.tensor(0)) + number
            return memory["sum"]

        run.sums = []
        for number in numbers:
            run.sums.append(int(saved.step([number], work, memory)))
        return worked

    return run


def test_each_rerun_goes_on_from_the_last_save(run, path):
    assert run([0]) == [0]
    assert not path.exists()
    assert run(ALL[:3]) == [0, 1, 2]
    assert run(ALL[:5]) == [2, 3, 4]
    assert run() == [4, 5, 6]
    assert run.sums == [0, 1, 3, 6, 10, 15, 21]


@pytest.mark.parametrize("change", [{"fingerprint": "other"}, {"seed": 1}, {}])
def test_work_on_another_video_or_with_other_settings_or_version_is_replaced(run, change, monkeypatch):
    run()
    if not change:
        monkeypatch.setattr(checkpoint, "__version__", "99")
    assert run(**change) == ALL
    assert run(**change) == [6]


def test_work_is_redone_from_the_first_step_with_other_frames(run):
    run()
    other = [0, 1, 2, 9, 4, 5, 6]
    assert run(other) == [9, 4, 5, 6]
    assert run(other) == []


def test_a_file_that_is_torn_or_changed_anywhere_loses_only_the_work_from_there_on(run, path):
    run()
    whole, sums = path.read_bytes(), run.sums
    for place in range(0, len(whole), 19):
        for broken in whole[:place], whole[:place] + bytes([whole[place] ^ 0x80]) + whole[place + 1 :]:
            path.write_bytes(broken)
            assert run() == ALL[2 * (3 * place // len(whole)) :]
            assert run.sums == sums
            assert path.read_bytes() == whole


def test_only_known_named_tuples_are_unpacked():
    tubes = WindowTubes.none(5, torch.device("cpu"))
    columns = torch.arange(6.0).view(2, 3).T
    value = {"tubes": tubes, "views": [columns, columns[0]], "plain": [0.1, 7, None, True]}
    torch.testing.assert_close(unpacked := unpack(pack(value), [WindowTubes]), value, rtol=0, atol=0)
    assert type(unpacked["tubes"]) is WindowTubes
    with pytest.raises(ValueError, match="WindowTubes"):
        unpack(pack(value), [])
