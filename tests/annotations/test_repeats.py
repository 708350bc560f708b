"""A person's box is never dropped for another object's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_edits import exported, keys_of, save
from made_results import FRAMES, tube, walker, write_grouped, write_result

from torchtubes.annotations.edits import Draw, Judge, LabelledTube, Name, Place, Relabel

ALL = list(range(FRAMES))
RIGHTWARDS = {frame: walker(frame) for frame in ALL}
LEFTWARDS = {frame: walker(10 - frame) for frame in ALL}  # in frame 5, the two boxes are the same
BESIDE = {frame: [x1 + 2, y1, x2 + 2, y2] for frame, (x1, y1, x2, y2) in RIGHTWARDS.items()}


def track(boxes, **options):
    return tube(**options) | {"boxes": boxes}


def draw(video, key, boxes, name=None):
    return Draw(video=video, target=key, frames=[*boxes], boxes=[[*map(float, b)] for b in boxes.values()], name=name)


def labelled(results):
    return [boxes for _, boxes in exported(results).values()]


@pytest.mark.parametrize("results_of_it", [1, 2])
@pytest.mark.parametrize("how", ["drawn", "kept"])
def test_two_objects_that_cross_both_keep_their_boxes(tmp_path, how, results_of_it):
    doubt = [track(LEFTWARDS, score=0.3)] if how == "kept" else []
    results = write_result(tmp_path, "a", tube(), *doubt[: results_of_it == 1])
    if results_of_it == 2:
        write_result(tmp_path, "b", *doubt)
    video, *keys = keys_of(results, "ab"[results_of_it - 1])
    save(results, Judge(video=video, target=keys_of(results)[1], verdict="keep"))
    save(results, Judge(video=video, target=keys[-1], verdict="keep") if doubt else draw(video, "new", LEFTWARDS))
    assert labelled(results) == [RIGHTWARDS, LEFTWARDS]


def test_a_kept_duplicate_gives_no_second_label(tmp_path):
    results = write_result(tmp_path, "a", tube(range(6)), track(BESIDE, score=0.3))
    video, _, duplicate = keys_of(results)
    save(results, Judge(video=video, target=duplicate, verdict="keep"))
    assert [list(boxes) for boxes in labelled(results)] == [ALL[:6], ALL[6:]]


def test_a_drawn_tube_takes_the_place_and_the_class_of_the_one_on_its_object(tmp_path):
    results = write_grouped(tmp_path, "a", tube(range(6), group=0), names=["hen"])
    later = {frame: BESIDE[frame] for frame in ALL[3:]}
    save(results, draw(keys_of(results)[0], "new", later))
    assert list(exported(results).values()) == [("hen", {frame: walker(frame) for frame in ALL[:3]}), ("hen", later)]


def test_a_tube_that_changes_objects_repeats_none_of_the_drawn_ones(tmp_path):
    lower = {frame: walker(frame, 1) for frame in ALL}
    paths = [RIGHTWARDS] * 3 + [lower] * 3 + [LEFTWARDS] * 4
    results = write_result(tmp_path, "a", track({frame: path[frame] for frame, path in enumerate(paths)}))
    drawn = [RIGHTWARDS, lower, LEFTWARDS]
    save(results, *(draw(keys_of(results)[0], f"{number}", boxes) for number, boxes in enumerate(drawn)))
    assert labelled(results) == drawn


def test_imported_boxes_that_overlap_all_stay(tmp_path):
    results = write_result(tmp_path, "a", tube())
    video, key = keys_of(results)
    boxes = {key: walker(3), "new": BESIDE[3]}
    tubes = [LabelledTube(key=key, frames=[3], boxes=[[*map(float, box)]]) for key, box in boxes.items()]
    save(results, Relabel(video=video, target="import", frames=[3], tubes=tubes))
    assert labelled(results) == [RIGHTWARDS, {3: BESIDE[3]}]


@given(st.lists(st.dictionaries(st.sampled_from(ALL), st.integers(0, 2), min_size=1), max_size=4))
def test_every_drawn_box_is_exported(tmp_path_factory, paths):
    results = write_result(tmp_path_factory.mktemp("drawn"), "a", tube(), tube(lane=1))
    drawn = [{frame: (RIGHTWARDS, LEFTWARDS, BESIDE)[path[frame]][frame] for frame in sorted(path)} for path in paths]
    save(results, *(draw(keys_of(results)[0], f"{n}", boxes, "drawn") for n, boxes in enumerate(drawn)))
    assert [boxes for _, (name, boxes) in sorted(exported(results).items()) if name == "drawn"] == drawn


def test_a_rider_stays_beside_a_drawn_bicycle_and_one_frame_displaces_nothing(tmp_path):
    results = write_result(tmp_path, "a", tube())
    video, key = keys_of(results)
    once = save(results, draw(video, "once", {3: [25, 4, 41, 28]}))
    assert labelled(results) == [RIGHTWARDS, {3: [25, 4, 41, 28]}]
    save(results, Name(video=video, target=key, name="rider"), draw(video, "new", BESIDE, "bicycle"), undoes=once)
    assert labelled(results) == [RIGHTWARDS, BESIDE]


def test_a_moved_box_wins_over_another_results_and_leaves_its_neighbour_alone(tmp_path):
    write_result(tmp_path, "b", track(BESIDE, score=0.99))
    results = write_result(tmp_path, "a", tube(), track(LEFTWARDS))
    video, key, _ = keys_of(results)
    moved = Place(video=video, target=key, frames=[5], boxes=[[34.0, 4, 50, 27]])
    save(results, Judge(video=video, target=key, verdict="keep"), moved)
    assert labelled(results) == [RIGHTWARDS | {5: [34, 4, 50, 27]}, LEFTWARDS]
