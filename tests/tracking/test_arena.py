import pytest
import torch

from torchtubes.sparse import SparseBoxes
from torchtubes.tracking.arena import close_arena
from torchtubes.tracking.tracks import Tracks

LENGTH = 30


def tracks_of(*pieces):
    """Each is a score, its frames, and a function from a frame to the corner of a box of 20 pixels."""
    table = torch.tensor([(row, t, *at(t)) for row, (_, frames, at) in enumerate(pieces) for t in frames]).view(-1, 4)
    scores, corners = torch.tensor([piece[0] for piece in pieces]), table[:, 2:].float()
    rows, columns = table[:, :2].long().T
    boxes = SparseBoxes(rows, columns, torch.cat([corners, corners + 20], 1), scores[rows])
    return Tracks(boxes, scores, scores[:, None])


def corners_by_path(tracks):
    assert tracks.lengths.tolist() == [LENGTH] * len(tracks.scores)
    return sorted(tracks.boxes.spread(tracks.boxes.boxes[:, :2], (len(tracks.scores), LENGTH)).round().tolist())


def lane(y):
    return lambda t: (3 * t, y)


def test_pieces_become_whole_paths_and_a_doubtful_thing_is_left_out():
    pieces = [(0.9, range(10), lane(0)), (0.9, range(16, 30), lane(0)), (0.4, range(30), lambda t: (200, 200))]
    pieces += [(0.8, range(14), lane(90)), (0.7, range(12, 30), lane(90))]  # these two share some frames
    found = close_arena(tracks_of(*pieces), 2, LENGTH, 0.5)
    assert corners_by_path(found) == [[[3 * t, y] for t in range(LENGTH)] for y in (0, 90)]
    assert found.boxes.box_scores[found.boxes.columns == 12].min() < 0.5 < found.scores.min()


def test_no_path_jumps_across_the_arena_for_a_few_boxes():
    pieces = [(0.9, [*range(12), *range(18, 30)], lane(0)), (0.9, range(13, 17), lane(300))]
    assert corners_by_path(close_arena(tracks_of(*pieces), 1, LENGTH, 0.5)) == [[[3 * t, 0] for t in range(LENGTH)]]


def test_an_object_that_is_lost_in_another_goes_along_with_it():
    pieces = [(0.9, range(30), lane(8)), (0.9, range(10), lane(0))]
    found = close_arena(tracks_of(*pieces), 2, LENGTH, 0.5)
    assert corners_by_path(found) == [[[3 * t, y] for t in range(LENGTH)] for y in (0, 8)]


def test_a_fixed_track_counts_as_an_object_and_is_not_repeated():
    pieces = [(0.5, range(10), lane(0)), (0.6, range(10, 30), lane(0)), (0.9, range(30), lane(90))]
    found = close_arena(tracks_of(*pieces), 1, LENGTH, 0.5, torch.tensor([True, False, False]))
    assert found.boxes.columns.tolist() == list(range(10, 30))
    assert not found.boxes.boxes[:, 1].any()


@pytest.mark.parametrize("there", [0, 1])
def test_no_object_is_made_up(there):
    found = close_arena(tracks_of(*[(0.2, range(5), lane(0))] * there), 3, LENGTH, 0.5)
    assert (found.lengths.tolist(), found.scores.tolist()) == ([LENGTH] * there, [0.5] * there)
