import json
import shutil

import pytest
from made_edits import exported, keys_of, save, spans
from made_results import FRAMES, tube, walker, write_result, write_review

from torchtubes import TubeDataset
from torchtubes.annotations.edits import Draw, Erase, Ignore, Join, Judge, Name, Place, Reassign, Split
from torchtubes.errors import InputError
from torchtubes.export import export_dataset

ALL = list(range(FRAMES))


def test_trimming_splitting_joining_and_moving(tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(range(6, FRAMES), lane=1))
    video, first, second = keys_of(results)
    save(results, Erase(video=video, target=first, first=0, last=1), Name(video=video, target=first, name="fox"))
    save(results, Split(video=video, target=first, frame=5, new="later"))
    assert spans(results) == {("a", 1): ("fox", ALL[2:5]), ("a", 2): ("object", ALL[6:]), ("a", 3): ("fox", ALL[5:])}

    save(results, Join(video=video, target=second, other="later"))
    save(results, Place(video=video, target=second, frames=[4, 9], boxes=[[1, 40, 9, 50], [2, 3, 4, 5]]))
    joined = {4: [1, 40, 9, 50], 5: walker(5), **{frame: walker(frame, 1) for frame in (6, 7, 8)}, 9: [2, 3, 4, 5]}
    assert exported(results) == {
        ("a", 1): ("fox", {frame: walker(frame) for frame in (2, 3, 4)}),
        ("a", 2): ("fox", joined),
    }


def test_exports_and_datasets_obey_drawn_tubes_and_regions(tmp_path):
    results = write_result(tmp_path, "a", tube(range(4)), tube(score=0.3, box=[70, 40, 90, 60]))
    video, *_ = keys_of(results)
    before = (results / "a.tubes.json").read_bytes()
    save(results, Ignore(video=video, target="tree", box=[66, 36, 96, 64], first=2))
    save(results, Draw(video=video, target="new", frames=[3, 4], boxes=[walker(3), walker(4)], name="fox"))
    # In frame 3 the drawn box takes the place of the extracted one.
    data = TubeDataset(results, unsure="skip")
    assert [(t["frame"], t["labels"].tolist()) for _, t in data] == [(2, [2]), (3, [1]), (4, [1])]
    summary = export_dataset(results, tmp_path / "out", "coco")
    annotations = json.loads((tmp_path / "out" / "train/_annotations.coco.json").read_text())["annotations"]
    assert [66, 36, 30, 28] in [each["bbox"] for each in annotations if each["iscrowd"]]
    assert [path.name for path in summary.reviews] == ["review-edits.jsonl"]
    assert (results / "a.tubes.json").read_bytes() == before


def test_edits_come_after_the_review_file_and_outlive_renaming(tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    video, first, second = keys_of(results)
    write_review(results, {"a": [{"id": 1, "digest": first, "verdict": "reject", "class": "fox"}]})
    save(results, Judge(video=video, target=first, verdict="keep"), Judge(video=video, target=second, verdict="reject"))
    (results / "day1").mkdir()
    shutil.move(results / "a.tubes.json", results / "day1" / "b.tubes.json")
    assert spans(results) == {("day1/b", 1): ("fox", ALL)}
    assert list(spans(results / "day1")) == [("b", 1)]


def test_after_a_new_extraction_edits_wait_to_be_settled(tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1), tube([0], box=[80, 0, 90, 10]))
    video, first, second, third = keys_of(results)
    save(results, Name(video=video, target=first, name="fox"), Name(video=video, target=second, name="hen"))
    save(
        results, Erase(video=video, target=second, first=8, last=9), Judge(video=video, target=third, verdict="reject")
    )
    write_result(tmp_path, "a", tube(ALL[1:], lane=1), tube())
    for settling in Reassign(video=video, target=second, to=keys_of(results)[1]), Reassign(video=video, target=third):
        with pytest.raises(InputError, match="extracted again"):
            spans(results)
        save(results, settling)
    assert spans(results) == {("a", 1): ("hen", ALL[1:8]), ("a", 2): ("fox", ALL)}


def test_a_drawn_tube_in_frames_that_are_gone_is_not_dropped_in_silence(tmp_path):
    results = write_result(tmp_path, "a", frames=[0, 2])
    (video,) = keys_of(results)
    save(results, Draw(video=video, target="new", frames=[0, 1], boxes=[walker(0), walker(1)]))
    with pytest.raises(InputError, match="extracted again"):
        spans(results)
    save(results, Reassign(video=video, target="new"))
    assert spans(results) == {("a", 1): ("object", [0])}


def test_edits_to_another_result_of_the_video_do_not_stop_this_one(tmp_path):
    results = write_result(tmp_path, "one/a", tube())
    write_result(tmp_path, "two/a", tube(lane=1))
    video, key = keys_of(results, "two/a")
    save(results, Name(video=video, target=key, result="two/a", name="fox"))
    assert spans(results / "one") == {("a", 1): ("object", ALL)}
    assert spans(results) == {("one/a", 1): ("object", ALL), ("one/a", 2): ("fox", ALL)}
