"""Joining a video's results, and holding samples out. No video is needed."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_results import HEIGHT, WIDTH, make_tubes, tube, walker, write_review

from torchtubes.annotations.joining import join
from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.labels import read_labels
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.annotations.validation import split_by_share
from torchtubes.errors import InputError
from torchtubes.tubes import VideoInfo

DISCOVER = {"box": [4, 4, 20, 28], "frame": 0}


def result(*tubes, frames=range(10), content="a", settings=None, verdict=None, class_name=None):
    """A person has decided on the first tube."""
    video = VideoInfo(frames=frames[-1] + 1, width=WIDTH, height=HEIGHT, fps=25, fingerprint=content)
    found = replace(make_tubes(*tubes, frames=frames, video=video), settings=settings)
    table = Annotations.of(found, content)
    first = [replace(row, own_verdict=verdict, own_name=class_name) for row in table.rows[:1]]
    return replace(table, rows=[*first, *table.rows[1:]])


def joined(*results):
    return LabelledVideo.of(join(Annotations.stack(results)), Selection())


def tracks(video):
    ids = video.samples.tube_ids
    return {i: video.samples.frames[ids == i].tolist() for i in ids.unique().tolist()}


def test_ranges_that_overlap_give_one_track():
    video = joined(result(tube(range(6), score=0.6), frames=range(6)), result(tube(range(3, 10)), frames=range(3, 10)))
    assert tracks(video) == {2: list(range(10))}
    assert video.origins == {2: ("a", 1)}


def test_the_marked_objects_box_wins_and_other_objects_stay():
    marked = result(tube([0], box=[5, 4, 21, 28], score=0.6), settings=DISCOVER)
    video = joined(result(tube([0]), tube([0], lane=1), class_name="fox"), marked)
    assert video.samples.boxes.tolist() == [walker(0, lane=1), [5, 4, 21, 28]]
    assert video.classes == {2: "object", 3: "fox"}


def test_a_poor_box_on_the_same_object_is_no_second_label():
    shaky = tube(score=0.6)
    shaky["boxes"] |= {3: [22, 4, 38, 12], 9: walker(9, lane=1)}
    assert tracks(joined(result(tube()), result(shaky))) == {1: list(range(10)), 2: [9]}


def test_two_objects_that_overlap_are_not_both_taken_for_a_third():
    pair = result(tube([0], score=0.6), tube([0], box=[8, 4, 24, 28], score=0.6))
    assert joined(result(tube([0])), pair).samples.boxes.tolist() == [walker(0), [8, 4, 24, 28]]


def test_a_rejection_holds_for_another_extraction_but_not_for_discovery():
    rejected = result(tube(range(4)), tube(range(4), lane=1), frames=range(4), verdict="reject")
    assert tracks(joined(rejected, result(tube()))) == {2: [0, 1, 2, 3]}
    assert tracks(joined(rejected, result(tube(), settings=DISCOVER))) == {2: [0, 1, 2, 3], 3: list(range(10))}
    assert tracks(joined(result(tube([0]), verdict="reject"), result(tube()))) == {2: list(range(10))}


def test_an_object_is_not_background_in_the_frames_that_its_result_skipped():
    strided = result(tube([0, 2, 4, 6, 8]), tube([2, 4, 8], lane=1), frames=range(0, 10, 2))
    video = joined(strided, result(tube(), settings=DISCOVER))
    assert tracks(video) == {2: [2, 4, 8], 3: list(range(10))}
    assert video.samples.unsure_frames.tolist() == [3, 5, 6, 7]


@given(st.lists(st.lists(st.sets(st.integers(0, 9)), max_size=2), min_size=2, max_size=4))
def test_every_object_that_any_result_boxes_has_one_box(seen):
    video = joined(*(result(*(tube(frames, lane=lane) for lane, frames in enumerate(own))) for own in seen))
    expected = {(frame, *walker(frame, lane)) for own in seen for lane, frames in enumerate(own) for frame in frames}
    frames, boxes, ids = (part.tolist() for part in (video.samples.frames, video.samples.boxes, video.samples.tube_ids))
    assert Counter((frame, *box) for frame, box in zip(frames, boxes, strict=True)) == Counter(expected)
    assert len(set(zip(frames, ids, strict=True))) == len(frames)


def test_folders_are_joined_by_content_and_each_keeps_its_review(tmp_path):
    result(tube()).tubes.save(tmp_path / "one/clip.tubes.json")
    replace(result(tube(lane=1)).tubes, settings=DISCOVER).save(tmp_path / "two/renamed.tubes.json")
    result(tube(), content="b").tubes.save(tmp_path / "two/clip.tubes.json")
    write_review(tmp_path / "two", {"clip": [{"id": 1, "class": "fox"}]})
    first, second = read_labels([tmp_path / "one", tmp_path / "two", tmp_path / "one"], Selection()).videos
    assert (first.name, len(first.samples), set(first.classes.values())) == ("clip", 20, {"object"})
    assert second.name.startswith("clip-") and second.classes == {1: "fox"}


def test_a_lone_video_gives_each_side_its_own_background_images():
    video = joined(result(tube(range(100, 400), box=[0, 4, 16, 28]), frames=range(500)))
    train, val = (side.samples for side in split_by_share([video], 0.2))
    assert train.images[0] < 100 < train.images[-1] < val.images[0] - 50 and val.images[-1] > 400
    assert len(train.images) + len(val.images) - len(train) - len(val) == 33


def test_validation_takes_its_share_of_the_images_and_of_each_class():
    sizes = {"car": [400, 90, 60, 60, 40, 30, 10], "fox": [170, 20, 18, 6], "owl": [12]}
    videos = [
        joined(result(tube(range(n), box=walker(0)), frames=range(n), content=f"{name}{place}", class_name=name))
        for name, own in sizes.items()
        for place, n in enumerate(own)
    ]
    split = split_by_share(videos, 0.2)
    held = sum((video.boxes_by_class() for video in split if video.split == "val"), Counter())
    assert {name: held[name] / sum(own) for name, own in sizes.items()} == pytest.approx(
        {"car": 0.2, "fox": 0.2, "owl": 0}, abs=0.03
    )
    assert [v.split for v in split_by_share(videos[::-1], 0.2)] == [v.split for v in split[::-1]]
    for fraction in 0.001, 0.999:
        assert {video.split for video in split_by_share(videos[:2], fraction)} == {"train", "val"}
    with pytest.raises(InputError, match="too short"):
        split_by_share(videos[-1:], 0.2)
