"""How the detector's boxes and motion's tracks become one set of tracks."""

import pytest
import torch

from torchtubes.annotations.table import DOUBTFUL_SCORE
from torchtubes.learning.inference.combining import combine
from torchtubes.learning.inference.linking import link_shot
from torchtubes.learning.inference.relabelling import _allowed
from torchtubes.learning.inference.searching import SearchedFrame, Sightings
from torchtubes.sparse import SparseBoxes
from torchtubes.tracking.tracks import Tracks

FRAMES = torch.arange(21)


def box(lane, frame, speed=1):
    return [speed * frame, 50.0 * lane, speed * frame + 40, 50.0 * lane + 40]


def seen_in(frame, objects):
    """Each object is a lane, a speed and a score."""
    boxes = torch.tensor([box(lane, frame, speed) for lane, speed, _ in objects]).reshape(-1, 4)
    return Sightings(boxes, torch.tensor([seen[2] for seen in objects]), *torch.ones(2, len(objects), 2))


def search(frame, *objects, patch=14):
    return SearchedFrame(frame, frame, frame / 25, patch, seen_in(frame, objects), torch.ones(0, 2))


def combined(seen, moving_lanes, looked_at=range(0, 21, 4), **options):
    """By lane, the score and length of each track that has boxes."""
    rows, columns = torch.cartesian_prod(torch.arange(len(moving_lanes)), FRAMES).T
    boxes = torch.tensor([box(lane, frame) for lane in moving_lanes for frame in FRAMES.tolist()])
    scores = torch.full((len(moving_lanes),), 0.7)
    moving = Tracks(SparseBoxes(rows, columns, boxes, scores[rows]), scores, torch.ones(len(scores), 2))
    tracks = combine([[search(frame, *seen, **options) for frame in looked_at]], moving, FRAMES)
    lanes = {row: int(top // 50) for row, top in zip(tracks.boxes.rows.tolist(), tracks.boxes.boxes[:, 1], strict=True)}
    assert len(set(lanes.values())) == len(lanes)
    return {lane: (float(tracks.scores[row]), int(tracks.lengths[row])) for row, lane in lanes.items()}


def test_a_still_object_needs_a_higher_score_than_one_that_moves():
    tracks = combined([(0, 1, 0.3), (1, 0, 0.6), (2, 0, 0.47), (3, 2, 0.47)], moving_lanes=[0])
    assert [tracks[lane][0] > 0.5 for lane in range(4)] == [True, True, False, True]
    assert tracks[1][1] == len(FRAMES)


def test_a_speck_is_doubted_unless_it_moves():
    specks = combined([(0, 1, 0.5), (1, 0, 0.65)], moving_lanes=[0], patch=80)
    assert specks[1][0] < 0.5 < specks[0][0]
    assert combined([(0, 1, 0.5), (1, 0, 0.65)], moving_lanes=[0])[1][0] > 0.5


def test_with_no_word_from_motion_a_specks_own_travel_speaks_for_it():
    shot = [search(frame, (0, 2, 0.5), (1, 0, 0.55), patch=80) for frame in range(0, 21, 4)]
    assert (link_shot(shot, FRAMES).scores > 0.5).tolist() == [True, False]


def test_a_doubt_goes_whole_where_a_person_has_answered_it():
    def tracks(score, *boxes):
        rows, columns = torch.cartesian_prod(torch.arange(len(boxes)), FRAMES).T
        scores = torch.full((len(boxes),), score)
        return Tracks(SparseBoxes(rows, columns, torch.tensor(boxes)[rows], scores[rows]), scores, scores[:, None])

    found, rejected = tracks(DOUBTFUL_SCORE, box(0, 0), box(1, 0)), tracks(0.0, [5.0, 5, 20, 20])
    nothing = rejected.only(torch.tensor([False]))
    assert _allowed(found, rejected, nothing, FRAMES < 0).rows.tolist() == [1] * len(FRAMES)
    assert len(_allowed(found, nothing, nothing, FRAMES == 5)) == 0


def test_a_faint_track_is_painted_out_only_if_it_goes_somewhere():
    tracks = combined([(0, 1, 0.8), (1, 2, 0.21), (2, 0, 0.21)], moving_lanes=[0])
    assert tracks[2][0] < DOUBTFUL_SCORE == tracks[1][0]


def test_a_box_grows_halfway_to_what_motion_saw_and_never_shrinks():
    boxes = torch.tensor([box(0, frame) for frame in FRAMES.tolist()])
    seen = SparseBoxes(0 * FRAMES, FRAMES, boxes + torch.tensor([-8, 4, 0, 2]), torch.ones(len(FRAMES)))
    shot = [search(frame, (0, 1, 0.8)) for frame in range(0, 21, 4)]
    found = combine([shot], Tracks(seen, torch.tensor([0.9]), torch.ones(1, 2)), FRAMES).boxes
    torch.testing.assert_close(found.boxes[found.columns.argsort()], boxes + torch.tensor([-4, 0, 0, 1]))


def test_what_is_left_of_a_part_that_motion_followed_is_not_kept():
    parts = torch.tensor([box(0, frame) for frame in FRAMES.tolist()]) - torch.tensor([0, 0, 25, 25])
    parts[-3:] += 100
    moving = Tracks(SparseBoxes(0 * FRAMES, FRAMES, parts, torch.ones(len(FRAMES))), torch.ones(1), torch.ones(1, 2))
    tracks = combine([[search(frame, (0, 1, 0.8)) for frame in range(0, 21, 4)]], moving, FRAMES)
    assert tracks.lengths.tolist() == [len(FRAMES), 3, 0]
    assert tracks.scores[1] < DOUBTFUL_SCORE


@pytest.mark.parametrize(("width", "doubts"), [(200, 1), (100, 0)])
def test_motion_that_the_detectors_boxes_fill_little_of_stays_doubtful(width, doubts):
    wide = torch.tensor([[frame, 0.0, frame + width, 40] for frame in FRAMES.tolist()])
    moving = Tracks(SparseBoxes(0 * FRAMES, FRAMES, wide, torch.ones(len(FRAMES))), torch.ones(1), torch.ones(1, 2))
    tracks = combine([[search(frame, (0, 1, 0.8)) for frame in range(0, 21, 4)]], moving, FRAMES)
    own, *others = tracks.scores[tracks.lengths > 0].tolist()
    assert own > 0.5 and others == pytest.approx([DOUBTFUL_SCORE] * doubts)


def test_a_scrap_that_the_tracker_left_out_gives_way_to_motions_boxes(monkeypatch):
    boxes, ones = torch.tensor([box(0, frame) for frame in FRAMES.tolist()]), torch.ones(len(FRAMES))
    broken = Tracks(SparseBoxes((FRAMES > 2).long(), FRAMES, boxes, ones), torch.ones(2), torch.ones(2, 2))
    monkeypatch.setattr("torchtubes.learning.inference.combining.link_shot", lambda *_: broken)
    moving = Tracks(SparseBoxes(0 * FRAMES, FRAMES, boxes, ones), torch.ones(1), torch.ones(1, 2))
    assert combine([[search(0)]], moving, FRAMES).lengths.tolist() == [0, len(FRAMES), 0, 0]


def test_two_tracks_on_one_object_become_one_where_motion_bridges_them(monkeypatch):
    boxes, ones = torch.tensor([box(0, frame) for frame in FRAMES.tolist()]), torch.ones(len(FRAMES))
    pieces = SparseBoxes((FRAMES > 10).long(), FRAMES, boxes, ones)[(FRAMES < 7) | (FRAMES > 13)]
    broken = Tracks(pieces, torch.ones(2), torch.ones(2, 2))
    monkeypatch.setattr("torchtubes.learning.inference.combining.link_shot", lambda *_: broken)
    moving = Tracks(SparseBoxes(0 * FRAMES, FRAMES, boxes, ones), torch.ones(1), torch.ones(1, 2))
    assert combine([[search(0)]], moving, FRAMES).lengths.tolist() == [len(FRAMES), 0, 0, 0]


def test_motion_extends_a_track_beyond_the_searched_frames():
    assert combined([(0, 1, 0.8)], moving_lanes=[0], looked_at=[4, 8, 12])[0][1] == len(FRAMES)


def test_motion_that_the_detector_passes_over_is_doubted_only_if_it_knows_the_videos_objects():
    familiar = combined([(0, 1, 0.8), (1, 1, 0.8)], moving_lanes=[0, 1, 2])
    unfamiliar = combined([(3, 0, 0.1)], moving_lanes=[0, 1, 2])
    assert familiar[2][0] < 0.5 < unfamiliar[2][0]


def test_a_long_shot_is_linked_in_pieces_as_it_is_whole(monkeypatch):
    spans = {0: range(60), 1: range(18), 8: range(21, 60), 3: [*range(17), *range(23, 60)], 4: range(40, 60)}
    shot = [search(frame, *((lane, 1, 0.8) for lane in spans if frame in spans[lane])) for frame in range(60)]
    whole = link_shot(shot, torch.arange(60))
    monkeypatch.setattr("torchtubes.learning.inference.linking._PIECE", 20)
    pieces = link_shot(shot, torch.arange(60))
    assert sorted(pieces.lengths.tolist()) == [18, 20, 39, 60, 60]
    torch.testing.assert_close(vars(pieces.boxes), vars(whole.boxes))
