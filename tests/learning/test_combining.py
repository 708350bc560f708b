"""How the detector's boxes and motion's tracks become one set of tracks."""

import torch

from torchtubes.learning.combining import combine
from torchtubes.learning.scanning import Look, _look_often_enough
from torchtubes.learning.tracks import Tracks
from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.feed import Frame

FRAMES = torch.arange(21)


def box(lane, frame, speed=1):
    return [speed * frame, 50.0 * lane, speed * frame + 40, 50.0 * lane + 40]


def look_at(frame, *objects):
    """Each object is a lane, a speed and a score."""
    boxes = torch.tensor([box(lane, frame, speed) for lane, speed, _ in objects])
    scores, looks = torch.tensor([seen[2] for seen in objects]), torch.ones(len(objects), 2)
    return Look(frame, frame, frame / 25, boxes, scores, looks, looks[:0])


def combined(seen, moving_lanes, looked_at=range(0, 21, 4)):
    """By lane, the score and length of each track that has boxes."""
    rows, columns = torch.cartesian_prod(torch.arange(len(moving_lanes)), FRAMES).T
    boxes = torch.tensor([box(lane, frame) for lane in moving_lanes for frame in FRAMES.tolist()])
    scores = torch.full((len(moving_lanes),), 0.7)
    moving = Tracks(SparseBoxes(rows, columns, boxes, scores[rows]), scores, torch.ones(len(scores), 2))
    tracks = combine([[look_at(frame, *seen) for frame in looked_at]], moving, FRAMES)
    lanes = {row: int(top // 50) for row, top in zip(tracks.boxes.rows.tolist(), tracks.boxes.boxes[:, 1], strict=True)}
    assert len(set(lanes.values())) == len(lanes)
    return {lane: (float(tracks.scores[row]), int(tracks.lengths[row])) for row, lane in lanes.items()}


def test_a_still_object_needs_a_higher_score_than_one_that_moves():
    tracks = combined([(0, 1, 0.3), (1, 0, 0.5), (2, 0, 0.3)], moving_lanes=[0])
    assert [tracks[lane][0] > 0.5 for lane in range(3)] == [True, True, False]
    assert tracks[1][1] == len(FRAMES)


def test_motion_extends_a_track_beyond_the_detectors_looks():
    assert combined([(0, 1, 0.8)], moving_lanes=[0], looked_at=[4, 8, 12])[0][1] == len(FRAMES)


def test_motion_that_the_detector_passes_over_is_doubted_only_if_it_knows_the_videos_objects():
    familiar = combined([(0, 1, 0.8), (1, 1, 0.8)], moving_lanes=[0, 1, 2])
    unfamiliar = combined([(3, 0, 0.1)], moving_lanes=[0, 1, 2])
    assert familiar[2][0] < 0.5 < unfamiliar[2][0]


def test_fast_objects_are_looked_at_more_often():
    stretch = [Frame(0, row, row, row / 50, False, None) for row in range(17)]

    def rows_looked_at(speed):
        def look(frames):
            return [look_at(frame.row, (0, speed, 0.9), (1, 0, 0.9)) for frame in frames]

        return [found.row for found in _look_often_enough(stretch, look(stretch[:1])[0], look, 0.3)]

    assert rows_looked_at(1) == [8, 16]
    assert rows_looked_at(6) == list(range(2, 17, 2))
