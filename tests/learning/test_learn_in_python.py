"""`torchtubes.learn`, its settings, and the choice of backbone."""

import sys
from contextlib import closing
from types import ModuleType

import pytest
import torch
from made_results import tube, write_result
from small_detector import shrink

import torchtubes
from torchtubes import Detector, LearnSettings, TorchtubesError
from torchtubes.annotations.folders import list_videos
from torchtubes.batch import training
from torchtubes.batch.learn import LearnTask
from torchtubes.batch.worker import Worker
from torchtubes.io import weights
from torchtubes.learning.training.plan import plan_training


@pytest.fixture
def results(tmp_path):
    return write_result(tmp_path, "a", tube(), tube(lane=1))


def test_keywords_win_over_the_settings_and_the_file_names_its_backbone(results, tmp_path, monkeypatch):
    shrink(monkeypatch)
    asked, load = [], training.load_dino
    monkeypatch.setattr(training, "load_dino", lambda folder, name: asked.append(name) or load(folder, name))
    settings = LearnSettings(views=2, steps=1, heads=1, backbone="dinov2-small")
    detector = torchtubes.learn(str(results), out=tmp_path / "out", settings=settings, backbone="dinov2-base")
    assert (asked, len(detector.network.head.members)) == (["dinov2-base"], 1)
    detector.save(tmp_path / "copy.safetensors")
    assert Detector.load(tmp_path / "copy.safetensors").backbone == "dinov2-base"
    assert (tmp_path / "out" / "a.tubes.json").exists()


def test_every_setting_changes_the_plan(results):
    changes = {"views": 9, "steps": 9, "backbone": "dinov2-base", "segmenter": "none", "seed": 1, "heads": 1}
    changes |= {"batch_views": 2, "learning_rate": 0.1}
    assert changes.keys() == vars(LearnSettings()).keys()
    settings = [LearnSettings(), *(LearnSettings(**{name: value}) for name, value in changes.items())]
    assert len({plan_training(list_videos(results), own).digest for own in settings}) == len(settings)


@pytest.mark.parametrize(("name", "value"), [("views", 0), ("heads", 1.5), ("learning_rate", 0), ("backbone", "vit")])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(TorchtubesError, match=f"{name}.*{value}"):
        LearnSettings(**{name: value})


def test_the_larger_backbone_has_a_file_of_its_own(untrained_weights, tmp_path):
    (tmp_path / "dinov2_base.safetensors").symlink_to(untrained_weights / "dinov2_small.safetensors")
    assert weights.fetch_weights(["dinov2-base"], tmp_path) == [tmp_path / "dinov2_base.safetensors"]
    with pytest.raises(TorchtubesError, match=r"does not hold timm/vit_base.*fetch-weights dinov2-base"):
        weights.load_dino(tmp_path, "dinov2-base")


def test_a_worker_does_not_run_the_callers_script_again(tmp_path, monkeypatch):
    script = ModuleType("__main__")
    script.__file__ = str(tmp_path / "script.py")
    (tmp_path / "script.py").write_text("raise SystemExit('it has no main guard')")
    monkeypatch.setitem(sys.modules, "__main__", script)
    with closing(Worker(LearnTask(build=torch.nn.Identity, out=tmp_path), torch.device("cpu"), 1, 60)) as worker:
        worker.start()  # which raises if the process ends
    assert script.__spec__ is None
