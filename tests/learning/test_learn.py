"""`learn` and `detect` from end to end, on videos with a red walker in each of two lanes."""

import shutil
import socket
import subprocess
import sys

import pytest
import torch
from made_edits import exported, keys_of, painted, save
from made_results import FRAMES, tube, walker, write_grouped, write_result
from PIL import Image
from small_detector import shrink

from torchtubes import Detector, Tubes
from torchtubes.annotations import edits
from torchtubes.annotations.folders import list_videos
from torchtubes.annotations.table import DOUBTFUL_SCORE
from torchtubes.batch import learn, training
from torchtubes.batch.learn import learn_collection
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.io.video import read_frames
from torchtubes.learning import flow
from torchtubes.learning.inference import searching
from torchtubes.learning.model.storage import FILE_NAME, folder_lock, load_network
from torchtubes.learning.training import fitting, plan
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.ops.boxes import iou

BRIEFLY = {"views": 8, "steps": 4, "device": "cpu"}
SCENERY = [60, 4, 76, 28]  # in the first frames, no walker is near


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    shrink(monkeypatch)


def write_collection(root):
    """Motion missed the lower walker of `a`, and is in doubt about a piece of scenery in `c`."""
    write_result(root, "a", tube())
    write_result(root, "b", tube(), tube(lane=1), tint=60)
    return write_result(root, "c", tube(), tube(lane=1), tube(range(3), box=SCENERY, score=0.4), tint=120)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def on_lane(tubes, lane):
    """For each tube, the share of the frames in which it fits the lane's walker."""
    true = torch.tensor([walker(frame, lane) for frame in tubes.frames.tolist()], dtype=torch.float32)
    return (iou(tubes.boxes, true) > 0.5).float().mean(1)


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    root = tmp_path_factory.mktemp("taught")
    results = write_collection(root)
    before = contents(results)
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        assert learn_collection(results, root / "learned", views=96, steps=120, device="cpu").done == 3
    assert contents(results) == before
    return root


@pytest.fixture
def learned(taught, tmp_path):
    return shutil.copytree(taught / "learned", tmp_path / "learned")


@pytest.mark.parametrize("name", "abc")
def test_every_walker_gets_a_tube_and_scenery_none(taught, name):
    tubes = Tubes.load(taught / "learned" / f"{name}.tubes.json")
    kept = tubes[tubes.keep]
    assert len(kept) == (tubes.scores >= DOUBTFUL_SCORE).sum() == 2
    assert min(on_lane(kept, lane).max() for lane in (0, 1)) >= 0.9
    assert set(kept.ids.tolist()) <= tubes.groups.keys()


def test_what_appearance_alone_found_is_no_example_until_a_person_keeps_it(learned):
    def trusted_lanes():
        return set((PseudoLabels.of(list_videos(learned)[0].load()).trusted.boxes[:, 1] // 32).tolist())

    assert trusted_lanes() == {0}
    video, *keys = keys_of(learned)
    save(learned, *(edits.Judge(video=video, target=key, verdict="keep") for key in keys[:2]))
    assert trusted_lanes() == {0, 1}


def test_a_rerun_does_only_what_is_missing(taught, learned):
    before = contents(learned)
    (learned / "b.tubes.json").unlink()
    summary = learn_collection(taught / "results", learned, views=96, steps=120, device="cpu")
    assert (summary.done, summary.skipped) == (1, 2)
    assert contents(learned) == before


def test_a_new_number_of_objects_relabels_with_the_same_detector(tmp_path):
    results, out = write_collection(tmp_path), tmp_path / "learned"
    learn_collection(results, out, **BRIEFLY)
    written = (out / "detector.safetensors").stat().st_mtime_ns
    assert learn_collection(results, out, objects=1, **BRIEFLY).done == 3
    assert (out / "detector.safetensors").stat().st_mtime_ns == written
    tubes = Tubes.load(out / "c.tubes.json")
    assert (tubes.keep.tolist(), tubes.settings["objects"]) == ([True], 1)
    assert tubes.visible.all()


def test_a_killed_training_goes_on_to_the_same_detector(tmp_path, monkeypatch):
    results, steps, losses = write_collection(tmp_path), [], fitting.losses

    def count_steps(*args, **kwargs):
        steps.append(None)
        if len(steps) == 2 * 2 + 1:  # in the third step of two heads
            raise KeyboardInterrupt
        return losses(*args, **kwargs)

    learn_collection(results, tmp_path / "whole", **BRIEFLY)
    monkeypatch.setattr(fitting, "_STEPS_BETWEEN_CHECKPOINTS", 2)
    monkeypatch.setattr(fitting, "losses", count_steps)
    with pytest.raises(KeyboardInterrupt):
        learn_collection(results, tmp_path / "broken", **BRIEFLY)
    learn_collection(results, tmp_path / "broken", **BRIEFLY)
    assert len(steps) == 2 * 4 + 1
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_the_review_outlasts_two_rounds(tmp_path):
    results = write_collection(tmp_path)
    video, upper, lower, _ = keys_of(results, "c")
    drawn = {"frames": [8, 9], "boxes": [[1.0, 2.0, 9.0, 12.0]] * 2}
    save(
        results,
        edits.Judge(video=video, target=lower, verdict="reject"),
        edits.Erase(video=video, target=upper, first=0, last=1),
        edits.Name(video=video, target=upper, name="<fox>"),
        edits.Draw(video=video, target="drawn", name="hen", **drawn),
        edits.Ignore(video=video, target="corner", box=[80.0, 50.0, 96.0, 64.0]),
    )
    for source, target in (("results", "once"), ("once", "twice")):
        learn_collection(tmp_path / source, tmp_path / target, **BRIEFLY)
        stored = list_videos(tmp_path / target)[2].load()
        handmade = stored.tubes.ids[stored.where(lambda row: row.handmade)].tolist()
        labels = {tube_id: found for (name, tube_id), found in exported(tmp_path / target).items() if name == "c"}
        assert sorted((labels[tube_id] for tube_id in handmade), key=str) == [
            ("<fox>", {frame: walker(frame) for frame in range(2, FRAMES)}),
            ("hen", dict(zip(*drawn.values(), strict=True))),
        ]
        assert [row.verdict for row in stored[on_lane(stored.tubes, 1) > 0].rows] == ["reject"]
        assert [region.box for region in stored.regions.values()] == [[80, 50, 96, 64]]


@pytest.fixture
def relabelled(taught, monkeypatch):
    """Runs `learn` with the taught detector in place of a new one, and returns what is exported of video `a`."""
    network, description = load_network(taught / "learned" / FILE_NAME)
    monkeypatch.setattr(plan, "MIN_BOXES", 1)
    monkeypatch.setattr(training, "train_detector", lambda own, *_: (network, description.changed(lesson=own.digest)))

    def relabel(results):
        learn_collection(results, results.parent / "out", device="cpu").raise_for_failures()
        return sorted(exported(results.parent / "out").values(), key=lambda tube: next(iter(tube[1].values()))[1])

    return relabel


def test_erased_and_corrected_boxes_do_not_come_back(tmp_path, relabelled):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    video, upper, lower = keys_of(results)
    shrunk = {frame: [*walker(frame)[:3], 14] for frame in (3, 4, 5)}
    boxes = [list(map(float, box)) for box in shrunk.values()]
    save(
        results,
        edits.Place(video=video, target=upper, frames=[*shrunk], boxes=boxes),
        edits.Erase(video=video, target=lower, first=0, last=3),
    )
    assert [boxes for _, boxes in relabelled(results)] == [
        {frame: walker(frame) for frame in range(FRAMES)} | shrunk,
        {frame: walker(frame, 1) for frame in range(4, FRAMES)},
    ]


def test_rejecting_a_duplicate_keeps_its_object(tmp_path, relabelled):
    results = write_result(tmp_path, "a", tube(), tube(lane=1), tube(range(8)))
    video, *_, duplicate = keys_of(results)
    save(results, edits.Judge(video=video, target=duplicate, verdict="reject"))
    assert [len(boxes) for _, boxes in relabelled(results)] == [FRAMES, FRAMES]


def test_a_name_does_not_pass_to_an_object_that_was_only_crossed(tmp_path, relabelled):
    crossing = tube()
    crossing["boxes"][5] = walker(5, 1)
    results = write_result(tmp_path, "a", crossing, tube(lane=1))
    video, upper, _ = keys_of(results)
    save(results, edits.Name(video=video, target=upper, name="dog"))
    assert [name for name, _ in relabelled(results)] == ["dog", "object"]


def test_an_accepted_name_stays_and_does_not_become_an_example(tmp_path, relabelled):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    video, upper, _ = keys_of(results)
    save(results, edits.Name(video=video, target=upper, name="dog", suggested=True))
    assert [name for name, _ in relabelled(results)] == ["dog", "object"]
    assert not any(row.own_name for row in list_videos(tmp_path / "out")[0].load().rows)


def test_a_kept_tube_keeps_the_class_of_its_old_group(tmp_path, relabelled):
    results = write_grouped(tmp_path, "a", tube(group=0), names=["fox"])
    video, upper = keys_of(results)
    save(results, edits.Judge(video=video, target=upper, verdict="keep"))
    assert relabelled(results)[0][0] == "fox"


def test_a_box_that_an_import_deleted_stays_away_and_unpainted(tmp_path, relabelled):
    around = tube([3, 4, 5], box=[18, 32, 56, 64], score=0.3)  # a doubt that covers the lower walker
    results = write_result(tmp_path, "a", tube(), tube(lane=1), around)
    video, upper, _, doubt = keys_of(results)
    kept = edits.LabelledTube(key=upper, frames=[4, 7], boxes=[[*map(float, walker(frame))] for frame in (4, 7)])
    save(results, edits.Relabel(video=video, target="import", frames=[4, 7], tubes=[kept], spared=[doubt]))
    assert [list(boxes) for _, boxes in relabelled(results)] == [list(range(FRAMES)), [0, 1, 2, 3, 5, 6, 8, 9]]
    assert 7 not in painted(tmp_path / "out")


def test_an_object_that_was_kept_and_also_drawn_has_one_tube(tmp_path, relabelled):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    video, upper, _ = keys_of(results)
    drawn = edits.Draw(video=video, target="new", frames=[*range(FRAMES)], boxes=[walker(f) for f in range(FRAMES)])
    save(results, edits.Judge(video=video, target=upper, verdict="keep"), drawn)
    assert [len(boxes) for _, boxes in relabelled(results)] == [FRAMES, FRAMES]


def test_a_track_through_two_named_tubes_is_cut_between_them(tmp_path, relabelled):
    results = write_grouped(tmp_path, "a", tube(range(6), group=0), tube(range(6, 10), group=1), names=["car", "far"])
    found = [(name, list(boxes)) for name, boxes in relabelled(results) if name != "object"]
    assert sorted(found) == [("car", [0, 1, 2, 3, 4, 5]), ("far", [6, 7, 8, 9])]


def test_objects_that_look_alike_keep_their_groups_names_however_rare_or_still(taught, tmp_path, monkeypatch):
    write_grouped(tmp_path, "a", tube(group=0), tube(lane=1, group=1), names=["car", "far car", "parked"])
    settings = {"command": "detect", "detector": "d1", "group_names": ["car", "far car", "parked"], "still_tubes": [1]}
    results = write_result(tmp_path, "b", tube(group=2), tint=60, settings=settings)
    head = load_network(taught / "learned" / FILE_NAME)[0].head
    monkeypatch.setattr(flow, "fit_head", lambda *_: head)
    learn_collection(results, out := tmp_path / "out", views=32, device="cpu")

    def upper_and_lower(video):
        tubes = {boxes[5][1] > 16: name for (own, _), (name, boxes) in exported(out).items() if own == video}
        return [name for _, name in sorted(tubes.items())]

    detector = Detector.load(out)
    assert (upper_and_lower("a"), upper_and_lower("b")[0]) == (["car", "far car"], "parked")
    assert detector.classes == ["car", "far car", "parked"]
    far = [number for number, name in enumerate(detector.description.group_names) if name == "far car"]
    save(out, *(edits.NameGroup(detector=detector.description.id, group=number, name="van") for number in far))
    assert upper_and_lower("a") == ["car", "van"]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_guess_teaches_nothing_beside_another_result_of_its_video(tmp_path, names):
    guesses = tube(score=0.99), tube(lane=1)
    write_result(tmp_path, names[0], *guesses, settings={"command": "detect", "still_tubes": [1, 2]})
    results = write_result(tmp_path, names[1], tube(range(6), score=0.8))
    assert PseudoLabels.of(list_videos(results)[0].load()).trusted.boxes.tolist() == [
        walker(frame) for frame in range(6)
    ]


def test_a_tube_between_the_searched_frames_gets_a_group(tmp_path, relabelled, monkeypatch):
    monkeypatch.setattr(searching, "_MIN_OVERLAP", 0)
    results = write_result(tmp_path, "a", tube(), tube([1, 2], box=SCENERY, score=0.999))
    relabelled(results)
    tubes = Tubes.load(tmp_path / "out" / "a.tubes.json")
    assert (iou(tubes.boxes[:, 1], torch.tensor(SCENERY)) > 0.9).any()
    assert set(tubes.ids[tubes.keep].tolist()) <= tubes.groups.keys()


def test_only_the_frames_of_the_results_are_labelled_and_another_span_replaces_them(tmp_path, relabelled):
    early, late = [0, 2], [7, 9]
    results = write_result(tmp_path, "a", tube(early), frames=early, settings={"end_seconds": 0.1, "stride": 2})
    relabelled(results)
    assert Tubes.load(tmp_path / "out" / "a.tubes.json").settings.items() >= {"end_seconds": 0.1, "stride": 2}.items()
    (results / "a.tubes.json").rename(results / "a-early.tubes.json")
    write_result(tmp_path, "a", tube(late), frames=late, settings={"start_seconds": 0.27, "stride": 2})
    relabelled(results)
    assert [Tubes.load(path).frames.tolist() for path in (tmp_path / "out").glob("*.tubes.json")] == [early + late]


def test_more_review_of_the_input_reaches_the_same_out(tmp_path):
    results = write_collection(tmp_path)
    video, upper, *_ = keys_of(results, "c")
    for last, name in enumerate(("fox", "hen")):
        save(results, edits.Erase(video=video, target=upper, first=0, last=last))
        save(results, edits.Name(video=video, target=upper, name=name))
        assert learn_collection(results, tmp_path / "learned", **BRIEFLY).done == 3
    names = [name for name, _ in exported(tmp_path / "learned").values()]
    assert "hen" in names
    assert "fox" not in names


def test_group_names_become_classes_and_pass_to_the_next_round(learned, tmp_path):
    description = Detector.load(learned).description
    groups = range(len(description.group_names))
    save(learned, *(edits.NameGroup(detector=description.id, group=number, name="walker") for number in groups))
    assert Detector.load(learned).classes == ["walker"]
    assert {name for name, _ in exported(learned).values()} == {"walker"}

    learn_collection(learned, tmp_path / "again", **BRIEFLY)
    assert Detector.load(tmp_path / "again").classes == ["walker"]
    assert {name for name, _ in exported(tmp_path / "again").values()} == {"walker"}


def test_reviewed_results_and_saved_detectors_are_not_replaced(taught, learned, tmp_path):
    video, first, *_ = keys_of(learned)
    save(learned, edits.Judge(video=video, target=first, verdict="reject"))
    Detector.load(learned).save(tmp_path / "mine")
    with pytest.raises(InputError, match="Save it elsewhere"):
        Detector.load(learned).save(learned)
    for out, cause in ((learned, "has been reviewed"), (tmp_path / "mine", "saved from Python")):
        before = contents(out)
        with pytest.raises(InputError, match=cause):
            learn_collection(taught / "results", out, **BRIEFLY)
        assert contents(out) == before


@pytest.mark.parametrize("lost", ["videos/b.mp4", "results/b.tubes.json"])
def test_a_rerun_that_lacks_a_video_changes_nothing(tmp_path, lost):
    results, out = write_collection(tmp_path), tmp_path / "learned"
    learn_collection(results, out, **BRIEFLY)
    before = contents(out)
    (tmp_path / lost).write_text("{")
    with pytest.raises(InputError, match=f"left as it is.*{lost}"):
        learn_collection(results, out, **BRIEFLY)
    assert contents(out) == before


def test_a_second_run_into_one_folder_is_told_so(taught, learned, monkeypatch):
    monkeypatch.setattr(learn, "_LOCK_SECONDS", 0)
    with folder_lock(learned), pytest.raises(InputError, match="Another `learn` is writing"):
        learn_collection(taught / "results", learned, **BRIEFLY)


def test_bad_input_is_named_and_writes_nothing(tmp_path):
    results = write_result(tmp_path, "a", tube())
    with pytest.raises(InputError, match="Too little to learn from: 10 trusted boxes"):
        learn_collection(results, tmp_path / "learned")
    with pytest.raises(InputError, match="never changed"):
        learn_collection(results, results / "learned")
    (tmp_path / "videos" / "a.mp4").unlink()
    with pytest.raises(InputError, match=r"a\.mp4 is missing.*--video-root"):
        learn_collection(results, tmp_path / "learned")
    assert not list(tmp_path.rglob("learned"))


def test_missing_videos_fail_alone_and_one_video_is_enough(tmp_path):
    results = write_collection(tmp_path)
    for name in "ac":
        (tmp_path / "videos" / f"{name}.mp4").unlink()
    summary = learn_collection(results, tmp_path / "learned", **BRIEFLY)
    assert summary.done == 1
    assert all(f"{name}.mp4 is missing" in failure for name, failure in zip("ac", summary.failures, strict=True))


def test_detect_takes_videos_frames_and_photographs(taught, tmp_path):
    inputs, video = tmp_path / "new", write_result(tmp_path, "d", tint=90).parent / "videos" / "d.mp4"
    for folder in ("frames", "photos"):
        (inputs / folder).mkdir(parents=True)
    for number, frame in read_frames(video, range(FRAMES)):
        Image.fromarray(frame.permute(1, 2, 0).numpy()).save(inputs / "frames" / f"{number}.png")
    for number, name in ((0, "dawn"), (5, "dusk")):
        shutil.copy(inputs / "frames" / f"{number}.png", inputs / "photos" / f"{name}.png")
    with pytest.raises(SystemExit, match="0"):
        main(["detect", str(video), str(inputs), "--model", str(taught / "learned"), "--out", str(tmp_path / "found")])

    for name in ("d", "frames", "photos/dawn"):
        tubes = Tubes.load(tmp_path / "found" / f"{name}.tubes.json")
        assert len(tubes.frames) == (1 if "photos" in name else FRAMES)
        assert min(on_lane(tubes[tubes.keep], lane).max() for lane in (0, 1)) >= 0.9
    assert {name for name, _ in exported(tmp_path / "found")} == {"d", "frames", "photos/dawn", "photos/dusk"}
    with pytest.raises(InputError, match="0 trusted boxes"):
        learn_collection(tmp_path / "found", tmp_path / "again")


def test_two_ranks_share_one_detector(tmp_path, untrained_weights):
    for name, tint in (("a", 0), ("b", 60)):
        results = write_result(
            tmp_path,
            name,
            *(tube([0], box=walker(n)) for n in range(10)),
            frames=[0],
            tint=tint,
            settings={"stride": FRAMES},
        )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m torchtubes"
    options = ["--out", tmp_path / "learned", "--weights", untrained_weights, "--views", "2", "--steps", "1"]
    command = [sys.executable, *launch.split(), "learn", results, *options, "--segmenter=none", "--device=cpu"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("2 relabelled") == 1
    detectors = {Tubes.load(path).settings["detector"] for path in (tmp_path / "learned").glob("*.tubes.json")}
    assert detectors == {Detector.load(tmp_path / "learned").description.id}
