import json
from dataclasses import replace

import pytest
import torch
from device_check import strict_devices
from hypothesis import given
from hypothesis import strategies as st

from torchtubes import Tubes
from torchtubes.errors import InputError
from torchtubes.tubes import VideoInfo

FORMAT_1 = {
    "format": 1,
    "video": {"path": "clip.mp4", "frames": 3, "width": 854, "height": 480, "fps": 24.0},
    "settings": {},
    "tubes": [
        {"id": 1, "score": 0.75, "keep": True, "frames": [2], "boxes": [[10, 20, 110, 220]], "box_scores": [0.5]}
    ],
}


@pytest.fixture
def tubes():
    visible = torch.tensor([[True, True, False], [False, True, True]])
    return Tubes(
        boxes=torch.arange(24.0).view(2, 3, 4) * visible[..., None],
        visible=visible,
        box_scores=0.5 * visible,
        scores=torch.tensor([0.75, 0.25]),
        keep=torch.tensor([True, False]),
        ids=torch.tensor([1, 2]),
        frames=torch.tensor([4, 6, 8]),
        timestamps=torch.tensor([0.16, 0.24, 0.32], dtype=torch.float64),
        notes={2: "pruned"},
        video=VideoInfo(path="/vidéo\udcff.mp4", frames=9, width=64, height=48, fps=25.0, damaged=((1, 4), (7, 8))),
        settings={"preset": "offline", "stride": 2, "method": {"sizes": [1, 2.5]}},
    )


@pytest.mark.parametrize("rows", [slice(None), slice(0)])
def test_saving_and_loading_loses_nothing(tubes, rows, tmp_path, device):
    tubes[rows].to(device).save(tmp_path / "a.tubes.json")
    loaded = Tubes.load(tmp_path / "a.tubes.json")
    for name in ("boxes", "visible", "box_scores", "scores", "keep", "ids", "frames", "timestamps"):
        assert torch.equal(getattr(loaded, name), getattr(tubes[rows], name)), name
    assert (loaded.video, loaded.settings) == (tubes.video, tubes.settings)
    assert loaded.notes == ({2: "pruned"} if len(loaded) else {})
    assert [path.name for path in tmp_path.iterdir()] == ["a.tubes.json"]


def test_indexing_selects_tubes_and_keeps_their_ids(tubes):
    assert tubes[1].ids.tolist() == tubes[~tubes.keep].ids.tolist() == tubes[-1].ids.tolist() == [2]
    assert tubes[[1, 0]].scores.tolist() == [0.25, 0.75]
    assert [tube.boxes.shape for tube in tubes] == [(1, 3, 4)] * 2


def test_a_file_with_only_the_required_fields_opens(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(FORMAT_1), encoding="utf-8-sig")
    loaded = Tubes.load(tmp_path / "a.json")
    assert loaded.visible.tolist() == [[False, False, True]]
    assert loaded.boxes[0, 2].tolist() == [10, 20, 110, 220]
    loaded.save(tmp_path / "a.json")
    assert "damaged" not in (tmp_path / "a.json").read_text()


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=3, max_size=3), st.lists(st.integers(-3, 2)))
def test_boxes_in_any_order_give_the_dense_table_back(seen, chosen):
    visible, boxes, scores = torch.tensor(seen), torch.rand(3, 4, 4), torch.rand(3, 4)
    boxes, scores = boxes * visible[..., None], scores * visible
    rows, columns = visible.nonzero()[torch.randperm(int(visible.sum()))].T
    fields = {"scores": torch.ones(3), "keep": torch.ones(3).bool(), "ids": torch.arange(3), "frames": torch.arange(4)}
    index = torch.tensor(chosen, dtype=torch.int64)
    with strict_devices():
        tubes = Tubes.from_boxes(rows, columns, boxes[rows, columns], scores[rows, columns], **fields)[index]
        dense, frames = (tubes.boxes, tubes.visible, tubes.box_scores), [tubes.in_frame(column) for column in range(4)]
    boxes, visible, scores = boxes[index], visible[index], scores[index]
    torch.testing.assert_close(dense, (boxes, visible, scores), rtol=0, atol=0)
    for column, here in enumerate(frames):
        assert here.rows.tolist() == visible[:, column].nonzero()[:, 0].tolist()
        assert torch.equal(here.boxes, boxes[here.rows, column])
    for row in range(len(tubes)):
        assert torch.equal(tubes.of_tube(row).boxes, boxes[row, visible[row]])


def test_replace_takes_any_of_the_dense_tensors(tubes):
    assert torch.equal(replace(tubes, boxes=2 * tubes.boxes).boxes, 2 * tubes.boxes)
    shorter = replace(tubes, visible=tubes.visible & (tubes.frames == 6))
    assert torch.equal(shorter.boxes, tubes.boxes * torch.tensor([0, 1, 0])[:, None])


def test_the_summary_names_damaged_frames(tubes):
    assert tubes.summary() == "1 kept of 2 tubes in 3 frames; damaged frames left out: 4 (1-3, 7)"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (json.dumps(FORMAT_1), "", "Expecting value: line 1"),
        (json.dumps(FORMAT_1), "[]", "should be an object"),
        ('"format": 1', '"format": 2', "format is 2"),
        ('"video": {', '"film": {', "lacks video"),
        ('"video": {', '"video": null, "film": {', "video is None"),
        ('"width": 854', '"width": "854"', "video.width is '854'"),
        ('"frames": 3', '"frames": 1000000000', "video.frames is 1000000000"),
        ('"fps": 24.0', '"damaged": [[5, 2]]', "video.damaged[0]"),
        ("clip.mp4", r"clip\u0000", "video.path"),
        ("[10, 20", "[NaN, 20", "tubes[0].boxes[0][0] is nan"),
        ("[10, 20", "[1e39, 20", "tubes[0].boxes[0][0] is 1e+39"),
        ("[10, 20", "[300, 20", "ends before it starts"),
        ("[10, 20", "[20", "tubes[0].boxes[0]"),
        ('"score": 0.75', '"score": 75', "tubes[0].score is 75"),
        ('"score": 0.75', '"score": 0.75, "score": 0.1', "'score' is given twice"),
        ('"keep": true', '"keep": "false"', "tubes[0].keep"),
        ("[0.5]", "[Infinity]", "tubes[0].box_scores[0] is inf"),
        ("[0.5]", "[]", "1 boxes and 0 box_scores"),
        ('"frames": [2]', '"frames": [3]', "a box in frame 3"),
        ('"tubes": [', f'"tubes": [{json.dumps(FORMAT_1["tubes"][0])}, ', "two tubes have the id 1"),
        ('"settings": {}', '"frames": [2, 1]', "frames must ascend"),
        ('"settings": {}', '"timestamps": [0]', "1 timestamps for 3 frames"),
        ("{}", '{"stride": 0}', "settings.stride is 0"),
        ("{}", '{"spring": NaN}', "settings: Out of range"),
        pytest.param("{}", '{"a": ' + "[" * 20 + "]" * 20 + "}", "nested more than 16", id="deep"),
        pytest.param("{}", "[" * 100_000 + "]" * 100_000, "nested too deeply", id="very deep"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_and_field(old, new, cause, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(FORMAT_1).replace(old, new))
    with pytest.raises(InputError, match=r"a\.json is not a usable result file") as error:
        Tubes.load(tmp_path / "a.json")
    assert cause in str(error.value) and "\n" not in str(error.value)


def test_a_failed_save_leaves_the_old_file(tubes, tmp_path):
    tubes.save(tmp_path / "a.json")
    tubes.scores[0] = torch.nan
    with pytest.raises(InputError, match=r"tubes\[0\]\.score is nan"):
        tubes.save(tmp_path / "a.json")
    assert Tubes.load(tmp_path / "a.json").scores[0] == 0.75


def test_mismatched_parts_are_refused(tubes):
    with pytest.raises(InputError, match=r"keep of shape \[2\], got \[3\]"):
        replace(tubes, keep=torch.ones(3, dtype=torch.bool))
    fields = {name: getattr(tubes, name) for name in ("scores", "keep", "ids", "frames")}
    for rows, columns, cause in ([0, 0], [1, 1], "two boxes"), ([0, 2], [1, 1], "rows under 2"), ([0], [1], "shapes"):
        with pytest.raises(InputError, match=cause):
            Tubes.from_boxes(torch.tensor(rows), torch.tensor(columns), torch.ones(2, 4), torch.ones(2), **fields)
