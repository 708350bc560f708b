"""Exports go through the readers and writers of CVAT (Datumaro) and Label Studio, and come back."""

import json
import shutil

import numpy as np
import pytest
from made_edits import exported, spans
from made_results import HEIGHT, WIDTH, tube, walker, write_result

from torchtubes.cli import main
from torchtubes.export import export_dataset
from torchtubes.review.importing.run import import_labels


@pytest.fixture
def results(tmp_path):
    return write_result(tmp_path, "my clip", tube(range(1, 6)), tube([2], box=[70, 40, 90, 60], score=0.3))


@pytest.fixture
def datumaro():
    return pytest.importorskip("datumaro")


@pytest.fixture
def task(datumaro, results, tmp_path):
    """The COCO export, as CVAT holds it."""
    export_dataset(results, out := tmp_path / "out", "coco")
    (out / "annotations").mkdir()  # Datumaro's own releases want the file there
    file = shutil.copy(out / "annotations.json", out / "annotations/instances_default.json")
    return datumaro.Dataset.import_from(str(file), "coco_instances")


def test_datumaro_finds_a_track_of_key_frames_and_no_unsure_region(task):
    found = [(a.attributes["track_id"], a.attributes["keyframe"], a.points) for item in task for a in item.annotations]
    assert sorted(found) == [(1, True, walker(frame)) for frame in range(1, 6)]


@pytest.mark.parametrize("format", ["coco_instances", "yolo"])
def test_what_datumaro_writes_comes_back(task, results, tmp_path, format):
    max(task, key=lambda item: item.id).annotations.clear()
    task.export(str(tmp_path / "back"), format)
    assert not import_labels(tmp_path / "back", results).unmatched
    assert exported(results) == {("my clip", 1): ("object", {frame: walker(frame) for frame in range(1, 5)})}


def test_datumaros_masks_and_turned_boxes_are_objects(datumaro, task, results, tmp_path):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[40:60, 10:30] = True
    turned = datumaro.Bbox(50, 20, 30, 10, label=0, attributes={"rotation": 30.0})
    min(task, key=lambda item: item.id).annotations[:] = [datumaro.Mask(mask, label=0), turned]
    task.export(str(tmp_path / "back"), "coco_instances")
    import_labels(tmp_path / "back", results)
    found = sorted(boxes[1] for _, boxes in exported(results).values() if 1 in boxes)
    assert np.allclose(found, [[10, 40, 30, 60], [49.51, 13.17, 80.49, 36.83]], atol=[[1], [0.01]])


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_label_studios_tasks_without_a_box_are_emptied_only_on_request(results, tmp_path, capsys, format):
    converter = pytest.importorskip("label_studio_sdk.converter")
    export_dataset(results, tmp_path / "out", "coco")
    value = {"x": 25, "y": 25, "width": 25, "height": 50, "rectanglelabels": ["fox"]}
    box = {"from_name": "box", "value": value, "original_width": WIDTH, "original_height": HEIGHT}
    answers = [[{"result": [box]}], [], [{"result": [], "was_cancelled": True}], [{"result": []}]]
    images = sorted(tmp_path.glob("out/images/*"))  # frames 1 to 4: corrected, unsubmitted, skipped and emptied
    tasks = [{"id": n, "data": {"image": str(images[n])}, "annotations": own} for n, own in enumerate(answers)]
    (file := tmp_path / "tasks.json").write_text(json.dumps(tasks))
    control = '<RectangleLabels name="box" toName="image"><Label value="fox"/></RectangleLabels>'
    writer = converter.Converter(f'<View><Image name="image" value="$image"/>{control}</View>', str(tmp_path))
    getattr(writer, f"convert_to_{format}")(str(file), back := str(tmp_path / "back"), is_dir=False)

    def frames_after(*options):
        with pytest.raises(SystemExit, match="0"):
            main(["import", back, "--into", str(results), *options])
        return sorted(frame for _, frames in spans(results).values() for frame in frames)

    assert frames_after() == [1, 2, 3, 4, 5]
    assert "Left as they were: 2 images" in capsys.readouterr().out
    assert ("fox", {1: [24, 16, 48, 48]}) in exported(results).values()
    assert frames_after("--trust-empty") == [1, 3, 5]
