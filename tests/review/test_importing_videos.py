"""Labels go to the video that they are of, or nowhere."""

import hashlib
import re
import shutil

import pytest
import torch
from made_edits import exported, keys_of
from made_labels import coco, write_zip
from made_results import HEIGHT, WIDTH, tube, walker, write_result
from PIL import Image
from torchvision.transforms.v2.functional import to_pil_image

from torchtubes.annotations.journal import FILE_NAME
from torchtubes.annotations.painting import Painting
from torchtubes.errors import InputError
from torchtubes.export import export_dataset
from torchtubes.review.importing.likeness import shows
from torchtubes.review.importing.run import import_labels

NAME = "GX010001"
FORMATS = ["coco", "yolo", "mot"]
FOX = [([12, 8, 36, 24], "fox", {})]


@pytest.fixture
def cards(tmp_path):
    """Two folders of results, each of another recording of one name."""
    return [write_result(tmp_path / str(n), NAME, tube([1, 2, 3], lane=n), tint=90 * n) for n in (0, 1)]


def old_export(results, out, format, **options):
    """An export with the names of version 0.1, which had no tag."""
    export_dataset(results, out, format, **options)
    for path in sorted(out.rglob("*"), reverse=True):
        if path.suffix in (".json", ".ini"):
            path.write_text(re.sub(r"_v[0-9a-f]{12}", "", path.read_text()))
        path.rename(path.with_name(re.sub(r"_v[0-9a-f]{12}", "", path.name)))
    return out


def keep_only(evidence, out):
    if evidence != "record":
        shutil.rmtree(out / ".torchtubes")
    for path in [] if evidence == "images" else list(out.rglob("*.jpg")):
        path.unlink()


def assert_refused(labels, results, cause):
    with pytest.raises(InputError, match=f"{NAME}.*{cause}"):
        import_labels(labels, results)
    assert not (results / FILE_NAME).exists()


@pytest.mark.parametrize("format", FORMATS)
def test_names_alone_lead_to_the_right_video(cards, tmp_path, format):
    export_dataset(cards[0], out := tmp_path / "out", format)
    keep_only("names", out)
    assert_refused(out, cards[1], "another recording")
    (cards[0] / f"{NAME}.tubes.json").rename(cards[0] / "renamed.tubes.json")
    shutil.copy(cards[1] / f"{NAME}.tubes.json", cards[0])
    before = exported(cards[0])
    assert import_labels(out, cards[0]).images == 3
    assert exported(cards[0]) == before


@pytest.mark.parametrize("export", [export_dataset, old_export])
def test_an_export_of_several_folders_goes_back_to_each(cards, tmp_path, export):
    export(cards, out := tmp_path / "out", "coco")
    keep_only("names", out)
    for results in cards:
        before, summary = exported(results), import_labels(out, results)
        assert (summary.images, len(summary.unmatched)) == (3, 3)
        assert exported(results) == before


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("evidence", ["record", "images"])
def test_an_old_export_is_known_by_its_record_or_its_images(cards, tmp_path, format, evidence):
    keep_only(evidence, out := old_export(cards[0], tmp_path / "out", format))
    assert_refused(out, cards[1], "another recording")
    assert import_labels(out, cards[0]).images == 3


def test_an_old_coco_file_is_known_by_what_lies_beside_it(cards, tmp_path):
    labels = old_export(cards[0], tmp_path / "out", "coco") / "annotations.json"
    assert_refused(labels, cards[1], "another recording")
    (cards[0] / f"{NAME}.tubes.json").rename(cards[0] / "renamed.tubes.json")
    shutil.rmtree(tmp_path / "0/videos")
    assert import_labels(labels, cards[0]).images == 3


def test_an_old_export_that_is_painted_throughout_is_known_by_its_images(cards, tmp_path):
    out = old_export(cards[0], tmp_path / "out", "yolo", ignore=(60, 0, 96, 30))
    assert_refused(out, cards[1], "shows another recording")
    assert import_labels(out, cards[0]).images == 3


def test_another_size_needs_a_tag_to_pass_for_a_resized_image(cards, tmp_path):
    def labels(name):
        text = coco({2: FOX}, name + "_{:06d}.jpg", width=2 * WIDTH, height=2 * HEIGHT)
        return write_zip(tmp_path / "labels.zip", {"a.json": text})

    assert_refused(labels(NAME), cards[0], "it is 192x128")
    import_labels(labels(f"{NAME}_v{keys_of(cards[0], NAME)[0][:12]}"), cards[0])
    assert ("fox", {2: [6, 4, 18, 12]}) in exported(cards[0]).values()


def test_an_old_name_that_two_results_may_have_given_is_refused(tmp_path):
    write_result(tmp_path, f"{NAME} a", tube())
    results = write_result(tmp_path, f"{NAME}_a", tube(), tint=90)
    uploaded = write_zip(tmp_path / "a.zip", {"a.json": coco({2: FOX}, f"0a1b2c3d-{NAME}_a_{{:06d}}.jpg")})
    assert_refused(uploaded, results, f"may be of '{NAME} a' or of '{NAME}_a'")
    import_labels(write_zip(tmp_path / "a.zip", {"a.json": coco({2: FOX}, f"{NAME}_a_{{:06d}}.jpg")}), results)
    assert [name for (name, _), (kind, _) in exported(results).items() if kind == "fox"] == [f"{NAME}_a"]


def test_an_old_name_may_start_like_a_prefix_and_end_in_a_hash(tmp_path):
    results = write_result(tmp_path, name := "20240101-day/a.b", tube([2]))
    stem = f"0a1b2c3d-20240101-day_a_b-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    import_labels(write_zip(tmp_path / "a.zip", {"a.json": coco({2: FOX}, stem + "_{:06d}.jpg")}), results)
    assert list(exported(results).values()) == [("fox", {2: FOX[0][0]})]


def test_one_small_object_tells_two_recordings_of_a_scene_apart(tmp_path):
    noise = torch.randint(256, (3, 18, 32), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    frame = noise.repeat_interleave(40, 1).repeat_interleave(40, 2)
    painted = Painting(hidden=((101, 103, 407, 333), (900, 50, 905, 54))).apply(frame)
    to_pil_image(painted).resize((640, 640)).save(tmp_path / "copy.jpg", quality=75)
    other = frame.clone()
    x1, y1, x2, y2 = (600 + value for value in walker(0))
    other[:, y1:y2, x1:x2] ^= 128
    with Image.open(tmp_path / "copy.jpg") as image:
        assert shows(image, frame) and not shows(image, other)
