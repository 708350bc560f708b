"""No run destroys a result that it does not repeat. Tasks run in this process."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest
from made_edits import keys_of, save
from made_results import FRAMES, make_tubes, tube, write_review, write_video
from unruly_extractor import Unruly

from torchtubes import TubeDataset, Tubes
from torchtubes.annotations.edits import Name
from torchtubes.batch.resume import assign_names, save_result
from torchtubes.batch.task import Task
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset
from torchtubes.io.inputs import Job
from torchtubes.io.video import Selection


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "card/clip.mp4")


@pytest.fixture
def extract(tmp_path, out):
    def extract(video, weights="abc", replace_reviewed=False, **span):
        task = Task(build=None, out=out, selection=Selection(**span), replace_reviewed=replace_reviewed)
        (job,) = assign_names([Job(str(video), video.stem)], out, task.request)
        return task.run(Unruly(tmp_path / "log", weights), [job], lambda _: None)[0].status

    return extract


def files(out):
    return {path.name: path.read_bytes() for path in out.iterdir()}


def test_ranges_stand_side_by_side_and_are_each_resumed(extract, clip, out):
    spans = [{"end_seconds": 0.2}, {"start_seconds": 0.2}, {"stride": 3}]
    assert [extract(clip, **span) for span in spans] == ["done"] * 3
    assert Tubes.load(out / "clip.tubes.json").frames.tolist() == [0, 1, 2, 3, 4]
    assert [extract(clip, **span) for span in spans] == ["skipped"] * 3
    assert [extract(clip, "other", **span) for span in spans] == ["done"] * 3
    assert len(files(out)) == 3
    assert [(int(t["frame"]), len(t["boxes"])) for _, t in TubeDataset(out)] == [(n, 1) for n in range(FRAMES)]


def test_a_new_recording_at_an_old_path_spares_the_old_result_and_its_images(extract, clip, out, tmp_path):
    extract(clip)
    export_dataset(out, tmp_path / "dataset", "coco")
    before, archived = files(out), shutil.copy(clip, tmp_path)
    write_video(clip, tint=200)
    assert [extract(clip), extract(clip)] == ["done", "skipped"]
    assert before.items() < files(out).items()
    summary = export_dataset(out, tmp_path / "dataset", "coco")
    assert (summary.frames, summary.images_written, summary.failures) == (2 * FRAMES, FRAMES, {})
    shutil.copy(archived, clip)
    assert extract(clip) == "skipped"


def test_extract_and_each_discovered_box_have_their_own_result(extract, clip, out):
    extract(clip)
    for box in ("4,4,20,28", "4,36,20,60", "4.0,4,20,28"):
        with pytest.raises(SystemExit, match="0"):
            main(["discover", str(clip), "--box", box, "--out", str(out), "--preset", "offline"])
    assert extract(clip) == "skipped"
    boxes = sorted(Tubes.load(path).settings.get("box", []) for path in out.iterdir())
    assert boxes == [[], [4, 4, 20, 28], [4, 36, 20, 60]]


def test_two_runs_that_save_one_name_at_once_both_stand(out, monkeypatch):
    save, both = Tubes.save, threading.Barrier(2, timeout=0.3)

    def meet_if_allowed(tubes, path):
        with suppress(threading.BrokenBarrierError):
            both.wait()
        save(tubes, path)

    monkeypatch.setattr(Tubes, "save", meet_if_allowed)
    tubes = make_tubes(tube())
    results = [replace(tubes, video=replace(tubes.video, fingerprint=content)) for content in "ab"]
    with ThreadPoolExecutor(2) as pool:
        paths = list(pool.map(lambda result: save_result(result, out, "0001"), results))
    assert [Tubes.load(path).video.fingerprint for path in paths] == ["a", "b"]
    assert len(files(out)) == 2


def test_a_reviewed_result_is_replaced_only_on_request(extract, clip, out):
    extract(clip)
    write_review(out, {"clip": [{"id": 1, "class": "fox"}]})
    before, tubes = files(out), Tubes.load(out / "clip.tubes.json")
    assert extract(clip, "other") == "reviewed"
    with pytest.raises(InputError, match="--replace-reviewed"):
        save_result(replace(tubes, boxes=2 * tubes.boxes), out, "clip")
    assert files(out) == before
    assert save_result(tubes, out, "clip").name == "clip.tubes.json"  # the very same tubes lose nothing
    assert extract(clip, "other", replace_reviewed=True) == "done"


@pytest.mark.parametrize(
    ("old", "new"), [("}", ""), ('"keep": true', '"keep": yes'), ("0.9", "NaN"), ('"format": 1', '"format": 2')]
)
def test_a_result_that_cannot_be_read_is_not_lost(extract, clip, out, old, new):
    extract(clip)
    edited = (out / "clip.tubes.json").read_text().replace(old, new)
    (out / "clip.tubes.json").write_text(edited)
    assert [extract(clip), extract(clip)] == ["done", "skipped"]
    assert edited.encode() in files(out).values()


def test_edits_from_the_review_app_count_as_a_review(extract, clip, out):
    extract(clip)
    video, key, *_ = keys_of(out, "clip")
    action = save(out, Name(video=video, target=key, name="fox"))
    assert extract(clip, "other") == "reviewed"
    save(out, undoes=action)
    assert extract(clip, "other") == "done"
