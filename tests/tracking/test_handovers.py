import pytest
import torch

from torchtubes.sparse import SparseBoxes
from torchtubes.tracking.handovers import join_handovers
from torchtubes.tracking.tracks import Tracks


def joined(*pieces, shot_starts=(0,)):
    """Each piece is its frames, the left edge of its box of 40 pixels, and its score."""
    rows = torch.tensor([row for row, (frames, _, _) in enumerate(pieces) for _ in frames], dtype=torch.long)
    columns = torch.tensor([frame for frames, _, _ in pieces for frame in frames], dtype=torch.long)
    boxes = torch.tensor([[left, 0.0, left + 40, 40] for _, left, _ in pieces]).reshape(-1, 4)
    scores = torch.tensor([score for _, _, score in pieces])
    tracks = Tracks(SparseBoxes(rows, columns, boxes[rows], scores[rows]), scores, torch.eye(len(pieces)))
    return join_handovers(tracks, 0.5, torch.tensor(shot_starts))


def test_a_chain_becomes_one_track_with_the_surer_box_in_a_shared_frame():
    tracks = joined((range(20, 30), 20, 0.6), (range(10), 0, 0.6), (range(9, 21), 10, 0.9))
    assert tracks.lengths.tolist() == [0, 30, 0]
    assert tracks.boxes.boxes[tracks.boxes.columns.argsort(), 0].tolist() == [0] * 9 + [10] * 12 + [20] * 9
    assert tracks.scores[1] == pytest.approx((20 * 0.6 + 12 * 0.9) / 32)
    torch.testing.assert_close(tracks.embeddings[1], torch.tensor([10, 10, 12]) / 32)


@pytest.mark.parametrize(
    ("later", "shot_starts"),
    [
        pytest.param((range(10, 20), 30, 0.9), [0], id="beside it"),
        pytest.param((range(12, 20), 0, 0.9), [0], id="after a pause"),
        pytest.param((range(6, 20), 0, 0.9), [0], id="seen together"),
        pytest.param((range(8, 10), 0, 0.9), [0], id="ends no later"),
        pytest.param((range(10, 20), 0, 0.4), [0], id="doubtful"),
        pytest.param((range(10, 20), 0, 0.9), [0, 10], id="after a cut"),
    ],
)
def test_other_tracks_stay_apart(later, shot_starts):
    assert joined((range(10), 0, 0.9), later, shot_starts=shot_starts).lengths.tolist() == [10, len(later[0])]


def test_of_two_successors_the_better_fit_is_joined():
    assert joined((range(10), 0, 0.9), (range(10, 15), 15, 0.9), (range(10, 20), 5, 0.9)).lengths.tolist() == [20, 5, 0]


def test_no_tracks():
    assert len(joined().boxes) == 0
