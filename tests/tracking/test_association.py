import pytest
import torch

from torchtubes.runtime.sharing import side_by_side
from torchtubes.tracking.association import Detections, link_detections


def link(objects, length=30, max_gap=20, device="cpu"):
    """Each object maps a frame to (x, y, width, height, shade), or None. Returns the tracks that each one got."""
    rows = [(t, number, *place) for t in range(length) for number, path in enumerate(objects) if (place := path(t))]
    table = torch.tensor(rows, dtype=torch.float32, device=device).view(-1, 7)
    boxes = torch.cat([table[:, 2:4], table[:, 2:4] + table[:, 4:6]], 1)
    labels = link_detections(
        Detections(table[:, 0].long(), boxes, 1 + 0 * table[:, 0], table[:, 6:], None), max_gap, 4.5
    )
    return [labels[table[:, 1] == number].unique().tolist() for number in range(len(objects))]


def test_two_like_objects_keep_their_tracks_through_a_merge(device):
    apart = lambda t: not 12 <= t < 18  # noqa: E731
    objects = [
        lambda t: apart(t) and (3 * t, 0, 12, 30, 0.5),
        lambda t: apart(t) and (90 - 3 * t, 2, 12, 30, 0.5),
        lambda t: not apart(t) and (35, 0, 32, 32, 0.5),
    ]
    assert link(objects, device=device) == [[0], [1], [2]]


def test_shots_that_are_linked_together_keep_their_own_tracks_and_longest_gap():
    walker = lambda t: not 10 <= t < 18 and (2 * t, 0, 15, 30, 0.5)  # noqa: E731
    follower = lambda t: t < 9 and (60 + 2 * t, 0, 15, 30, 0.5)  # noqa: E731
    shots = [([walker], 20), ([follower], 20), ([], 20), ([walker], 5)]
    assert side_by_side(lambda shot: link(shot[0], max_gap=shot[1]), shots) == [[[0]], [[0]], [], [[0, 1]]]


def test_leaps_of_more_than_a_box_are_linked_by_colour():
    objects = [lambda t, row=row: (14 * t, 9 * row, 10, 10, row / 3) for row in range(3)]
    assert link(objects, length=8) == [[0], [1], [2]]


def test_an_object_that_shrinks_behind_a_wall_is_the_one_that_comes_out():
    def seen(t):
        left, right = (2 * t, min(2 * t + 20, 50)) if t < 25 else (max(2 * t, 90), 2 * t + 20)
        return right - left >= 4 and (left, 0, right - left, 30, 0.5)

    assert link([seen], length=60) == [[0]]


@pytest.mark.parametrize(("shade", "max_gap", "expected"), [(0.5, 20, [0]), (0.9, 20, [0, 1]), (0.5, 5, [0, 1])])
def test_a_gap_is_crossed_only_by_the_same_look_and_in_time(shade, max_gap, expected):
    walker = lambda t: not 10 <= t < 18 and (2 * t, 0, 15, 30, 0.5 if t < 10 else shade)  # noqa: E731
    assert link([walker], max_gap=max_gap) == [expected]


@pytest.mark.parametrize(("has_flow", "gap", "tracks"), [(True, 0, 1), (True, 1, 2), (False, 0, 2)])
def test_flow_carries_a_box_to_the_next_frame_however_it_changes(has_flow, gap, tracks):
    frames = torch.tensor([0, 1, 2, 3 + gap, 4 + gap, 5 + gap])
    boxes = torch.tensor([[0.0, 0, 300, 20], [90, 0, 210, 20]]).repeat_interleave(3, 0)
    shades = torch.tensor([[0.4], [0.6]]).repeat_interleave(3, 0)
    detections = Detections(frames, boxes, torch.full((6,), 0.5), shades, torch.zeros(6, 2) if has_flow else None)
    assert len(link_detections(detections, 20, 4.5).unique()) == tracks


def test_hundreds_of_objects_each_get_a_track_and_none_get_none():
    objects = [lambda t, n=n: (30 * (n % 20) + t, 30 * (n // 20), 10, 10, 0.5) for n in range(300)]
    assert link(objects, length=4) == [[n] for n in range(300)]
    assert link([]) == []


def test_known_links_stand_however_costly_and_their_tracks_are_linked_further():
    frames = torch.cat([torch.arange(8), torch.arange(14, 22)])
    boxes = 2.0 * frames[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 15, 30])
    boxes[0] += 200
    detections = Detections(frames, boxes, torch.ones(16), torch.zeros(16, 1), None)
    earlier = (frames.diff() == 1).nonzero()[:, 0]
    assert link_detections(detections, 20, 4.5).tolist() == [0] + [1] * 15
    assert link_detections(detections, 20, 4.5, torch.stack([earlier, earlier + 1])).tolist() == [0] * 16


def test_an_animal_that_darts_and_turns_in_open_view_keeps_its_track():
    def larva(t):
        return (0, 0, 60, 12, 0.5) if t < 15 else (25, 15 * (t - 15), 20, 55, 0.5)

    assert link([larva, lambda t: (300, 0, 60, 12, 0.5)]) == [[0], [1]]


def test_no_track_leaps_from_an_object_that_leaves_to_one_that_appears_far_away():
    objects = [lambda t: t < 15 and (60 - 4 * t, 0, 15, 30, 0.5), lambda t: t >= 15 and (300, 0, 15, 30, 0.5)]
    assert link(objects) == [[0], [1]]


def test_colour_says_which_of_two_that_met_goes_which_way():
    def turning_back(side, shade):
        return lambda t: not 13 <= t < 17 and (100 + side * (4 + abs(t - 15)), 0, 20, 40, shade)

    assert link([turning_back(-1, 0.2), turning_back(1, 0.8)]) == [[0], [1]]
