"""Masks are read back by the tools that use each format."""

import shutil

import numpy as np
import pandas as pd
import pytest
import supervision
from made_results import HEIGHT, WIDTH, frame_shown, tube, walker, write_review
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from red_segmenter import LENGTH, overlap, ring, use_red_segmenter, write_rings
from torchvision.datasets import CocoDetection, ImageFolder, wrap_dataset_for_transforms_v2

from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset

CLOSE = 0.9  # a ring's box gives 0.66
UNSURE = [20, 0, 60, 30]  # it overlaps the upper ring in frame 1


@pytest.fixture(autouse=True)
def segmenter(monkeypatch):
    return use_red_segmenter(monkeypatch)


@pytest.fixture
def results(tmp_path):
    """Tube 4 has a box of its own, but the masks of the rings' tubes take all that is red in it."""
    return write_rings(tmp_path, tube([1], box=UNSURE, score=0.3), tube([2], box=[0, 0, 60, 64], score=0.6))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def encoded(pixels):
    return coco.encode(np.asfortranarray(pixels, np.uint8))


def test_coco(results, out):
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(results), "--format", "coco", "--masks", "--out", str(out)])
    data = CocoDetection(out / "images", out / "annotations.json")
    for image, target in wrap_dataset_for_transforms_v2(data, target_keys=["masks", "area"]):
        assert all(overlap(target["masks"][lane], ring(frame_shown(image), lane)) > CLOSE for lane in (0, 1))
        assert target["masks"].sum((1, 2)).tolist() == target["area"]
    assert target["area"][2] == 0

    truth = COCO(out / "valid/_annotations.coco.json")
    (crowd,) = (row for row in truth.anns.values() if row["iscrowd"])
    assert truth.annToMask(crowd)[15, 40] and not truth.annToMask(crowd)[50, 40]
    found = [
        {"image_id": frame + 1, "category_id": 1, "score": 1, "segmentation": encoded(ring(frame, lane))}
        for frame in range(LENGTH)
        for lane in (0, 1)
    ]
    evaluation = COCOeval(truth, truth.loadRes(found), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[8] > 0.75  # the recall, with six of seven found


def test_yolo(results, out):
    export_dataset(results, out, "yolo", masks=True)
    folders = (str(out / name) for name in ("images/train", "labels/train", "data.yaml"))
    data = supervision.DetectionDataset.from_yolo(*folders, force_masks=True)
    assert len(data) == LENGTH - 1
    for _, image, detections in data:
        for lane, mask in zip((0, 1), detections.mask, strict=True):
            x1, y1, x2, y2 = walker(frame := frame_shown(image), lane)
            assert overlap(mask, ring(frame, lane)) > 0.75 and not mask[(y1 + y2) // 2, (x1 + x2) // 2]
            assert detections.xyxy[lane] == pytest.approx([x1, y1, x2, y2], abs=1)


def test_mots(results, out, tmp_path):
    trackeval = pytest.importorskip("trackeval")
    export_dataset(results, out, "mot", masks=True)
    (sequence,) = (out / "train").iterdir()
    stray = np.zeros((HEIGHT, WIDTH), bool)
    stray[5:20, 40:55] = True  # in the unsure region
    rows = [(frame, lane, ring(frame, lane)) for frame in range(LENGTH) for lane in (0, 1)] + [(1, 5, stray)]
    (tracker := tmp_path / "trackers/perfect/data").mkdir(parents=True)
    lines = (f"{frame + 1} {n + 1} 2 {HEIGHT} {WIDTH} {encoded(m)['counts'].decode()}\n" for frame, n, m in rows)
    (tracker / f"{sequence.name}.txt").write_text("".join(lines))
    folders = {
        "GT_FOLDER": out / "train",
        "SEQMAP_FILE": out / "seqmaps/train.txt",
        "TRACKERS_FOLDER": tracker.parents[1],
    }
    dataset = trackeval.datasets.MOTSChallenge({k: str(v) for k, v in folders.items()} | {"SKIP_SPLIT_FOL": True})
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("perfect", sequence.name), "pedestrian")
    clear = trackeval.metrics.CLEAR().eval_sequence(data)
    assert (clear["MOTA"], clear["CLR_TP"]) == (1, 2 * LENGTH) and clear["MOTP"] > CLOSE


def test_crops(results, out):
    export_dataset(results, out, "crops")
    export_dataset(results, out, "crops", masks=True)
    assert not list(out.rglob("*.jpg"))
    x1, y1, x2, y2 = walker(0)
    image, _ = ImageFolder(out / "train", loader=lambda path: Image.open(path).copy())[0]
    assert image.mode == "RGBA" and overlap(np.asarray(image)[..., 3] == 255, ring(0, 0)[y1:y2, x1:x2]) > CLOSE
    write_review(results, {"a": [{"id": 1, "class": "fox"}]})
    assert export_dataset(results, out, "crops", masks=True).images_written == 0 and len(list(out.glob("*/fox/*"))) == 3


def test_csv(results, out):
    export_dataset(results, out, "csv", masks=True)
    table = pd.read_csv(out / "a.csv")
    rings, (covered,) = table[table.tube < 3], table[table.tube == 4].itertuples()
    np.testing.assert_allclose(rings[["centroid_x", "centroid_y"]], rings[["x", "y"]], atol=0.3)
    assert rings.area.tolist() == pytest.approx([ring(0, 0).sum()] * 6, rel=0.1) and rings.orientation.abs().min() > 87
    assert covered.area == 0 and np.isnan(covered.centroid_x)


def test_a_rerun_needs_no_segmenter_and_a_missing_video_stops_no_other(results, out, tmp_path, segmenter):
    write_rings(tmp_path, name="b", blue=60)
    shutil.rmtree(tmp_path / "videos/b")
    summary = export_dataset(results, out, "coco", masks=True)
    assert (summary.videos, list(summary.failures)) == (1, ["b"])
    before, seen = (out / "annotations.json").read_text(), segmenter.images
    shutil.rmtree(tmp_path / "videos")
    assert export_dataset(results, out, "coco", masks=True).images_written == 0
    with pytest.raises(InputError, match="holds a coco export"):
        export_dataset(results, out, "yolo", masks=True, segmenter="none")
    with pytest.raises(InputError, match="is missing"):
        export_dataset(results, out, "coco", masks=True, segmenter="none")
    assert ((out / "annotations.json").read_text(), segmenter.images) == (before, seen)
