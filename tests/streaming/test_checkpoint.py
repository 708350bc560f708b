"""Saved values: which are given back, and which must be made anew."""

import pytest
import torch

from torchtubes.io.packing import pack, unpack
from torchtubes.streaming import checkpoint
from torchtubes.streaming.checkpoint import Checkpoint, Role
from torchtubes.streaming.window import WindowTubes


def test_a_value_is_tied_to_its_key_settings_and_version(tmp_path, monkeypatch):
    Checkpoint(tmp_path, {"seed": 0}).save(["a"], [1, 2])
    assert Checkpoint(tmp_path, {"seed": 0}).load(["a"]) == [1, 2]
    assert Checkpoint(tmp_path, {"seed": 0}).load(["b"]) is None
    assert Checkpoint(tmp_path, {"seed": 1}).load(["a"]) is None
    monkeypatch.setattr(checkpoint, "__version__", "99")
    assert Checkpoint(tmp_path, {"seed": 0}).load(["a"]) is None


def test_a_file_that_is_torn_or_changed_anywhere_is_not_used(tmp_path):
    saved = Checkpoint(tmp_path, {})
    saved.save([0], torch.arange(9))
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        for broken in whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]:
            path.write_bytes(broken)
            assert saved.load([0]) is None


def test_a_claim_binds_its_own_team_alone(tmp_path):
    claims = [Checkpoint(tmp_path / "new", {}, Role(team=team)).claim([0]) for team in "aab"]
    assert claims == [True, False, True]


def test_only_known_named_tuples_are_unpacked():
    tubes = WindowTubes.none(5, torch.device("cpu"))
    columns = torch.arange(6.0).view(2, 3).T
    value = {"tubes": tubes, "views": [columns, columns[0]], "plain": [0.1, 7, None, True]}
    torch.testing.assert_close(unpacked := unpack(pack(value), [WindowTubes]), value, rtol=0, atol=0)
    assert type(unpacked["tubes"]) is WindowTubes
    with pytest.raises(ValueError, match="WindowTubes"):
        unpack(pack(value), [])
