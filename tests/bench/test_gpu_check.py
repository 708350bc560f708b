"""The GPU check says what it could not check, and fails for what went wrong."""

import importlib
import os
import sys
from pathlib import Path

import pytest
import torch

from torchtubes.errors import WeightsError

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def check(monkeypatch, tmp_path):
    """The script, on a machine that has no weights and lacks transformers."""
    monkeypatch.syspath_prepend(SCRIPTS)
    monkeypatch.setattr(os, "environ", os.environ | {"TORCHTUBES_WEIGHTS": str(tmp_path)})
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "--device", "cpu"])
    script = importlib.import_module("gpu_check")

    def absent():
        raise WeightsError("absent")

    monkeypatch.setattr(script, "load_dino", absent)
    monkeypatch.setattr(script, "untrained_network", lambda name: torch.nn.Linear(1, 1))
    monkeypatch.setattr(script, "find_spec", lambda package: package != "transformers")
    return script


def summary(check, steps, monkeypatch, capsys):
    monkeypatch.setattr(check, "steps", lambda *_: steps)
    with pytest.raises(SystemExit) as ended:
        check.main()
    return ended.value.code, capsys.readouterr().out.partition("== summary")[2]


def test_absent_weights_get_a_stand_in_and_absent_packages_are_named(check, monkeypatch, capsys):
    finds = "import os; assert os.listdir(os.environ['TORCHTUBES_WEIGHTS']) == ['dinov2_small.safetensors']"
    steps = [check.Step("one", 1, ["-c", finds]), check.Step("two", 1, ["-c", "1 / 0"], ("transformers",))]
    failed, text = summary(check, steps, monkeypatch, capsys)
    assert not failed
    assert "one: passed" in text
    assert "two: left out, as transformers is not installed" in text
    assert "dinov2_small ran UNTRAINED" in text


@pytest.mark.parametrize(
    ("share", "compiles", "words", "fails"),
    [(1, True, "failed with status 1", True), (0, False, "ran out of time", True), (0, True, "unchecked", False)],
)
def test_only_compiling_may_run_out_of_time(share, compiles, words, fails, check, monkeypatch, capsys):
    program = "1 / 0" if share else "import time; time.sleep(60)"
    failed, text = summary(check, [check.Step("one", share, ["-c", program], compiles=compiles)], monkeypatch, capsys)
    assert (failed, words in text) == (fails, True)
