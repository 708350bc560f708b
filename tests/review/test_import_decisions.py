"""What an import makes of boxes that were deleted, and of painted regions that come back."""

import pytest
from made_edits import exported, keys_of, painted, save, spans
from made_results import FRAMES, tube, walker, write_grouped, write_result

from torchtubes.annotations.edits import Ignore, Judge, NameGroup
from torchtubes.annotations.journal import FILE_NAME, Action
from torchtubes.annotations.selection import Selection
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset
from torchtubes.export.bundle import Label
from torchtubes.review.collection import Collection
from torchtubes.review.importing.changes import Changes, count_changes
from torchtubes.review.importing.relabelling import relabel
from torchtubes.review.importing.run import import_labels

ALL = list(range(FRAMES))
SCENERY = [60, 34, 83, 57]


def bring_back(results, frames, name="object"):
    """Imports each frame's boxes, and returns what that changed."""
    collection = Collection(results, Selection())
    video = collection.video(keys_of(results)[0])
    labels = {frame: [Label(tuple(map(float, box)), name) for box in boxes] for frame, boxes in frames.items()}
    changes = count_changes(video, labels)
    collection.save(Action(id=f"import {len(collection.history.edits(video.key))}", edits=relabel(video, labels)))
    return changes


def test_a_deleted_box_is_background_and_a_gap_that_was_painted_stays_so(tmp_path):
    swerving = tube([frame for frame in ALL if frame != 7], lane=1)
    swerving["boxes"][3] = SCENERY
    duplicate = tube([2, 3, 4], lane=1, score=0.3)
    duplicate["boxes"][3] = SCENERY
    results = write_result(tmp_path, "a", tube(), swerving, duplicate)
    before = painted(results)
    assert list(before) == [7]
    frames = {frame: [walker(frame), *[walker(frame, 1)] * (frame not in (2, 3, 4, 7))] for frame in ALL}
    for removed in 3, 0:
        assert bring_back(results, frames) == Changes(removed=removed, unchanged=16)
        assert painted(results) == before
        assert spans(results)["a", 2] == ("object", [0, 1, 5, 6, 8, 9])


def test_a_new_tube_has_no_paint_in_frames_that_the_person_saw(tmp_path):
    results = write_result(tmp_path, "a", tube())
    changes = bring_back(results, {0: [walker(0), SCENERY], 1: [[*walker(1)[:3], 24]], 2: [walker(2), SCENERY]})
    assert changes == Changes(added=2, changed=1, unchanged=2)
    assert not painted(results)


@pytest.mark.parametrize("since", [None, "reject", "keep"])
def test_painted_regions_that_come_back_as_boxes_are_no_labels(tmp_path, since):
    results = write_result(tmp_path, "a", tube(), tube([0, 1, 4], box=SCENERY, score=0.3))
    video, _, doubt = keys_of(results)
    save(results, Ignore(video=video, target="tree", box=[0.0, 50.0, 20.0, 70.0]))
    regions = painted(results)
    save(results, Judge(video=video, target=doubt, verdict=since), Ignore(video=video, target="tree"))
    before = exported(results)
    assert (
        bring_back(
            results, {frame: [walker(frame), *(map(round, box) for box in regions[frame])] for frame in ALL}
        ).added
        == 0
    )
    assert exported(results) == before


def test_a_class_that_comes_back_unchanged_goes_on_following_its_group(tmp_path):
    results = write_grouped(tmp_path, "a", tube(group=0), names=["hen"])
    assert bring_back(results, {0: [walker(0)]}, "hen") == Changes(unchanged=1)
    save(results, NameGroup(detector="d1", group=0, name="fox"))
    assert spans(results) == {("a", 1): ("fox", ALL)}
    assert bring_back(results, {0: [walker(0)]}, "owl") == Changes(changed=1)
    assert spans(results) == {("a", 2): ("owl", [0]), ("a", 1): ("fox", ALL[1:])}


@pytest.mark.parametrize("format", ["coco", "mot"])
def test_what_was_ignored_in_the_export_outlives_its_import(tmp_path, format):
    results = write_result(tmp_path, "a", tube(), tube(lane=1), tube(box=[88, 0, 92, 4]))
    before = exported(results)
    region = save(results, Ignore(video=keys_of(results)[0], target="tree", box=[0.0, 32.0, 40.0, 64.0]))
    export_dataset(results, tmp_path / "out", format, min_size=8, ignore=(60, 32, 96, 64))
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(tmp_path / "out"), "--into", str(results), "--min-size", "8", "--ignore", "60,32,96,64"])
    save(results, undoes=region)
    assert exported(results) == before
    assert not painted(results)


def test_an_import_that_empties_many_photographs_stops(tmp_path):
    for number in range(5):
        results = write_result(tmp_path, f"{number}", tube([0]), frames=[0], tint=40 * number)
    export_dataset(results, tmp_path / "out", "yolo")
    for path in (tmp_path / "out" / "labels").rglob("*.txt"):
        path.unlink()
    with pytest.raises(InputError, match="5 removed"):
        import_labels(tmp_path / "out", results)


def test_an_import_that_removes_most_of_a_video_stops_until_it_is_allowed(tmp_path, capsys):
    write_result(tmp_path, "a", tube(), tube(lane=1))
    results = write_result(tmp_path, "b", tube(), tint=90)
    export_dataset(results, tmp_path / "out", "yolo")
    for path in (tmp_path / "out").rglob("b_*.txt"):
        path.write_text("")
    command = ["import", str(tmp_path / "out"), "--into", str(results)]
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "remove 10 of the 10 boxes in its images of b" in capsys.readouterr().err
    assert not (results / FILE_NAME).exists()
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--allow-removal"])
    assert "0 added, 0 changed, 10 removed, 20 unchanged" in capsys.readouterr().out
    assert list(spans(results)) == [("a", 1), ("a", 2)]
