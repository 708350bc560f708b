import io
import json

import pytest
from made_edits import exported, keys_of, save, spans
from made_labels import coco, write_zip
from made_results import FRAMES, HEIGHT, WIDTH, tube, walker, write_grouped, write_result
from PIL import Image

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
RLE = {"counts": [776, 16, 5352], "size": [HEIGHT, WIDTH]}
ROBOFLOW = "my-clip_{:06d}_jpg.rf.90ba2e8e9ca0613f71359efb7ed48b26"


def readme(*steps):
    listed = "".join(f"* {step}\n" for step in ("Auto-orientation of pixel data (with EXIF stripping)", *steps))
    return f"It helps you\n* organize images\n\nThe following pre-processing was applied to each image:\n{listed}"


def jpeg(width, height):
    Image.new("RGB", (width, height)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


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
    assert (summary.images, summary.unmatched) == (5 + FRAMES, {})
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
                "train.txt": "data/obj_train_data/my clip_000002.jpg\n",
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
            {"result.json": coco({2: [(BOX, "fox", {})]}, "images/04094b4b__0a1b2c3d-my_clip_{:06d}.jpg", 0)},
            id="Label Studio, two prefixes",
        ),
        pytest.param(
            {
                "data.yaml": "kpt_shape: [2, 3]\nnames: [fox]",
                "labels/train/my clip_000002.txt": f"0 {YOLO_BOX} 0.2 0.2 2 0.3 0.3 1",
            },
            id="YOLO pose",
        ),
        pytest.param(
            {"data.yaml": "kpt_shape: [1, 2]\nnames: [fox]", "my clip_000002.txt": f"0 {YOLO_BOX} 0.9 0.9 7"},
            id="YOLO pose with a track",
        ),
        pytest.param(
            {"classes.txt": "fox", "my clip_000002.txt": f"0 {YOLO_BOX} 0.2 0.2 2 0.0 0.0 0"}, id="Label Studio pose"
        ),
        pytest.param(
            {"classes.txt": "fox", "my clip_000002.txt": "0 0.125 0.125 0.375 0.125 0.375 0.375 0.2 0.375 0.125 0.3"},
            id="YOLO polygon",
        ),
        pytest.param(
            {"a.json": coco({2: [([16, 4, 32, 28], "fox", {"attributes": {"rotation": 270.0}})]})}, id="CVAT rotation"
        ),
        pytest.param(
            {"a.json": coco({2: [(BOX, "fox", {"iscrowd": 1, "segmentation": RLE, "attributes": {"rotation": 30}})]})},
            id="CVAT mask of a turned ellipse",
        ),
        pytest.param(
            {
                "README.roboflow.txt": readme("Resize to 64x64 (Stretch)"),
                "README.dataset.txt": "# foxes > 2025\nhttps://universe.roboflow.com/a/b\n\nLicense: CC BY 4.0\n",
                "data.yaml": "train: ../train/images\nnc: 1\nnames: ['fox']\n",
                f"train/labels/{ROBOFLOW.format(2)}.txt": f"0 {YOLO_BOX}",
            },
            id="Roboflow YOLO",
        ),
        pytest.param(
            {
                "README.roboflow.txt": readme("Resize to 64x64 (Stretch)"),
                "train/_annotations.coco.json": coco({2: [([8, 8, 24, 24], "fox", {})]}, f"{ROBOFLOW}.jpg", width=64),
            },
            id="Roboflow COCO, stretched",
        ),
        pytest.param({"a.json": coco({2: [(BOX, "fox", {})]}, f"{ROBOFLOW}.jpg")}, id="Roboflow COCO with no README"),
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
    import_labels(labels, results, next(tmp_path.glob("out/train/a_*")))
    assert exported(results)["a", 1] == ("fox", {2: walker(2), 4: walker(4), 6: walker(6, 1)})


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace(",", " ").replace("\n", "\r\n"),
    ],
)
def test_mot_text_reads_the_same_however_it_was_saved(tmp_path, form):
    results = write_result(tmp_path, "a", tube([2, 4]))
    export_dataset(results, tmp_path / "out", "mot")
    (sequence,) = tmp_path.glob("out/train/*")
    (sequence / "gt/gt.txt").write_text(form("frame,id,left,top,width,height\n1,1,13.5,9,24,16\n"), "utf-8")
    (sequence / "frames.csv").write_text(form((sequence / "frames.csv").read_text()), "utf-8")
    import_labels(sequence, results)
    assert [boxes for _, boxes in exported(results).values()] == [{2: [12.5, 8, 36.5, 24]}]


@pytest.mark.parametrize("subset", ["train", "Second pass"])
def test_an_image_that_only_cvats_list_names_is_emptied(tmp_path, subset):
    results = write_result(tmp_path, "a", tube([1, 2, 3]))
    files = {
        "data.yaml": f"names:\n  0: fox\npath: .\n{subset}: {subset}.txt\n",
        f"{subset}.txt": "".join(f"data/images/{subset}/a_00000{frame}.jpg\n" for frame in (2, 3)),
        f"labels/{subset}/a_000002.txt": f"0 {YOLO_BOX}\n",
    }
    summary = import_labels(write_zip(tmp_path / "job.zip", files), results)
    assert (summary.images, summary.emptied, summary.unmatched) == (2, 1, {})
    assert sorted(frame for _, frames in spans(results).values() for frame in frames) == [1, 2]


def test_a_crowd_with_a_mask_is_a_region_unless_cvat_wrote_it(tmp_path):
    results = write_result(tmp_path, "my clip", tube([2]))
    crowd = [70, 40, 90, 60], "hen", {"iscrowd": 1, "segmentation": RLE}
    (file := tmp_path / "a.json").write_text(coco({2: [(walker(2), "object", {}), crowd]}))
    assert import_labels(file, results).boxes == 1
    assert (results / FILE_NAME).read_text().count('"ignore"') == 1


def test_the_corrected_file_of_an_export_wins_over_those_that_repeat_it(tmp_path):
    results = write_result(tmp_path, "a", tube([1, 2]))
    export_dataset(results, out := tmp_path / "out", "coco")
    document = json.loads((out / "annotations.json").read_text())
    document["annotations"][1]["bbox"][0] += 2
    (out / "annotations.json").write_text(json.dumps(document))
    import_labels(out, results)
    assert exported(results) == {("a", 1): ("object", {1: walker(1), 2: [18, 4, 34, 28]})}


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
        ({"a.json": coco({2: [([1, 1, float("inf"), 9], "fox", {})]})}, "which is no box"),
        ({"a.json": coco({2: [(BOX, "fox", {"bbox": []})]})}, r"annotations\[0\].bbox"),
        ({"a.json": coco({2: []}, width=HEIGHT, height=WIDTH)}, "is 64x96"),
        ({"a.json": coco({2: []}, "frame_{:06d}.png")}, "the first is called frame_000002"),
        ({"a.json": coco({2: []}), "b.json": coco({2: [(BOX, "fox", {})]})}, "twice"),
        ({"classes.txt": "fox", "my clip_000002.txt": f"\n3 {YOLO_BOX}"}, "Line 2 of .* class 3"),
        ({"classes.txt": "fox", "my clip_000002.txt": "0 24 16 24 16"}, "in pixels"),
        ({"my clip_000002.txt": f"0 {YOLO_BOX}"}, "with its list of classes"),
        ({"data.yaml": "kpt_shape: [3, 3]\nnames: [a]", "my clip_000002.txt": f"0 {YOLO_BOX} 0 0"}, "by kpt_shape"),
        ({"a.json": coco({2: [(BOX, "fox", {"attributes": {"rotation": float("inf")}})]})}, "rotation"),
        ({"a.json": coco({2: []}, f"{ROBOFLOW}.jpg", width=64)}, "is 64x64"),
        ({"a.json": coco({2: []}, f"{ROBOFLOW}.jpg"), "b.json": coco({2: []}, f"{ROBOFLOW}0.jpg")}, "several"),
        ({"classes.txt": "fox", f"{ROBOFLOW.format(2)}.txt": ""}, "whole download"),
        ({"classes.txt": "fox", f"{ROBOFLOW.format(2)}.jpg": jpeg(64, 64)}, "shows another"),
        ({"classes.txt": "fox", "my clip_000002.jpg": "no picture"}, "not a readable image"),
        *(
            ({"a.json": coco({2: []}, f"{ROBOFLOW}.jpg"), "README.roboflow.txt": readme(step)}, step[:9])
            for step in ("50% probability of horizontal flip", "Resize to 96x64 (Fit (black edges))", "Tile 2x2")
        ),
    ],
)
def test_bad_labels_are_named_and_change_nothing(tmp_path, files, message):
    results = write_result(tmp_path, "my clip", tube())
    with pytest.raises(InputError, match=message):
        import_labels(write_zip(tmp_path / "labels.zip", files), results)
    assert not (results / FILE_NAME).exists()
