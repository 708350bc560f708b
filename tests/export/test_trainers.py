"""Exports are read as they are by the tools that train on them."""

import json

import pytest
import yaml
from made_results import FRAMES, assert_on_walker, frame_shown, tube, walker, write_result, write_review
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2

from torchtubes.export import export_dataset

UNSURE = [70, 40, 90, 60]


@pytest.fixture
def results(tmp_path):
    """a has boxes in frames 0-2, an unsure region in frame 1 and a background image; b has ten boxes."""
    results = write_result(tmp_path, "a", tube(range(3), box=[0, 4, 16, 28]), tube([1], box=UNSURE, score=0.3))
    path = results / "a.tubes.json"
    path.write_text(path.read_text().replace('"fps": 25.0', '"fps": 2.0'))
    return write_result(tmp_path, "b", tube(), tint=60)


@pytest.mark.parametrize("name", ["annotations.json", "annotations_val.json"])
def test_torchvision_gets_the_kept_boxes_and_no_target_without_boxes(results, tmp_path, name):
    summary = export_dataset(results, out := tmp_path / "out", "coco", background_fraction=0.25, val_videos="a")
    assert (summary.painted, summary.backgrounds) == (1, 1) and "Background images are listed in" in str(summary)
    targets = [target for _, target in wrap_dataset_for_transforms_v2(CocoDetection(out / "images", out / name))]
    kept = [[0, 4, 16, 28]] * 3 + [walker(frame) for frame in range(FRAMES) if name == "annotations.json"]
    assert [target["boxes"].tolist() for target in targets] == [[box] for box in kept]


@pytest.mark.parametrize(("options", "sizes"), [({"val_videos": "a"}, [10, 4]), ({}, [14, 14])])
def test_each_split_has_rf_detrs_file_and_images_are_stored_once(results, tmp_path, options, sizes):
    export_dataset(results, out := tmp_path / "out", "coco", background_fraction=0.25, **options)
    sides = [CocoDetection(out / side, out / side / "_annotations.coco.json") for side in ("train", "valid")]
    assert [len(side) for side in sides] == sizes and len(list(out.rglob("*.jpg"))) == 14
    for side in sides:
        assert [frame_shown(image) for image, _ in side] == [row["frame_id"] for row in side.coco.imgs.values()]
    image, (row,) = sides[0][len(sides[0]) - 1]
    x, y, width, height = row["bbox"]
    assert_on_walker(image, (x, y, x + width, y + height))


def test_a_detection_in_an_unsure_region_is_not_scored(results, tmp_path):
    export_dataset(results, out := tmp_path / "out", "coco", background_fraction=0.25, val_videos="a")
    rows = json.loads((out / "annotations_val.json").read_text())["annotations"]
    detections = [{key: row[key] for key in ("image_id", "category_id", "bbox", "score")} for row in rows]
    detections.append(detections[1] | {"bbox": [72, 42, 16, 16], "score": 1})
    truth = COCO(out / "valid/_annotations.coco.json")
    evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_yolo_has_a_validation_set_and_no_image_twice(results, tmp_path):
    summary = export_dataset(results, out := tmp_path / "out", "yolo", background_fraction=0.25)
    config = yaml.safe_load((out / "data.yaml").read_text())
    assert config.keys() == {"train", "val", "names"}  # CVAT takes any other key for a subset
    train, val = ({path.stem for path in (out / config[side]).iterdir()} for side in ("train", "val"))
    assert (len(train), len(val), train & val) == (12, 2, set())
    assert val == {path.stem for path in out.glob("labels/val/*")}
    assert summary.splits == {"train": (12, 11), "val": (2, 2)} and "Give --val-fraction" in str(summary)


def test_yolos_validation_set_takes_no_class_from_training(tmp_path):
    results = write_result(tmp_path, "a", *(tube([frame]) for frame in range(0, FRAMES, 2)), tube([9]))
    write_review(results, {"a": [{"id": n + 1, "class": name} for n, name in enumerate("abcdea")]})
    summary = export_dataset(results, tmp_path / "out", "yolo")
    assert (set(summary.by_class["train"]), set(summary.by_class["val"])) == (set("abcde"), {"a"})
