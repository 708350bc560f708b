import json
import zipfile

import pytest
from made_edits import exported, keys_of, save, spans
from made_results import FRAMES, HEIGHT, WIDTH, tube, walker, write_grouped, write_result

from torchtubes import TubeDataset
from torchtubes.annotations.edits import Ignore, Name, NameGroup
from torchtubes.annotations.journal import FILE_NAME
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset
from torchtubes.review.importing.run import import_labels

ALL = list(range(FRAMES))
YOLO_BOX = f"0.25 0.25 {24 / WIDTH} {16 / HEIGHT}"
BOX = [12, 8, 36, 24]


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def coco(boxes, name="my clip_{:06d}.jpg", first_id=1, **image):
    """``boxes`` holds, by frame, each box's xyxy, class and further fields."""
    classes = sorted({kind for own in boxes.values() for _, kind, _ in own})
    annotations = [
        {"image_id": frame, "category_id": classes.index(kind) + first_id, "bbox": [x1, y1, x2 - x1, y2 - y1], **more}
        for frame, own in boxes.items()
        for (x1, y1, x2, y2), kind, more in own
    ]
    images = [{"id": f, "file_name": name.format(f), "width": WIDTH, "height": HEIGHT} | image for f in boxes]
    categories = [{"id": number, "name": kind} for number, kind in enumerate(classes, first_id)]
    return json.dumps({"images": images, "categories": categories, "annotations": annotations})


@pytest.mark.parametrize("format", ["coco", "yolo", "mot"])
def test_an_export_that_comes_back_unchanged_changes_nothing(tmp_path, format):
    doubtful = tube([4], box=[80, 0, 90, 10], score=0.3)
    hidden = tube(box=[0, 59, 2, 63])
    results = write_result(tmp_path, "day 1/a.b", tube(), tube(lane=1), doubtful, hidden, frames=range(0, FRAMES, 2))
    write_result(tmp_path, "c", tube(), tint=90)
    video, first, *_ = keys_of(results, "day 1/a.b")
    save(results, Name(video=video, target=first, name="no"), Ignore(video=video, target="r", box=[0, 58, 3, 64]))
    before, pixels = exported(results), [image for image, _ in TubeDataset(results)]
    export_dataset(results, tmp_path / "out", format, val_fraction=0.5)
    summary = import_labels(tmp_path / "out", results)
    assert (summary.images, summary.unmatched) == (5 + FRAMES, [])
    assert exported(results) == before
    assert all(image.equal(old) for (image, _), old in zip(TubeDataset(results), pixels, strict=True))
    assert (results / FILE_NAME).read_text().count('"ignore"') == 1


def test_a_tube_that_the_score_threshold_painted_out_is_not_lost(tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1, score=0.6))
    before = exported(results)
    export_dataset(results, tmp_path / "out", "yolo", min_score=0.8)
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(tmp_path / "out"), "--into", str(results), "--min-score", "0.8"])
    assert exported(results) == before


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"annotations/instances_default.json": coco({2: [(BOX, "fox", {"iscrowd": 0})]})}, id="CVAT COCO"),
        pytest.param(
            {
                "obj.names": "hen\nfox\n",
                "train.txt": "data/x.jpg\n",
                "obj_train_data/my clip_000002.txt": f"1 {YOLO_BOX}",
            },
            id="CVAT and FiftyOne YOLO",
        ),
        pytest.param(
            {"data.yaml": "names:\n  0: hen\n  1: fox\n", "labels/train/my clip_000002.txt": f"1 {YOLO_BOX} 0.9\r\n"},
            id="Ultralytics YOLO",
        ),
        pytest.param(
            {"result.json": coco({2: [(BOX, "fox", {})]}, "..\\media\\upload\\4\\cb0618f6-my_clip_{:06d}.jpg", 0)},
            id="Label Studio COCO",
        ),
        pytest.param(
            {
                "classes.txt": "\ufeffhen\r\nfox\r\n",
                "notes.json": "{}",
                "labels/0a1b2c3d__my%20clip_000002.txt": f"1 {YOLO_BOX}\n",
                "__MACOSX/labels/._x.txt": "\0",
            },
            id="Label Studio YOLO",
        ),
        pytest.param(
            {"labels.json": coco({2: [([2 * v for v in BOX], "fox", {})]}, width=2 * WIDTH, height=2 * HEIGHT)},
            id="FiftyOne COCO, resized",
        ),
    ],
)
def test_each_tools_layout_replaces_the_boxes_of_its_frames(tmp_path, files):
    results = write_result(tmp_path, "my clip", tube([1, 2], lane=1))
    assert not import_labels(write_zip(tmp_path / "labels.zip", files), results).unmatched
    assert exported(results) == {("my clip", 1): ("object", {1: walker(1, 1)}), ("my clip", 2): ("fox", {2: BOX})}


def test_cvats_mot_needs_the_sequence_and_its_tracks_undo_a_swap(tmp_path):
    results = write_result(tmp_path, "a", tube([2, 4, 6]), tube([2, 4, 6], lane=1), frames=range(0, FRAMES, 2))
    export_dataset(results, tmp_path / "out", "mot")
    rows = [
        f"{number},{1 + (lane != (frame == 6))},{left + 1.0},{top + 1.0},16.0,24.0,1,1,1.0"
        for number, frame in enumerate([2, 4, 6], 1)
        for lane, (left, top, _, _) in enumerate([walker(frame, 0), walker(frame, 1)])
    ]
    labels = write_zip(tmp_path / "job.zip", {"gt/gt.txt": "\r\n".join(rows), "gt/labels.txt": "fox"})
    with pytest.raises(InputError, match="--sequence"):
        import_labels(labels, results)
    import_labels(labels, results, tmp_path / "out" / "train" / "a")
    assert exported(results)["a", 1] == ("fox", {2: walker(2), 4: walker(4), 6: walker(6, 1)})


def test_a_box_of_the_default_class_goes_on_following_its_group(tmp_path):
    results = write_grouped(tmp_path, "my clip", tube(group=0), names=["hen"])
    (file := tmp_path / "fixed.json").write_text(coco({0: [(walker(0), "object", {})]}))
    import_labels(file, results)
    save(results, NameGroup(detector="d1", group=0, name="fox"))
    assert spans(results) == {("my clip", 1): ("fox", ALL)}


def test_new_boxes_form_tubes_and_outlive_a_new_extraction(tmp_path, capsys):
    results = write_result(tmp_path, "my clip", tube(), tube(box=[80, 0, 90, 10], score=0.3))
    boxes = {frame: [(walker(frame), "object", {}), (walker(frame, 1), "hen", {})] for frame in range(3)}
    boxes |= {3: [], 4: [(walker(4), "object", {}), ([70, 40, 90, 60], "hen", {"iscrowd": 1})], 77: []}
    (file := tmp_path / "fixed.json").write_text(coco(boxes))
    with pytest.raises(SystemExit) as exit:
        main(["import", str(file), "--into", str(results)])
    printed = capsys.readouterr()
    assert exit.value.code == 1 and "my clip_000077" in printed.err and "7 boxes in 5 images" in printed.out
    assert list(spans(results).values()) == [("object", [0, 1, 2, *ALL[4:]]), ("hen", [0, 1, 2])]
    write_result(tmp_path, "my clip", tube(ALL[1:6]))
    assert sorted(spans(results).values()) == [("hen", [0, 1, 2]), ("object", [0, 1, 2, 4]), ("object", [5])]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": coco({2: [([9, 9, 1, 1], "fox", {})]})}, "which is no box"),
        ({"a.json": coco({2: [([float("nan")] * 4, "fox", {})]})}, "which is no box"),
        ({"a.json": coco({2: [(BOX, "fox", {"bbox": []})]})}, r"annotations\[0\].bbox"),
        ({"a.json": coco({2: []}, width=HEIGHT, height=WIDTH)}, "is 64x96"),
        ({"a.json": coco({2: []}, "frame_{:06d}.png")}, "the first is called frame_000002"),
        ({"a.json": coco({2: []}), "b.json": coco({2: [(BOX, "fox", {})]})}, "twice"),
        ({"classes.txt": "fox", "my clip_000002.txt": f"\n3 {YOLO_BOX}"}, "Line 2 of .* class 3"),
        ({"classes.txt": "fox", "my clip_000002.txt": "0 24 16 24 16"}, "in pixels"),
        ({"my clip_000002.txt": f"0 {YOLO_BOX}"}, "with its list of classes"),
    ],
)
def test_bad_labels_are_named_and_change_nothing(tmp_path, files, message):
    results = write_result(tmp_path, "my clip", tube())
    with pytest.raises(InputError, match=message):
        import_labels(write_zip(tmp_path / "labels.zip", files), results)
    assert not (results / FILE_NAME).exists()
