import configparser
import json
import os
import shutil
import threading

import motmetrics
import numpy as np
import pytest
import supervision
import yaml
from made_results import (
    FRAMES,
    HEIGHT,
    WHOLE,
    WIDTH,
    assert_on_walker,
    frame_shown,
    tube,
    walker,
    write_result,
    write_review,
    write_video,
)
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.datasets import CocoDetection, ImageFolder, wrap_dataset_for_transforms_v2

from torchtubes import TubeDataset, Tubes
from torchtubes.annotations.painting import GREY
from torchtubes.annotations.table import tube_digests
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset
from torchtubes.export.format import digest
from torchtubes.export.ledger import Ledger

FORMATS = ["coco", "yolo", "mot", "crops"]


@pytest.fixture
def results(tmp_path):
    """cats/clip has samples in frames 0-3 and 6-9, with two boxes from frame 8; dogs/clip in frames 2, 4 and 6."""
    write_result(tmp_path, "cats/clip", tube(), tube([8, 9], lane=1, score=0.6), tube([4, 5], box=WHOLE, score=0.3))
    write_result(tmp_path, "dogs/clip", tube([2, 4, 6], lane=1), tint=60, frames=range(0, FRAMES, 2))
    return write_result(tmp_path, "dogs/empty", tint=120)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def tree(folder):
    paths = (path for path in folder.rglob("*") if ".torchtubes" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in paths}


def images_by_name(folder):
    return sorted(folder.rglob("*.jpg"), key=lambda path: path.name)


def test_coco_reads_back(results, out):
    summary = export_dataset(results, out, "coco", class_from_folder=True)
    assert (summary.results, summary.videos, summary.frames, summary.boxes) == (3, 2, 11, 13)
    data = CocoDetection(out / "images", out / "annotations.json")
    coco = data.coco
    assert [row["frame_id"] for row in coco.dataset["images"]] == [0, 1, 2, 3, 6, 7, 8, 9, 2, 4, 6]
    for image, target in wrap_dataset_for_transforms_v2(data):
        assert frame_shown(image) == coco.imgs[target["image_id"]]["frame_id"]
        for box in target["boxes"]:
            assert_on_walker(image, box)
    rows = coco.dataset["annotations"]
    assert {(a["video_id"], a["track_id"], coco.cats[a["category_id"]]["name"], a["score"]) for a in rows} == {
        (1, 1, "cats", 0.9),
        (1, 2, "cats", 0.6),
        (2, 3, "dogs", 0.9),
    }
    detections = [{key: row[key] for key in ("image_id", "category_id", "bbox", "score")} for row in rows]
    evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_coco_splits_by_video_and_a_copy_counts_once(results, out):
    shutil.copy(results / "cats/clip.tubes.json", results / "copy.tubes.json")
    export_dataset(results, out, "coco", val_fraction=0.1)
    sides = [COCO(out / f"annotations_{side}.json").dataset for side in ("train", "val")]
    names = sorted([video["name"] for video in side["videos"]] for side in sides)
    assert names == [["cats/clip"], ["dogs/clip"]]
    assert sorted(len(side["annotations"]) for side in sides) == [3, 10]


def test_yolo_reads_back(results, out):
    export_dataset(results, out, "yolo", class_from_folder=True, val_fraction=0.5)
    config, seen = yaml.safe_load((out / "data.yaml").read_text()), []
    for side in ("train", "val"):
        data = supervision.DetectionDataset.from_yolo(
            str(out / config[side]), str(out / "labels" / side), str(out / "data.yaml")
        )
        for path, image, detections in data:
            assert frame_shown(image) == int(path[-10:-4])
            for box, class_id in zip(detections.xyxy, detections.class_id, strict=True):
                assert_on_walker(image[..., ::-1], box)
                assert f"{data.classes[class_id]}_clip" in path
        seen.append(len(data))
    assert sorted(seen) == [3, 8]


def test_yolo_values_stay_within_one(tmp_path, out):
    export_dataset(write_result(tmp_path, "a", tube([0], box=[-1, -1, WIDTH + 0.04, HEIGHT + 1])), out, "yolo")
    assert next(out.glob("labels/train/*.txt")).read_text() == "0 0.500000 0.500000 1.000000 1.000000\n"


def test_mot_reads_back(results, out):
    export_dataset(results, out, "mot", class_from_folder=True)
    (sequence,) = out.glob("train/cats*")
    truth = motmetrics.io.loadtxt(sequence / "gt/gt.txt", fmt="mot15-2D", min_confidence=1)
    assert list(truth.index[-4:]) == [(7, 1), (7, 2), (8, 1), (8, 2)]
    assert len(truth) == 10
    places = dict(np.loadtxt(sequence / "frames.csv", int, delimiter=",", skiprows=1))
    for (frame, _), row in truth.iterrows():
        image = Image.open(sequence / "img1" / f"{frame:06d}.jpg")
        assert frame_shown(image) == places[frame]
        assert_on_walker(image, (row.X, row.Y, row.X + row.Width, row.Y + row.Height))
    assert (sequence / "gt/classes.csv").read_text() == "id,class\n1,cats\n2,cats\n"
    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    assert [info.getint("Sequence", key) for key in ("seqLength", "frameRate", "imWidth")] == [8, 25, WIDTH]


def test_trackeval_gives_a_perfect_tracker_full_marks(tmp_path, out):
    trackeval = pytest.importorskip("trackeval")
    results = write_result(
        tmp_path, "a", tube(range(0, FRAMES, 2)), tube([0, 2, 4, 6, 8], lane=1), frames=range(0, 9, 2)
    )
    write_result(tmp_path, "b", tube(), tube(lane=1), tube([3], box=[60, 0, 90, 30], score=0.3), tint=60)
    write_review(results, {"a": [{"id": 2, "class": "fox"}], "b": [{"id": 1, "class": "zebra"}]})
    export_dataset(results, out, "mot", ignore=(0, 32, 24, 64))
    (tmp_path / "trackers/perfect/data").mkdir(parents=True)
    for sequence in (out / "train").iterdir():
        lines = [
            f"{int(image.stem)},{lane + 1},{x1 + 1},{y1 + 1},{x2 - x1},{y2 - y1},1,-1,-1,-1\n"
            for image in sorted(sequence.glob("img1/*.jpg"))
            for lane in (0, 1)
            for x1, y1, x2, y2 in [walker(frame_shown(Image.open(image)), lane)]
        ]
        (tmp_path / f"trackers/perfect/data/{sequence.name}.txt").write_text("".join(lines))
    folders = {
        "GT_FOLDER": out / "train",
        "SEQMAP_FILE": out / "seqmaps/train.txt",
        "TRACKERS_FOLDER": tmp_path / "trackers",
    }
    dataset = trackeval.datasets.MotChallenge2DBox({k: str(v) for k, v in folders.items()} | {"SKIP_SPLIT_FOL": True})
    scores = {}
    for name in dataset.seq_list:
        data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("perfect", name), "pedestrian")
        clear = trackeval.metrics.CLEAR().eval_sequence(data)
        scores[name[0]] = clear["MOTA"], clear["CLR_TP"]
    assert scores == {"a": (1, 10 - 2), "b": (1, 20 - 3)}  # less the boxes that are ignored


def test_renumbering_a_sequence_needs_no_video(tmp_path, out):
    results = write_result(tmp_path, "a", tube(), tube([0], box=WHOLE), tube([4], box=WHOLE))
    export_dataset(results, out, "mot")
    shutil.rmtree(tmp_path / "videos")
    write_review(results, {"a": [{"id": 2, "verdict": "doubtful"}, {"id": 3, "verdict": "doubtful"}]})
    assert not export_dataset(results, out, "mot").failures
    assert [frame_shown(Image.open(path)) for path in sorted(out.rglob("*.jpg"))] == [1, 2, 3, 5, 6, 7, 8, 9]


def test_crops_read_back(results, out):
    export_dataset(results, out, "crops", class_from_folder=True)
    data = ImageFolder(out / "train")
    assert data.classes == ["cats", "dogs"]
    assert np.bincount(data.targets).tolist() == [10, 3]
    for (crop, _), (path, _) in zip(data, data.samples, strict=True):
        assert crop.size == (16, 24)
        assert np.asarray(crop)[..., 0].min() > 128
        assert frame_shown(crop) == int(path[-10:-4])


@pytest.mark.parametrize("format", FORMATS)
def test_a_second_export_equals_a_fresh_one_and_spares_other_files(results, out, tmp_path, format):
    export_dataset(results, out, format, class_from_folder=True, val_fraction=0.5)
    (out / "notes.txt").write_text("mine")
    write_review(results, {"cats/clip": [{"id": 1, "verdict": "reject"}, {"id": 2, "class": "lynx"}]})
    write_result(tmp_path, "dogs/clip", tube([2, 3]), tint=200)
    export_dataset(results, out, format)
    export_dataset(results, tmp_path / "fresh", format)
    assert tree(out) == tree(tmp_path / "fresh") | {"notes.txt": b"mine"}
    (results / "dogs/clip.tubes.json").unlink()
    assert export_dataset(results, out, format).images_written == 0
    assert not [name for name in tree(out) if "dogs" in name]


@pytest.mark.parametrize("format", FORMATS)
def test_an_interrupted_export_resumes(results, out, tmp_path, monkeypatch, format):
    write, images = Ledger.write, []

    def write_five_images(ledger, name, content):
        if name.endswith(".jpg") and (images.append(name) or len(images) > 5):
            (out / f".{'0' * 32}.part").touch()
            raise KeyboardInterrupt
        write(ledger, name, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ledger, "write", write_five_images)
        export_dataset(results, out, format, workers=1)
    assert not {"annotations.json", "data.yaml"} & tree(out).keys()
    resumed, fresh = export_dataset(results, out, format), export_dataset(results, tmp_path / "fresh", format)
    assert resumed.images_written == fresh.images_written - 5
    assert tree(out) == tree(tmp_path / "fresh")


def test_videos_are_exported_at_the_same_time(results, out, monkeypatch):
    write, both = Ledger.write, threading.Barrier(2, timeout=30)

    def meet(ledger, name, content):
        if name.endswith("000002.jpg"):
            both.wait()
        write(ledger, name, content)

    monkeypatch.setattr(Ledger, "write", meet)
    assert export_dataset(results, out, "coco", workers=2).images_written == 11


def test_a_new_split_needs_no_video_and_drops_the_trainers_cache(results, out, tmp_path):
    export_dataset(results, out, "yolo")
    (out / "labels/train.cache").touch()
    shutil.rmtree(tmp_path / "videos")
    summary = export_dataset(results, out, "yolo", val_fraction=0.5)
    assert (summary.frames, summary.failures) == (11, {})
    assert len(list(out.glob("images/val/*.jpg"))) == len(list(out.glob("labels/val/*.txt"))) > 0
    assert not (out / "labels/train.cache").exists()


def test_what_a_person_wrote_is_never_replaced(results, out, tmp_path):
    out.mkdir()
    (out / "data.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"data\.yaml is in the way"):
        export_dataset(results, out, "yolo")
    assert tree(out) == {"data.yaml": b"mine"}

    (out / "data.yaml").unlink()
    export_dataset(results, out, "yolo")
    next(out.glob("labels/train/dogs*")).write_text("0 0.5 0.5 0.1 0.1\n")
    before = tree(out)
    export_dataset(results, out, "yolo")
    with pytest.raises(InputError, match="was edited"):
        export_dataset(results, out, "yolo", class_from_folder=True)
    with pytest.raises(InputError, match="holds a yolo export"):
        export_dataset(results, out, "coco")
    with pytest.raises(InputError, match="would delete"):
        export_dataset(write_result(tmp_path / "other", "b", tube()), out, "yolo")
    assert tree(out) == before


@pytest.mark.parametrize("format", FORMATS)
def test_a_changed_video_fails_alone_and_leaves_no_label(results, out, tmp_path, capsys, format):
    write_video(tmp_path / "videos/cats/clip.mp4", tint=255)
    with pytest.raises(SystemExit) as exit:
        main(["export", str(results), "--format", format, "--out", str(out)])
    printed = capsys.readouterr()
    assert exit.value.code == 1
    assert "3 boxes in 3 of 25 frames" in printed.out
    assert "cats/clip" in printed.err and "has changed" in printed.err
    assert not [name for name, content in tree(out).items() if "cats" in name or b"cats" in (content or b"")]


def test_a_bad_result_fails_alone_and_its_images_outlast_the_fault(results, out, tmp_path):
    export_dataset(results, out, "yolo")
    before, path = tree(out), results / "cats/clip.tubes.json"
    text = path.read_text()
    path.write_text(text.replace("0.9", "NaN"))
    shutil.rmtree(tmp_path / "videos")
    summary = export_dataset(results, out, "yolo")
    assert summary.frames == 3 and "tubes[0].score is nan" in summary.failures["cats/clip"]
    with pytest.raises(InputError, match=r"clip\.tubes\.json is not a usable"):
        TubeDataset(results)
    path.write_text(text)
    assert not export_dataset(results, out, "yolo").failures
    assert tree(out) == before


def test_a_result_with_the_wrong_size_gives_no_labels(results, out):
    path = results / "cats/clip.tubes.json"
    path.write_text(path.read_text().replace('"width": 96', '"width": 192'))
    summary = export_dataset(results, out, "yolo")
    assert summary.frames == 3 and "video.width" in summary.failures["cats/clip"]


def test_the_summary_counts_each_class_and_split_and_says_why_frames_are_missing(results, out, capsys):
    write_review(results, {"cats/clip": [{"id": 2, "class": "dogs"}]})
    with pytest.raises(SystemExit) as exit:
        main(
            [
                "export",
                str(results),
                "--format",
                "coco",
                "--out",
                str(out),
                "--class-from-folder",
                "--val-video",
                "dogs",
            ]
        )
    assert exit.value.code == 0
    assert capsys.readouterr().out.splitlines()[1:7] == [
        "Class   train images  train boxes  val images  val boxes",
        "'cats'             8            8           0          0",
        "'dogs'             2            2           3          3",
        "All                8           10           3          3",
        "Frames with unsure regions painted out: 0. Background images: 0.",
        "Frames left out: 12 with no kept tube, 2 too unsure",
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_lone_video_is_split_by_time(tmp_path, out, format):
    results = write_result(tmp_path, "a", tube())
    path = results / "a.tubes.json"
    path.write_text(path.read_text().replace('"fps": 25.0', '"fps": 1.0'))
    export_dataset(results, out, format)
    summary = export_dataset(results, out, format, val_fraction=0.25)
    assert (summary.splits, summary.left_out) == ({"train": (6, 6), "val": (2, 2)}, {"between train and val": 2})
    assert sorted(frame_shown(Image.open(path)) for path in out.rglob("*.jpg")) == [0, 1, 2, 3, 4, 5, 8, 9]
    assert summary.images_written == 0


def test_coco_marks_ignored_boxes_as_crowds(tmp_path, out):
    results = write_result(tmp_path, "a", tube([0]), tube([0], lane=1), tube([0], box=[50, 0, 54, 9]))
    export_dataset(results, out, "coco", ignore=["0,32,96,64"], min_size=5)
    rows = COCO(out / "valid/_annotations.coco.json").dataset["annotations"]
    assert [(row["bbox"][:2], row["iscrowd"]) for row in rows] == [
        ([4, 4], 0),
        ([4, 36], 1),
        ([50, 0], 1),
        ([0, 32], 1),
    ]


def greyed(path):
    return (np.abs(np.asarray(Image.open(path)).astype(int) - GREY) < 25).all(2)


@pytest.mark.parametrize("format", ["coco", "yolo", "mot"])
def test_a_doubtful_tube_is_painted_out_until_it_is_settled(tmp_path, out, format):
    results = write_result(tmp_path, "a", tube(), tube([3, 5], lane=1, score=0.3))
    summary = export_dataset(results, out, format)
    assert (summary.frames, summary.painted) == (FRAMES, 3)
    for frame, path in enumerate(images_by_name(out)):
        x1, y1, x2, y2 = walker(frame, lane=1)
        assert greyed(path)[y1:y2, x1:x2].mean() == (frame in (3, 4, 5))
        assert_on_walker(Image.open(path), walker(frame))
    assert export_dataset(results, out, format).images_written == 0
    write_review(results, {"a": [{"id": 2, "verdict": "keep"}]})
    assert export_dataset(results, out, format).images_written == 2  # frame 4 is still a gap
    assert [frame for frame, path in enumerate(images_by_name(out)) if greyed(path).mean() > 0.02] == [4]


def test_the_first_releases_record_keeps_its_unpainted_images(tmp_path, out):
    results = write_result(tmp_path, "a", tube([0, 1]), tube([1], lane=1, score=0.3))
    content = Tubes.load(results / "a.tubes.json").video.fingerprint
    record = {f"images/a_{frame:06d}.jpg": digest(f"{content} {frame} None") for frame in (0, 1)}
    for name, text in dict.fromkeys(record, "old").items() | {(f".torchtubes/{digest('a')}.json", json.dumps(record))}:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text)
    export_dataset(results, out, "coco")
    assert {path.name: path.read_bytes() == b"old" for path in out.glob("images/*")} == {
        f"a_v{content[:12]}_000000.jpg": True,
        f"a_v{content[:12]}_000001.jpg": False,
    }


def test_background_images_have_no_label(tmp_path):
    results = write_result(tmp_path, "a", tube(range(3), box=[0, 4, 16, 28]))
    path = results / "a.tubes.json"
    path.write_text(path.read_text().replace('"fps": 25.0', '"fps": 2.0'))
    found = {name: export_dataset(results, tmp_path / name, name, background_fraction=0.25) for name in FORMATS}
    assert [(summary.frames, summary.backgrounds) for summary in found.values()] == [(4, 1), (4, 1), (4, 1), (3, 0)]
    assert next(tmp_path.glob("yolo/labels/train/a_*_000007.txt")).read_text() == ""
    coco = COCO(tmp_path / "coco/train/_annotations.coco.json")
    assert (coco.imgs[4]["frame_id"], coco.getAnnIds(4)) == (7, [])
    assert frame_shown(Image.open(next(tmp_path.glob("mot/train/a_*/img1/000004.jpg")))) == 7
    image, target = TubeDataset(results, background_fraction=0.25)[-1]
    assert frame_shown(image.permute(1, 2, 0) * 255) == target["frame"] == 7
    assert (target["boxes"].shape, target["labels"].shape) == ((0, 4), (0,))


def test_moved_videos_are_found(results, out, tmp_path):
    moved = (tmp_path / "videos").rename(tmp_path / "moved")
    assert len(export_dataset(results, out, "coco").failures) == 2
    assert export_dataset(results, out, "coco", video_root=moved).frames == 11


@pytest.mark.parametrize("format", FORMATS)
def test_awkward_names_stay_distinct_and_inside_the_folder(tmp_path, out, format):
    names = ["a/b", "a_b", "a.b", "é [x] 100%", "x" * 200, "\udcff"]
    for number, name in enumerate(names):
        results = write_result(tmp_path, name, tube([0]), tint=20 * number)
    class_name = "../no: {a}\n#😀"
    export_dataset(results, out, format, class_name=class_name)
    assert len(list(out.rglob("*.jpg"))) == len(names)
    assert {path.name for path in tmp_path.iterdir()} == {"videos", "results", "out"}
    if format == "yolo":
        assert yaml.safe_load((out / "data.yaml").read_text())["names"] == [class_name]


def test_a_review_follows_its_tube_or_stops_the_export(tmp_path, out):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    key = tube_digests(Tubes.load(results / "a.tubes.json"))[0]
    write_review(results, {"a": [{"id": 1, "digest": key, "verdict": "reject"}]})

    def first_box():
        export_dataset(results, out, "coco")
        (first, *rest) = json.loads((out / "annotations.json").read_text())["annotations"]
        assert len(rest) == FRAMES - 1
        return first["bbox"][:2]

    assert first_box() == walker(0, lane=1)[:2]
    write_result(tmp_path, "a", tube(lane=1), tube())  # the ids swap
    assert first_box() == walker(0, lane=1)[:2]
    (results / "a.tubes.json").rename(results / "renamed.tubes.json")
    assert first_box() == walker(0, lane=1)[:2]
    write_result(tmp_path, "a", tube(range(1, FRAMES)))
    assert first_box() == walker(0, lane=1)[:2]  # the tube is still in the video's other result
    (results / "renamed.tubes.json").unlink()
    with pytest.raises(InputError, match="extracted again"):
        first_box()


def test_reviews_above_and_below_the_folder_count_and_the_newest_wins(results, tmp_path):
    def classes(folder):
        return export_dataset(folder, tmp_path / "out" / folder.name, "coco").classes

    (tmp_path / "review.json").write_text("another program's")
    write_review(results, {"dogs/clip": [{"id": 1, "class": "pug"}], "cats/clip": [{"id": 1, "class": "lynx"}]})
    assert classes(results / "dogs") == classes(results / "dogs/clip.tubes.json") == ["pug"]
    os.utime(results / "review.json", (0, 0))
    write_review(results / "dogs", {"clip": [{"id": 1, "class": "wolf"}]})
    assert classes(results) == ["lynx", "object", "wolf"]


def test_no_review_entry_is_dropped_in_silence(results, out):
    gone = [{"id": 1, "digest": "a", "verdict": "reject"}]
    write_review(results, {"cats/clip": [{"id": 3, "verdict": "keep"}, {"id": "3", "class": "fox"}], "gone": gone})
    summary = export_dataset(results, out, "coco")
    assert (summary.frames, summary.classes) == (13, ["fox", "object"])
    assert "judges 'gone', and that result is gone" in str(summary)
    with pytest.warns(UserWarning, match="'gone'"):
        assert len(TubeDataset(results)) == 13

    (results / "review.json").write_text('{"format": 1, "videos": {"dogs/clip": [{"id": 1,}]}}')
    with pytest.raises(InputError, match=r"results/review\.json is not a usable review"):
        TubeDataset(results / "dogs")


def test_a_review_reads_the_same_however_it_was_saved(results, out):
    text = json.dumps({"format": 1, "videos": {"dogs/clip": [{"id": 1, "class": "été"}]}}, ensure_ascii=False, indent=1)
    for encoding in ("utf-8-sig", "utf-16"):
        (results / "review.json").write_text(text, encoding=encoding, newline="\r\n")
        assert export_dataset(results, out, "coco").classes == ["object", "été"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a usable review"),
        ("[]", "not a usable review"),
        ('{"format": 2}', "format is 2"),
        ('{"format": 1, "videos": {"a": [{"verdict": "keep"}]}}', r"lacks videos.a\[0\].id"),
        ('{"format": 1, "videos": {"a": [{"id": 1, "verdict": "no"}]}}', "verdict is 'no'"),
        ('{"format": 1, "videos": {"a": [{"id": 1, "rejected": true}]}}', "rejected is not a known field"),
        ('{"format": 1, "videos": {"a": [{"id": NaN}]}}', "id is nan"),
        ('{"format": 1, "videos": {"a": [], "a": []}}', "'a' is given twice"),
        ('{"format": 1, "videos": {"dogs/clip.mp4": [{"id": 1}]}}', "Did you mean 'dogs/clip'"),
        ('{"format": 1, "videos": {"Dogs/Clip": [{"id": 1}]}}', "Did you mean 'dogs/clip'"),
        ('{"format": 1, "videos": {"/dogs/clip": [{"id": 1}]}}', "Did you mean 'dogs/clip'"),
        ('{"format": 1, "videos": {"dogs/clip": [{"id": 7}]}}', "no such tube"),
        ('{"format": 1, "videos": {"dogs/clip": [{"id": 1, "class": "a"}, {"id": 1, "class": "b"}]}}', "two entries"),
    ],
)
def test_a_bad_review_is_refused(results, out, text, cause):
    (results / "review.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        export_dataset(results, out, "coco")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_score": 1}, "No frame"),
        ({"val_fraction": 20}, "under 1"),
        ({"review": "absent.json"}, "Cannot read the review"),
        ({"val_videos": ["birds"]}, "No result with samples is called 'birds'"),
        ({"val_videos": "*"}, "no video to train on"),
        ({"val_videos": "dogs", "val_fraction": 0.5}, "not both"),
        ({"min_size": 100}, "13 with only ignored or small boxes"),
        ({"workers": 0}, "at least 1"),
    ],
)
def test_bad_options_write_nothing(results, out, options, cause):
    with pytest.raises(InputError, match=cause):
        export_dataset(results, out, "coco", **options)
    assert not out.exists()
