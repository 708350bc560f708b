import json

import pytest
import torch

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
        video=VideoInfo(path="/vidéo.mp4", frames=9, width=64, height=48, fps=25.0),
        settings={"preset": "offline"},
    )


@pytest.mark.parametrize("rows", [slice(None), slice(0)])
def test_saving_and_loading_loses_nothing(tubes, rows, tmp_path, device):
    tubes[rows].to(device).save(tmp_path / "a.tubes.json")
    loaded = Tubes.load(tmp_path / "a.tubes.json")
    for name, value in vars(tubes[rows]).items():
        if isinstance(value, torch.Tensor):
            assert torch.equal(getattr(loaded, name), value), name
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


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not a usable"), ("[]", "not a usable"), ('{"format": 2}', "format 2"), ('{"format": 1}', "lacks 'video'")],
)
def test_a_bad_file_is_named_with_its_cause(text, cause, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=rf"a\.json.*{cause}"):
        Tubes.load(tmp_path / "a.json")


def test_a_failed_save_leaves_the_old_file(tubes, tmp_path):
    tubes.save(tmp_path / "a.json")
    tubes.scores[0] = torch.nan
    with pytest.raises(ValueError, match="JSON"):
        tubes.save(tmp_path / "a.json")
    assert Tubes.load(tmp_path / "a.json").scores[0] == 0.75


def test_mismatched_shapes_are_refused(tubes):
    with pytest.raises(InputError, match=r"keep of shape \[2\], got \[3\]"):
        Tubes(**vars(tubes) | {"keep": torch.ones(3, dtype=torch.bool)})
