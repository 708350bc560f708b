"""The rules for ignored regions and for true boxes that hold several objects."""

import math

import pytest
from made_results import make_tubes, tube

from torchtubes.errors import InputError
from torchtubes.evaluation import score_tubes
from torchtubes.io.truth import read_truth

WHOLE, LEFT, RIGHT, CRUMB = [0, 0, 50, 20], [0, 0, 20, 20], [30, 0, 50, 20], [22, 5, 28, 10]


@pytest.fixture
def score(tmp_path):
    def scored(rows, *tubes, **options):
        (tmp_path / "a.txt").write_text(rows)
        tubes = [item if isinstance(item, dict) else tube([0], box=item) for item in tubes]
        return score_tubes(make_tubes(*tubes), read_truth(tmp_path / "a.txt"), **options)

    return scored


def counts(scores):
    return [(item.right, item.counted) for item in scores.tubes]


@pytest.mark.parametrize(
    ("object_id", "boxes", "expected", "f1"),
    [
        (-1, [LEFT, RIGHT], [(1, 1), (1, 1)], 1),
        (7, [LEFT, RIGHT], [(0, 1), (0, 1)], 0),
        (-1, [LEFT], [(0, 1)], 0),
        (-1, [LEFT, [38, 0, 58, 20]], [(0, 1), (0, 1)], 0),  # only 60% inside
        (-1, [LEFT, WHOLE, CRUMB], [(0, 0), (1, 1), (0, 1)], 2 / 3),
        (7, [LEFT, WHOLE], [(0, 1), (1, 1)], 2 / 3),
    ],
)
def test_a_box_without_identity_may_hold_several_objects(score, object_id, boxes, expected, f1):
    scores = score(f"1,{object_id},1,1,50,20,1\n", *boxes)
    assert (counts(scores), scores.f1) == (expected, f1)
    assert math.isnan(scores.hota) == (object_id == -1)


def test_several_boxes_without_identity_are_no_objects(score):
    scores = score("1,-1,1,1,20,20\n1,-1,31,1,20,20\n2,-1,1,1,20,20\n", LEFT, RIGHT)
    assert (scores.precision, scores.recall) == (1, 2 / 3)
    assert math.isnan(scores.mbao()) and math.isnan(scores.tracked) and math.isnan(scores.idf1)


def test_only_unmatched_boxes_half_inside_a_region_are_ignored(score):
    scores = score("1,1,1,1,20,20,1\n1,1,1,1,50,20,0\n", LEFT, [40, 0, 60, 20], [41, 0, 61, 20])
    assert counts(scores) == [(1, 1), (0, 0), (0, 1)]
    assert (scores.precision, scores.recall, scores.idf1) == (0.5, 1, 2 / 3)


def test_tubes_that_are_not_kept_get_what_is_left(score):
    unkept = [tube([0], box=box, score=0.1) for box in (LEFT, RIGHT)]
    scores = score("1,1,1,1,20,20\n1,2,31,1,20,20\n", [1, 0, 21, 20], *unkept)
    assert (counts(scores), scores.precision, scores.recall) == ([(1, 1), (0, 1), (1, 1)], 1, 0.5)


def test_options(score):
    rows, found = "1,1,1,1,50,20\n", tube(range(4), box=LEFT)
    assert score(rows, found).f1 == 0
    assert score(rows, found, iou=0.4).precision == 1
    assert score(rows, found, iou=0.4, every_frame=True).precision == 0.25
    with pytest.raises(InputError, match="at most 1, got 50"):
        score(rows, found, iou=50)
