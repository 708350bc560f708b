"""`learn --labels`: reading a set of images, redrawing motion's boxes in its style, and learning from both."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from made_edits import exported
from made_results import HEIGHT, WIDTH, tube, walker, write_result, write_video
from PIL import Image
from small_detector import shrink

import torchtubes
from torchtubes.annotations.folders import list_videos
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export.image_set import open_image_set
from torchtubes.io.video import read_frames
from torchtubes.learning.model.groups import find_groups
from torchtubes.learning.model.loss import Labels
from torchtubes.learning.training.examples import Examples, with_classes_of
from torchtubes.learning.training.plan import plan_training
from torchtubes.learning.training.restyling import restyle
from torchtubes.learning.training.views import Picture
from torchtubes.ops.boxes import iou

BOX = [10, 20, 30, 40]


def write_image(file, size=(WIDTH, HEIGHT)):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "grey").save(file)


def write_coco(file, images, name="fox", **fields):
    """``images`` has the xyxy boxes for each file name. ``fields`` go into every annotation."""
    annotations = [
        {"image_id": image, "category_id": 7, "bbox": [x1, y1, x2 - x1, y2 - y1], **fields}
        for image, boxes in images.items()
        for x1, y1, x2, y2 in boxes
    ]
    listed = [{"id": image, "file_name": image, "width": WIDTH, "height": HEIGHT} for image in images]
    categories = [{"id": 0, "name": "unused"}, {"id": 7, "name": name}]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"images": listed, "annotations": annotations, "categories": categories}))


def read(path):
    with open_image_set(path) as images:
        return {image.size: (image.boxes, image.names, image.ignored) for image in images}


def test_yolo_labels_find_their_own_image_among_namesakes_in_a_zip_file(tmp_path):
    root = tmp_path / "set"
    for kind, (subset, size) in enumerate({"train": (80, 40), "val": (40, 80)}.items()):
        write_image(root / "images" / subset / "1.png", size)
        (root / "labels" / subset).mkdir(parents=True)
        (root / "labels" / subset / "1.txt").write_text(f"{kind} 0.5 0.5 0.5 0.25\n")
    write_image(root / "images" / "train" / "empty.jpg", (20, 20))
    (root / "data.yaml").write_text("names: [fox, hen]")
    assert read(Path(shutil.make_archive(root, "zip", root))) == {
        (80, 40): ([(20, 15, 60, 25)], ["fox"], []),
        (40, 80): ([(10, 30, 30, 50)], ["hen"], []),
        (20, 20): ([], [], []),
    }


def test_coco_boxes_are_scaled_clipped_and_taken_once(tmp_path):
    write_image(tmp_path / "train2017" / "a.jpg", (2 * WIDTH, 2 * HEIGHT))
    write_image(tmp_path / "val2017" / "a.jpg")
    write_coco(file := tmp_path / "annotations" / "instances_train2017.json", {"a.jpg": [[-5, 20, 30, 40]]})
    assert read(file) == {(192, 128): ([(0, 40, 60, 80)], ["fox"], [])}
    shutil.copy(file, file.with_stem("train2017_copy"))
    write_coco(file.with_stem("train2017_crowds"), {"a.jpg": [BOX]}, iscrowd=1)
    assert read(tmp_path) == {(192, 128): ([(0, 40, 60, 80)], ["fox"], [(20, 40, 60, 80)])}


def test_a_large_set_keeps_its_rare_class_and_few_of_its_empty_images(tmp_path, monkeypatch):
    for number in range(30):
        write_image(tmp_path / f"{number}.png")
    write_coco(tmp_path / "foxes.json", {f"{number}.png": [BOX] * (number < 8) for number in range(29)})
    write_coco(tmp_path / "hens.json", {"29.png": [BOX]}, name="hen")
    with open_image_set(tmp_path) as images:
        assert [bool(image.boxes) for image in images].count(False) == 3
    monkeypatch.setattr("torchtubes.export.image_set._MAX_IMAGES", 2)
    with open_image_set(tmp_path) as images:
        assert sorted(image.names for image in images) == [["fox"], ["hen"]]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda root: (root / "set.json").unlink(), "holds no labels"),
        (lambda root: (root / "set.json").write_text('{"images": ['), "not a usable COCO file"),
        (lambda root: (root / "one" / "a.png").unlink(), "labels for a, but no JPEG or PNG image"),
        (lambda root: (root / "one" / "a.png").write_text("no picture"), "a.png is not a readable image"),
        (lambda root: write_image(root / "two" / "a.png"), "may be of one/a.png or of two/a.png"),
        (lambda root: write_image(root / "one" / "a.png", (HEIGHT, WIDTH)), "64x96 when upright.*for 96x64"),
        (lambda root: write_coco(root / "set.json", {"a.png": [[100, 0, 120, 9]]}), "lies outside"),
        (lambda root: write_coco(root / "set.json", {"a.png": [[30, 0, 20, 9]]}), "negative size"),
        (lambda root: write_coco(root / "set.json", {"a.png": [[0.1, 0.1, 0.5, 0.5]]}), "must be in pixels"),
        (lambda root: write_coco(root / "set.json", {"a.png": []}), "holds no box"),
        (lambda root: write_coco(root / "set.json", {"a.png": [BOX]}, name=" "), "class with no name"),
    ],
)
def test_a_bad_set_is_refused_before_anything_is_written(tmp_path, spoil, words):
    write_image(tmp_path / "set" / "one" / "a.png")
    write_coco(tmp_path / "set" / "set.json", {"a.png": [BOX]})
    spoil(tmp_path / "set")
    with pytest.raises(InputError, match=words):
        torchtubes.learn(write_result(tmp_path, "a"), tmp_path / "out", labels=tmp_path / "set")
    assert not (tmp_path / "out").exists()


def test_a_set_does_not_hide_that_no_video_can_be_found(tmp_path):
    write_image(tmp_path / "set" / "a.png")
    write_coco(tmp_path / "set" / "set.json", {"a.png": [BOX]})
    results = write_result(tmp_path, "a", tube())
    shutil.rmtree(tmp_path / "videos")
    with pytest.raises(InputError, match=r"a\.mp4"):
        torchtubes.learn(results, tmp_path / "out", labels=tmp_path / "set")


def test_other_labels_train_anew_and_a_moved_set_does_not(tmp_path):
    def digest(folder, box):
        write_image(tmp_path / folder / "a.png")
        write_coco(tmp_path / folder / "set.json", {"a.png": [box]})
        with open_image_set(tmp_path / folder) as images:
            return plan_training(videos, images=images).digest

    videos = list_videos(write_result(tmp_path, "a"))
    assert digest("here", BOX) == digest("there", BOX) != digest("here", [10, 20, 30, 41])


def test_motion_confirms_the_boxes_of_the_sets_style_and_keeps_other_kinds():
    def row(*lefts, side=10):
        return torch.tensor([[left, 0, left + side, side] for left in lefts], dtype=torch.float32)

    part, crowd, other_kind, missed, drawn = row(2, side=4), row(20, side=22), row(50), row(70), row(90)
    boxes = torch.cat([part, crowd, other_kind, missed, drawn])
    labels = Labels(boxes, torch.tensor([0.5, 0.6, 0.7, 0.8, 1]), row()[:0].view(0, 4), boxes[:0])
    picture = Picture(torch.zeros(3, 140, 140), labels, False, torch.ones(5, 2, 2))
    new, rows = restyle(picture, row(0, 20, 32, 92, 120), torch.tensor([True, True, False, True, True]))
    assert new.labels.boxes.tolist() == row(50, 90, 0, 20, 32).tolist()
    assert (rows.tolist(), new.labels.unsure.tolist()) == ([2, 4, 0, 1, 1], row(70, 120).tolist())
    assert new.masks.flatten(1).any(1).tolist() == [True, True, False, False, False]

    nothing = picture._replace(labels=Labels(boxes[:0], labels.trust[:0], boxes[:0], boxes[:0]), masks=None)
    new, _ = restyle(nothing, row(0), torch.zeros(0, dtype=torch.bool))
    assert (len(new.labels.boxes), new.labels.unsure.tolist()) == (0, row(0).tolist())


def test_what_moves_joins_the_class_that_it_resembles_or_a_group_apart():
    generator = torch.Generator().manual_seed(0)
    fox, hen, car = torch.eye(40)[:3, None] + 0.03 * torch.randn(3, 20, 40, generator=generator)
    true = Examples(torch.cat([fox[:5], hen[:5]]), torch.ones(10), ["fox"] * 5 + ["hen"] * 5, 10)
    moving = torch.cat([fox[5:], hen[5:], car[5:]])
    examples = Examples(torch.cat([true.pooled, moving]), torch.ones(55), true.names + [None] * 45, 55)
    groups, names = find_groups(*with_classes_of(true, examples)[:3], generator)
    joined = [names[group] for group in groups.likeness(groups(moving)).argmax(1)]
    assert joined == ["fox"] * 15 + ["hen"] * 15 + [None] * 15


def test_examples_that_are_all_alike_still_give_a_group():
    pooled = torch.randn(1, 384, generator=torch.Generator().manual_seed(0)).expand(3, -1)
    assert set(find_groups(pooled, torch.ones(3) / 3, ["fox"] * 3, torch.Generator()).names) == {"fox"}


@pytest.mark.parametrize("moves", [True, False])
def test_the_set_gives_the_class_and_the_style_whether_or_not_anything_moves(tmp_path, monkeypatch, moves):
    """The set's boxes hold whole walkers, and motion's only their heads."""
    shrink(monkeypatch)
    (labels := tmp_path / "set").mkdir()
    for number, frame in read_frames(write_video(tmp_path / "other.mp4", tint=20), [1, 4, 8]):
        Image.fromarray(frame.permute(1, 2, 0).numpy()).save(labels / f"{number}.png")
    write_coco(labels / "set.json", {f"{number}.png": [walker(number), walker(number, 1)] for number in (1, 4, 8)})
    heads = [tube(lane=lane) for lane in range(2 * moves)]
    for boxes in (head["boxes"] for head in heads):
        boxes |= {frame: [x1, y1, x2, y1 + 10] for frame, (x1, y1, x2, _) in boxes.items()}
    results, out = write_result(tmp_path, "a", *heads), tmp_path / "out"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["learn", str(results), "--out", str(out), "--labels", str(labels), "--views", "32", "--steps", "140"])

    found = sorted((boxes[6][1], name, boxes[6]) for name, boxes in exported(out).values())
    assert [name for _, name, _ in found] == ["fox", "fox"]
    assert iou(torch.tensor([box for *_, box in found]), torch.tensor([walker(6), walker(6, 1)])).min() > 0.6
