from dataclasses import replace

import numpy as np
import pytest
import torch
from device_check import strict_devices
from hypothesis import given
from hypothesis import strategies as st
from made_results import HEIGHT, WIDTH, make_tubes, tube, walker
from PIL import Image

from torchtubes.annotations.ignoring import Ignored, Region
from torchtubes.annotations.samples import select_samples
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.errors import InputError


def samples_of(tubes, selection, verdicts=None, regions=()):
    table = Annotations.of(tubes).with_rows(lambda row: replace(row, own_verdict=(verdicts or {}).get(row.source_id)))
    return select_samples(replace(table, regions=dict(enumerate(regions))), selection)


def chosen(tubes, reviewed=None, **options):
    samples = samples_of(tubes, Selection(**options), reviewed)
    return {frame: samples.tube_ids[rows].tolist() for frame, rows in samples.by_frame()}


@pytest.mark.parametrize(
    ("other", "reviewed", "options", "expected"),
    [
        pytest.param({"score": 0.6}, {}, {}, [1, 2], id="kept"),
        pytest.param({"score": 0.25}, {}, {}, None, id="doubtful"),
        pytest.param({"score": 0.24}, {}, {}, [1], id="noise"),
        pytest.param({"score": 0.4, "lane": 0}, {}, {}, [1], id="doubtful repeat"),
        pytest.param({"score": 0.1, "note": "pruned"}, {}, {}, None, id="pruned"),
        pytest.param({"score": 0.6, "note": "left the frame"}, {}, {}, [1, 2], id="kept with a note"),
        pytest.param({"score": 0.6}, {}, {"min_score": 0.8}, None, id="dropped by the threshold"),
        pytest.param({"score": 0.1, "keep": True}, {}, {"min_score": 0.8}, None, id="kept, low and dropped"),
        pytest.param({"score": 0.6}, {}, {"min_score": 0.6}, [1, 2], id="at the threshold"),
        pytest.param({"score": 0.4}, {}, {"min_score": 0.3}, [1, 2], id="let in by the threshold"),
        pytest.param({"score": 0.4, "lane": 0}, {}, {"min_score": 0.3}, [1], id="repeat not let in"),
        pytest.param({"score": 0.4, "note": "pruned"}, {}, {"min_score": 0.3}, None, id="pruned not let in"),
        pytest.param({"score": 0.4}, {2: "reject"}, {}, [1], id="doubtful rejected"),
        pytest.param({"score": 0.6}, {2: "reject"}, {}, [1], id="kept rejected"),
        pytest.param({"score": 0.6}, {2: "doubtful"}, {}, None, id="kept doubted"),
        pytest.param({"score": 0.1}, {2: "keep"}, {"min_score": 0.8}, [1, 2], id="noise kept by a reader"),
        pytest.param({"score": 0.4, "lane": 0}, {1: "reject"}, {}, None, id="repeat of a rejected tube"),
    ],
)
def test_a_second_tube_decides_its_own_frames(other, reviewed, options, expected):
    tubes = make_tubes(tube([0, 1]), tube([1], **{"lane": 1} | other))
    frames = chosen(tubes, reviewed, unsure="skip", **options)
    assert frames.get(1) == expected
    assert frames.get(0) == (None if 1 in reviewed else [1])


def test_unprocessed_and_empty_frames_are_no_samples(device):
    tubes = make_tubes(tube([2, 6]), frames=[0, 2, 4, 6]).to(device)
    with strict_devices():
        assert chosen(tubes, skip_duplicates=True) == {2: [1], 6: [1]}
    assert chosen(make_tubes()) == {}


def test_boxes_are_clipped_and_those_without_area_dropped():
    tubes = make_tubes(tube([0], box=[-5, 10, WIDTH + 0.04, HEIGHT + 9]), tube([0], box=[WIDTH, 3, WIDTH + 9, 9]))
    assert samples_of(tubes, Selection()).boxes.tolist() == [[0, 10, WIDTH, HEIGHT]]


def test_damaged_frames_are_no_samples():
    tubes = make_tubes(tube())
    samples = samples_of(replace(tubes, video=replace(tubes.video, damaged=((0, 2), (1, 3), (9, 12)))), Selection())
    assert (samples.frames.tolist(), samples.left_out) == ([3, 4, 5, 6, 7, 8], {"damaged": 6})


@pytest.mark.parametrize("score", [0.3, 0.9])
def test_ignored_and_small_boxes_neither_label_nor_block(score):
    tubes = make_tubes(tube([0]), tube([0, 1], box=[60, 0, 70, 8], score=score))
    for options in {"min_size": 9}, {"ignored": Ignored.read([(64, 0, 67, 64), (67, 0, 99, 64)])}:
        samples = samples_of(tubes, Selection(**options))
        assert (samples.tube_ids.tolist(), samples.unsure_boxes[0].tolist()) == ([1], [60, 0, 70, 8])
    assert chosen(tubes, min_size=8, ignored=Ignored.read((66, 0, 96, 64))) == chosen(tubes)


def test_a_region_holds_for_its_frames():
    samples = samples_of(make_tubes(tube(), tube(lane=1)), Selection(), regions=[Region([0, 32, 200, 64], 2, 3)])
    assert samples.frames[samples.tube_ids == 2].tolist() == [0, 1, 4, 5, 6, 7, 8, 9]
    assert samples.unsure_frames.unique().tolist() == [2, 3] and [0, 32, 96, 64] in samples.unsure_boxes.tolist()


def test_duplicates_are_skipped_until_something_changes_or_a_second_passes():
    still = make_tubes(tube(range(60), box=walker(0)), tube(range(30, 33), box=walker(0, 1)), frames=range(60))
    assert list(chosen(still, skip_duplicates=True)) == [0, 25, 30, 33, 58]
    assert list(chosen(make_tubes(tube()), skip_duplicates=True)) == list(range(10))


@given(st.lists(st.tuples(st.sets(st.integers(0, 9)), st.integers(0, 1), st.sampled_from([0.1, 0.3, 0.7])), max_size=5))
def test_every_object_is_boxed_or_painted_and_no_label_is_touched(specs):
    tubes = [tube(frames, lane=lane, score=score) for frames, lane, score in specs]
    samples = samples_of(make_tubes(*tubes), Selection())
    assert samples.images.tolist() == sorted({frame for t in tubes if t["keep"] for frame in t["boxes"]})
    for place in samples.places():
        grey = samples.painting(place).apply(torch.zeros(3, HEIGHT, WIDTH, dtype=torch.uint8)).all(0)
        for lane in 0, 1:
            own = [(frames, score) for frames, its_lane, score in specs if its_lane == lane and frames and score > 0.1]
            boxed = any(place.frame in frames and score > 0.5 for frames, score in own)
            there = any(min(frames) <= place.frame <= max(frames) for frames, _ in own)
            x1, y1, x2, y2 = box = walker(place.frame, lane)
            assert (box in samples.boxes[place.rows].tolist()) == boxed
            assert grey[y1:y2, x1:x2].float().mean() == (there and not boxed)


def test_paint_goes_round_a_label_and_covers_a_mask(tmp_path):
    mask = np.tri(HEIGHT, WIDTH, dtype=bool)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    tubes = make_tubes(tube([0], box=[20.5, 4.5, 40.5, 28.5]), tube([0], box=[35, 10, 55, 20], score=0.3))
    samples = samples_of(tubes, Selection(ignored=Ignored.read(tmp_path / "mask.png")))
    frame = torch.zeros(3, HEIGHT, WIDTH, dtype=torch.uint8)
    grey = samples.painting(*samples.places()).apply(frame).all(0).bool().numpy()
    mask[4:29, 20:41] = False
    assert grey[mask].all() and grey[9:21, 41:57].all()
    assert not grey[4:29, 20:41].any() and not grey[:, 67:].any() and not frame.any()


def test_a_frame_is_left_out_by_the_area_that_doubts_would_hide():
    half = tube([0, 1, 2], box=[56, 0, 96, 64], score=0.3)
    tubes = make_tubes(tube([0, 1, 3]), half, half, tube([1], box=[30, 30, 60, 64], score=0.3))
    samples = samples_of(tubes, Selection(), regions=[Region([0, 30, 96, 64], 3)])
    assert (samples.images.tolist(), samples.left_out["too unsure"]) == ([0, 3], 2)


@pytest.mark.parametrize(
    ("box", "others", "reviewed", "expected"),
    [
        pytest.param([0, 9, 9, 30], [], {}, [57, 85], id="left by the edge"),
        pytest.param([40, 9, 49, 30], [], {}, [], id="may have stopped"),
        pytest.param([0, 9, 9, 30], [tube([99], box=[40, 9, 49, 30], score=0.3)], {}, [], id="may have been waiting"),
        pytest.param([0, 9, 9, 30], [tube(range(99), box=[40, 9, 49, 30], score=0.1)], {}, [99], id="faint"),
        pytest.param([0, 9, 9, 30], [tube(range(99), box=[40, 9, 49, 30])], {2: "reject"}, [57, 85], id="rejected"),
    ],
)
def test_a_tenth_of_the_images_are_frames_that_are_surely_empty(box, others, reviewed, expected):
    tubes = make_tubes(tube(range(19), box=box), *others, frames=range(100))
    assert list(chosen(tubes, reviewed)) == [*range(19), *expected]
    assert list(chosen(tubes, reviewed, background_fraction=0)) == list(range(19))


@pytest.mark.parametrize(
    "options",
    [
        {"min_score": 50},
        {"min_score": float("nan")},
        {"min_size": -1},
        {"unsure": "blur"},
        {"background_fraction": 1},
        {"class_name": " "},
        {"class_name": "a", "class_from_folder": True},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        Selection(**options)
