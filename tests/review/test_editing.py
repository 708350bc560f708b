"""What the server makes of an action, whichever window it comes from."""

import uuid

import pytest
import torch
from made_edits import keys_of, save, spans
from made_results import FRAMES, make_tubes, tube, walker, write_result

from torchtubes.annotations.edits import Draw, Erase, Ignore, Join, Judge, Name, Place, Split
from torchtubes.annotations.ignoring import Region
from torchtubes.annotations.selection import Selection
from torchtubes.errors import InputError
from torchtubes.review import listing
from torchtubes.review.collection import Collection
from torchtubes.review.editing import act
from torchtubes.review.following import Follower, sure_length
from torchtubes.review.identities import likely_faults
from torchtubes.review.pictures import Pictures
from torchtubes.sparse import SparseBoxes

ALL = list(range(FRAMES))


def opened(tmp_path, *tubes):
    results = write_result(tmp_path, "a", *tubes)
    collection = Collection(results, Selection())
    collection.read_all()
    return collection, *keys_of(results)


def do(collection, *edits, undoes=None, title=""):
    """The action's id, if it was saved."""
    action = uuid.uuid4().hex
    return action if act(collection, action, title, list(edits), undoes)["saved"] else None


def test_a_tube_keeps_its_number_and_older_edits_give_the_numbers_that_they_did(tmp_path):
    collection, video, key = opened(tmp_path, tube())

    def draw(name, frame):
        return Draw(video=video, target=name, frames=[frame], boxes=[walker(frame, 1)])

    save(collection.results, undoes=save(collection.results, draw("undone", 0)))
    old = save(collection.results, draw("old", 1))
    first, _ = do(collection, draw("first", 2)), do(collection, Split(video=video, target=key, frame=8, new="later"))
    assert [tube_id for _, tube_id in sorted(spans(collection.results))] == [1, 2, 3, 4]
    do(collection, undoes=old)
    do(collection, undoes=first)
    do(collection, undoes=do(collection, draw("second", 3)))
    do(collection, draw("third", 4))
    assert {tube_id: own[1] for (_, tube_id), own in spans(collection.results).items()} == {
        1: ALL[:8],
        4: [8, 9],
        6: [4],
    }

    write_result(tmp_path, "a", tube(), *[tube([0], box=[80, y, 90, y + 9]) for y in (0, 10, 20)])
    assert spans(collection.results)["a", 5][1] == [8, 9]  # as the new extraction has a tube 4


def test_no_undo_or_redo_leaves_an_edit_without_its_tube(tmp_path):
    collection, video, first, second = opened(tmp_path, tube(), tube([0], lane=1))
    split = do(collection, Split(video=video, target=first, frame=5, new="later"))
    naming = do(collection, Name(video=video, target="later", name="fox"), title="Name")
    with pytest.raises(InputError, match="later edit “Name”"):
        do(collection, undoes=split)
    unnaming = do(collection, undoes=naming)
    do(collection, undoes=split)
    with pytest.raises(InputError, match="tube is gone"):
        do(collection, undoes=unnaming)
    parting = do(collection, undoes=do(collection, Join(video=video, target=first, other=second)))
    do(collection, Judge(video=video, target=second, verdict="reject"), title="Reject")
    with pytest.raises(InputError, match="later edit “Reject”"):
        do(collection, undoes=parting)
    assert spans(collection.results) == {("a", 1): ("object", ALL)}


def test_what_changes_nothing_is_not_saved(tmp_path):
    collection, video, key = opened(tmp_path, tube())
    own = {"video": video, "target": key}
    for edit in (
        Judge(**own, verdict="keep"),
        Name(**own, name="fox"),
        Erase(**own, first=0, last=1),
        Place(**own, frames=[4], boxes=[[1.5, 2, 3, 4]]),
        Ignore(video=video, target="tree", box=[1, 2, 3, 4]),
    ):
        saved = do(collection, edit)
        assert saved and not do(collection, edit)
    undo = do(collection, undoes=saved)
    save(collection.results, undoes=saved)
    assert not do(collection, undoes=undo)
    with pytest.raises(InputError, match="have changed"):
        do(collection, Split(**own, frame=2, new="all-of-it"))


def test_windows_that_change_one_region_add_up(tmp_path):
    collection, video = opened(tmp_path)

    def change(**fields):
        return do(collection, Ignore(video=video, target="tree", **fields), title="Limit")

    _, start, _, _ = change(box=[1, 2, 3, 4]), change(first=2), change(last=7), change(box=[5, 6, 7, 8])
    assert collection.video(video).table.regions == {"tree": Region([5, 6, 7, 8], 2, 7)}
    with pytest.raises(InputError, match="later edit"):
        do(collection, undoes=start)
    change(first=8)
    assert collection.video(video).table.regions["tree"][1:] == (8, None)
    change(box=None)
    for stale in {"last": 9}, {"box": [1, 2, 3, 4]}:
        with pytest.raises(InputError, match="was removed"):
            change(**stale)


@pytest.mark.parametrize(
    ("lefts", "columns", "scores", "sure"),
    [
        ([0, 1, 2, 3], [0, 1, 2, 3], [1, 1, 1, 1], 4),
        ([0, 30, 60, 90], [0, 1, 2, 3], [1, 1, 1, 1], 4),  # fast, and steady
        ([0, 1, 2, 3], [0, 1, 2, 3], [1, 1, 0.5, 1], 2),
        ([0, 1, 2, 3], [0, 1, 2, 4], [1, 1, 1, 1], 3),  # lost for a frame
        ([0, 1, 12, 13], [0, 1, 2, 3], [1, 1, 1, 1], 2),  # onto a neighbour
        ([0, 12, 13, 14], [0, 1, 2, 3], [1, 1, 1, 1], 1),
        ([0], [0], [1], 1),
    ],
)
def test_following_is_sure_until_a_box_is_faint_missing_or_jumps(lefts, columns, scores, sure):
    boxes = torch.tensor([[left, 0.0, left + 16, 24] for left in lefts])
    assert sure_length(SparseBoxes(torch.zeros(len(lefts)), torch.tensor(columns), boxes, torch.tensor(scores))) == sure


def test_following_stops_at_doubt_at_another_tube_and_at_a_trim_from_before_a_join(tmp_path):
    collection, video, first, second, _ = opened(tmp_path, tube([0]), tube([1, 2, 3]), tube([8, 9]))
    faint = set()

    def discover(clip, box, **_):
        """A tracker that stays on the walker, and scores low in the ``faint`` frames."""
        frames = (clip[:, 1].flatten(1).median(1).values / 20).round().int().tolist()
        found = make_tubes(tube() | {"boxes": dict(enumerate(map(walker, frames)))}, frames=range(len(frames)))
        found.sparse.box_scores[[frame in faint for frame in frames]] = 0.2
        return found

    def follow(frame):
        return Follower(collection, Pictures(None), discover).follow(uuid.uuid4().hex, "", video, first, frame)["note"]

    assert "met tube 2 in frame 1" in follow(0)
    trim = do(collection, Erase(video=video, target=second, first=3, last=3))
    do(collection, Join(video=video, target=first, other=second))
    assert "does not enter frame 3" in follow(2)
    do(collection, undoes=trim)
    faint.add(6)
    assert "unsure of frame 6" in follow(3)
    assert spans(collection.results)["a", 1][1] == ALL[:6]


def test_a_clean_crossing_a_far_start_and_a_split_are_no_likely_faults(tmp_path):
    leftwards = tube() | {"boxes": {frame: walker(FRAMES - 1 - frame) for frame in ALL}}
    far = tube([0, 1], lane=1), tube([3, 4], box=[80, 36, 96, 60])
    collection, video, first, *_ = opened(tmp_path, tube(), leftwards, *far)
    assert likely_faults(collection.video(video)) == []
    do(collection, Split(video=video, target=first, frame=8, new="later"))
    assert likely_faults(collection.video(video)) == []


@pytest.mark.parametrize(
    ("later", "score", "shift", "is_listed"),
    [(ALL[5:], 0.9, 8, True), (ALL[5:], 0.3, 8, False), (ALL[5:7], 0.9, 8, False), (ALL[5:7], 0.3, 0, True)],
)
def test_a_scrap_or_a_doubtful_tube_must_fit_better_to_be_offered_for_joining(tmp_path, later, score, shift, is_listed):
    boxes = {frame: (torch.tensor(walker(frame)) + torch.tensor([0, shift] * 2)).tolist() for frame in later}
    collection, video, *_ = opened(tmp_path, tube(ALL[:5]), tube(score=score) | {"boxes": boxes})
    assert [fault["kind"] for fault in likely_faults(collection.video(video))] == ["join"] * is_listed


def test_tubes_are_offered_by_the_share_of_their_videos_labels_that_may_change(tmp_path):
    write_result(tmp_path, "b", tube(ALL[:3], score=0.45), tint=90)  # short, but all that its video has
    tubes = tube(score=0.99), tube(lane=1, score=0.6), tube(box=[80, 0, 90, 10], score=0.3)
    collection, video, _, second, _ = opened(tmp_path, *tubes)

    def offered():
        return [(collection.summary(each["video"]).name, each["id"]) for each in listing.tubes(collection)["tubes"]]

    assert offered() == [("a", 2), ("b", 1), ("a", 3), ("a", 1)]
    do(collection, Judge(video=video, target=second, verdict="keep"))
    assert offered() == [("b", 1), ("a", 3), ("a", 1), ("a", 2)]
