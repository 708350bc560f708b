"""A video that is resumed, or shared by workers, gets the result of one unbroken run."""

from dataclasses import replace

import pytest
from made_results import tube, write_result
from small_detector import PATCHES, untrained_detector
from small_dino import small_network

from torchtubes import TubeExtractor, Tubes
from torchtubes.batch.detect import DetectTask
from torchtubes.batch.learn import LearnTask, _Relabeller
from torchtubes.batch.task import Task
from torchtubes.demo.scene import make_scene
from torchtubes.extraction import windowed
from torchtubes.extraction.default.method import DefaultMethod
from torchtubes.io.inputs import Job
from torchtubes.io.video.writer import write_mp4
from torchtubes.learning.inference import scanning
from torchtubes.learning.inference.detecting import VideoDetector
from torchtubes.learning.training import pseudo_labels
from torchtubes.streaming.checkpoint import Role
from torchtubes.streaming.window import Windowing


@pytest.fixture(autouse=True)
def _short_parts(monkeypatch):
    monkeypatch.setattr(windowed, "PART_FRAMES", 6)
    monkeypatch.setattr(scanning, "PART_FRAMES", 3)


def write_scene(path, length, pan):
    frames = make_scene(length=2 * length, width=96, height=64, pan=(pan, 0)).frames[:length].permute(0, 2, 3, 1)
    write_mp4(path, ((number / 10, frame.numpy()) for number, frame in enumerate(frames)), fps=10)
    return Job(str(path), path.stem)


def run(task, held, job, network, stop_at=None, status="done"):
    """Returns how often ``network`` was called. Call number ``stop_at`` ends the run, with no chance to save."""
    calls = []

    def count(*_):
        calls.append(None)
        if len(calls) == stop_at:
            raise KeyboardInterrupt

    with network.register_forward_pre_hook(count):
        (outcome,) = task.run(held, [job], lambda _: None)
    assert outcome.status == status, outcome.detail
    return len(calls)


def check_resuming(kind, held, job, network, root):
    whole, resumed = (kind(build=None, out=root / name) for name in ("whole", "resumed"))
    needed = run(whole, held, job, network)
    assert run(replace(resumed, role=Role(offers=True)), held, job, network, status="unfinished") == 0
    helper = replace(resumed, role=Role(team="a"))
    with pytest.raises(KeyboardInterrupt):  # in the first part, which it has claimed
        run(helper, held, job, network, stop_at=1)
    assert 0 < run(helper, held, job, network, status="unfinished") < needed
    assert [path.suffix for path in resumed.out.iterdir()] == [".checkpoint"]
    finishing = run(resumed, held, job, network)
    assert 0 < finishing < needed or (finishing == needed and isinstance(network, DefaultMethod))  # by its memory

    name = f"{job.name}.tubes.json"
    assert len(Tubes.load(whole.out / name))
    assert (resumed.out / name).read_bytes() == (whole.out / name).read_bytes()
    assert not list(resumed.out.glob("*.checkpoint"))


@pytest.mark.parametrize(("preset", "pan"), [("default", 1.2), ("offline", 0), ("paper", 1.2)])
def test_extract(preset, pan, tmp_path, monkeypatch):
    monkeypatch.setattr("torchtubes.extraction.extractor.load_dino", lambda _: (small_network(), ""))
    extractor = TubeExtractor(preset, flow="inverse-search", features="hog")
    extractor.method.windowing = Windowing(6, 0 if preset == "paper" else 2, 0.0)
    job = write_scene(tmp_path / "clip.mp4", 10, pan)
    check_resuming(Task, extractor, job, extractor.method, tmp_path)


def test_detect(tmp_path):
    held, job = VideoDetector(untrained_detector(), PATCHES), write_scene(tmp_path / "clip.mp4", 7, 1.2)
    check_resuming(DetectTask, held, job, held.detector.network.head, tmp_path)


def test_learn(tmp_path, monkeypatch):
    monkeypatch.setattr(pseudo_labels, "MIN_PATCHES", PATCHES)
    untrained_detector().save(tmp_path / "detector.safetensors")
    held = _Relabeller(write_result(tmp_path, "clip", tube()), None, tmp_path / "detector.safetensors")
    check_resuming(LearnTask, held, Job("clip", "clip"), held.network.head, tmp_path)


@pytest.mark.parametrize("change", ["detector", "patches"])
def test_detect_starts_again_with_another_detector_or_setting(change, tmp_path):
    detector, job = untrained_detector(), write_scene(tmp_path / "clip.mp4", 5, 1.2)
    helper = DetectTask(build=None, out=tmp_path / "out", role=Role(team="a"))
    run(helper, VideoDetector(detector, PATCHES), job, detector.network, status="unfinished")
    other = VideoDetector(untrained_detector(), PATCHES) if change == "detector" else VideoDetector(detector, 100)
    needed = run(DetectTask(build=None, out=tmp_path / "whole"), other, job, other.detector.network)
    assert list((tmp_path / "out").glob("*.checkpoint"))
    assert run(DetectTask(build=None, out=tmp_path / "out"), other, job, other.detector.network) == needed
