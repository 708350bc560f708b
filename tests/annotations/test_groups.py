import json
import pickle
from dataclasses import replace

import pytest
from made_edits import keys_of, save, spans
from made_results import FRAMES, tube, walker, write_grouped, write_result, write_review

from torchtubes import Tubes
from torchtubes.annotations import edits as ops
from torchtubes.annotations.carrying import carry_decisions
from torchtubes.annotations.folders import list_videos
from torchtubes.annotations.ignoring import Region
from torchtubes.annotations.joining import join
from torchtubes.annotations.journal import FILE_NAME
from torchtubes.annotations.table import Annotations
from torchtubes.batch.resume import reviewed_tubes
from torchtubes.errors import InputError

ALL = list(range(FRAMES))


def classes(results):
    return {key: name for key, (name, _) in spans(results).items()}


def name_group(group, name, detector="d1"):
    return ops.NameGroup(detector=detector, group=group, name=name)


def test_groups_are_saved_and_need_their_detector(tmp_path):
    path = write_grouped(tmp_path, "a", tube(group=0), tube(lane=1)) / "a.tubes.json"
    assert Tubes.load(path)[:1].groups == {1: 0}
    document = json.loads(path.read_text())
    assert ["group" in entry for entry in document["tubes"]] == [True, False]
    for settings, fault in ({}, "settings.detector"), ({"detector": "d1", "group_names": [1]}, "group_names"):
        path.write_text(json.dumps(document | {"settings": settings}))
        with pytest.raises(InputError, match=fault):
            Tubes.load(path)


def test_a_tube_wins_over_its_group_and_a_group_over_its_saved_name(tmp_path):
    write_grouped(tmp_path, "a", tube(group=0), tube(lane=1, group=1), names=["hen", None])
    results = write_grouped(tmp_path, "b", tube(group=0), tube(lane=1, group=1), names=["hen", None], tint=90)
    assert classes(results) == {("a", 1): "hen", ("a", 2): "object", ("b", 1): "hen", ("b", 2): "object"}
    video, first, second = keys_of(results)
    save(
        results, ops.Name(video=video, target=first, name="cat"), ops.Judge(video=video, target=second, verdict="keep")
    )
    save(results, ops.Split(video=video, target=second, frame=5, new="later"))
    save(results, name_group(0, "fox"), name_group(1, "fox"), name_group(0, "owl", detector="gone"))
    rejection = save(results, ops.JudgeGroup(detector="d1", group=1, rejected=True))
    assert classes(results) == {("a", 1): "cat", ("a", 2): "fox", ("a", 3): "fox", ("b", 1): "fox"}

    save(results, name_group(0, None), undoes=rejection)
    assert [classes(results)["b", number] for number in (1, 2)] == ["object", "fox"]


def test_an_accepted_name_ranks_between_a_tubes_own_and_its_groups(tmp_path):
    results = write_grouped(tmp_path, "a", tube(range(5), group=0), tube(range(5, FRAMES), group=0), names=["fox"])
    video, first, second = keys_of(results)
    save(results, ops.Name(video=video, target=second, name="cub", suggested=True))
    save(results, ops.Join(video=video, target=first, other=second))
    assert classes(results) == {("a", 1): "cub"}
    save(results, ops.Name(video=video, target=first, name="cat"))
    save(results, ops.Name(video=video, target=first, name="hen", suggested=True))  # as a stale tab may
    assert classes(results) == {("a", 1): "cat"}
    save(results, ops.Name(video=video, target=first))
    assert classes(results) == {("a", 1): "fox"}


def test_a_name_on_the_same_object_in_another_result_wins_over_the_group(tmp_path):
    write_grouped(tmp_path, "a", tube(group=0), names=["hen"])
    results = write_result(tmp_path, "b", tube(score=0.8))
    assert classes(results) == {("a", 1): "hen"}
    write_review(results, {"b": [{"id": 1, "class": "fox"}]})
    assert classes(results) == {("a", 1): "fox"}


def test_videos_are_loaded_one_at_a_time_with_what_people_decided(tmp_path):
    write_grouped(tmp_path, "a", tube(group=0), tube(ALL[::2], lane=1, group=1), names=["hen"], frames=ALL[::2])
    write_result(tmp_path, "a2", frames=ALL)
    results = write_result(tmp_path, "b", tube(), tint=90)
    (results / "c.tubes.json").write_text("{")
    video, first, _ = keys_of(results)
    imported = ops.LabelledTube(key="imported", frames=[9], boxes=[walker(9, 1)], name="fox")
    save(results, ops.JudgeGroup(detector="d1", group=1, rejected=True))
    save(results, ops.Erase(video=video, target=first, first=0, last=0))
    save(results, ops.Relabel(video=video, target="import", frames=[9], tubes=[imported]))
    save(results, ops.Ignore(video=video, target="tree", box=[0, 0, 9, 9], first=2))
    save(results, ops.Judge(video=keys_of(results, "b")[0], target="gone", verdict="keep"))

    stored = pickle.loads(pickle.dumps(list_videos(results)))
    assert [(each.name, len(each.paths)) for each in stored] == [("a", 2), ("b", 1), ("c", 1)]
    loaded = join(stored[0].load())
    assert [(row.origin, row.own_verdict, row.group_rejected, row.own_name, row.group_name) for row in loaded.rows] == [
        ("motion", None, False, None, "hen"),
        ("motion", None, True, None, None),
        ("person", "keep", False, "fox", None),
        ("withdrawn", "reject", False, None, None),
        ("interpolated", None, False, None, None),  # the first tube, in the frames that its result skipped
    ]
    assert loaded.verdicts() == ["keep", "reject", "keep", "reject", "doubtful"]
    assert loaded[3:4].tubes.sparse.boxes.tolist() == [walker(0)]
    assert loaded[loaded.where(lambda row: row.handmade)].tubes.ids.tolist() == [1, 3]
    assert (loaded.complete_frames, loaded.regions) == ({9}, {"tree": Region([0, 0, 9, 9], 2)})
    for each, fault in zip(stored[1:], ["extracted again", "not a usable result"], strict=True):
        with pytest.raises(InputError, match=fault):
            each.load()


def test_carried_decisions_replace_earlier_ones_and_give_way_to_edits(tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1))
    path, (video, first, _) = results / "a.tubes.json", keys_of(results)

    def carry(first=(), second=(), **facts):
        table = Annotations.of(Tubes.load(path), "a", path)
        rows = [replace(row, **dict(own)) for row, own in zip(table.rows, (first, second), strict=True)]
        carry_decisions(results, table := replace(table, rows=rows, **facts))
        return table

    carry()
    assert not (results / FILE_NAME).exists()

    fox, regions = {"own_name": "fox", "handmade": True, "absent": {4}}, {"tree": Region([90, 0, 96, 4], 1, 3)}
    for _ in range(2):
        carried = carry(fox, {"own_verdict": "reject"}, regions=regions, complete_frames={4})
    assert len((results / FILE_NAME).read_text().splitlines()) == 1
    loaded = list_videos(results)[0].load()
    assert (loaded.rows, loaded.complete_frames, loaded.regions) == (carried.rows, {4}, regions)
    assert not reviewed_tubes(path, Tubes.load(path))

    save(results, ops.Name(video=video, target=first, name="cat"))
    write_result(tmp_path, "a", tube(ALL[1:], lane=1), tube())
    carry({"own_name": "hen"}, {"own_name": "fox"})
    assert classes(results) == {("a", 1): "hen", ("a", 2): "cat"}
    carry()
    assert classes(results) == {("a", 1): "object", ("a", 2): "cat"}
