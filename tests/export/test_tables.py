import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from doc_examples import python_examples
from made_results import FRAMES, WHOLE, make_tubes, tube, walker, write_grouped, write_result, write_review

from torchtubes import Tubes
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.export import export_dataset

HEADER = "video,tube,class,frame,seconds,x1,y1,x2,y2,x,y,score,box_score"


@pytest.fixture
def results(tmp_path):
    """Frames 4 and 5 are too unsure for a dataset."""
    return write_result(tmp_path, "clip", tube(), tube([8, 9], lane=1, score=0.6), tube([4, 5], box=WHOLE, score=0.3))


def test_every_kept_box_has_a_row_and_no_video_is_needed(results, tmp_path, capsys):
    write_result(tmp_path, "day/empty", tint=60)
    shutil.rmtree(tmp_path / "videos")
    with pytest.raises(SystemExit, match="0"):
        main(["export", str(results), "--format", "csv", "--out", str(out := tmp_path / "out")])
    assert "12 boxes in 10 of 20 frames. Results: 2. Tables: 2." in capsys.readouterr().out
    lines = (out / "clip.csv").read_text().splitlines()
    assert lines[0] == HEADER and lines[-1] == "clip,2,object,9,0.36,58.0,36.0,74.0,60.0,66.0,48.0,0.6,0.75"
    table = pd.read_csv(out / "clip.csv")
    assert table[table.tube == 1][["x1", "y1", "x2", "y2"]].values.tolist() == list(map(walker, range(FRAMES)))
    assert table.frame.is_monotonic_increasing
    assert (out / "day/empty.csv").read_text().splitlines() == [HEADER] and not list(out.rglob("*.jpg"))


def test_it_obeys_the_review_and_a_name_is_no_formula(results, tmp_path):
    export_dataset(results, out := tmp_path / "out", "csv")
    write_review(results, {"clip": [{"id": 1, "verdict": "reject"}, {"id": 2, "class": '=SUM(1,"2")'}]})
    export_dataset(results, out, "csv")
    assert pd.read_csv(out / "clip.csv")[["tube", "class"]].values.tolist() == [[2, '\'=SUM(1,"2")']] * 2


def test_damaged_frames_have_no_row_and_times_are_the_frames_own(results, tmp_path):
    tubes = Tubes.load(path := results / "clip.tubes.json")
    times = torch.arange(FRAMES, dtype=torch.float64) ** 2
    replace(tubes[0], timestamps=times, video=replace(tubes.video, damaged=((2, 9),))).save(path)
    export_dataset(results, tmp_path / "out", "csv")
    assert pd.read_csv(tmp_path / "out/clip.csv").seconds.tolist() == [0, 1, 81]


def test_an_edited_table_and_options_that_drop_frames_are_refused(results, tmp_path):
    export_dataset(results, out := tmp_path / "out", "csv")
    (out / "clip.csv").write_text("mine")
    with pytest.raises(InputError, match="was edited"):
        export_dataset(results, out, "csv", class_name="fox")
    with pytest.raises(InputError, match="every kept box"):
        export_dataset(results, out, "csv", skip_duplicates=True)
    assert (out / "clip.csv").read_text() == "mine"


def test_to_pandas_gives_the_exported_table(tmp_path, device):
    tubes = tube(group=0), tube([8, 9], lane=1, group=1), tube([3], lane=1, score=0.1)
    results = write_grouped(tmp_path, "clip", *tubes, names=["fox", None])
    export_dataset(results, tmp_path / "out", "csv")
    table = Tubes.load(results / "clip.tubes.json").to(device).to_pandas()
    pd.testing.assert_frame_equal(table, pd.read_csv(tmp_path / "out/clip.csv"))
    assert set(table["class"]) == {"fox", "object"}


def test_to_pandas_with_no_clock_or_no_tube():
    tubes = make_tubes(tube())
    assert replace(tubes, video=replace(tubes.video, fps=None)).to_pandas().seconds.isna().all()
    assert make_tubes().to_pandas().to_csv(index=False).strip() == HEADER


def test_the_docs_load_a_table_into_movement(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))  # where importing movement starts a log
    pytest.importorskip("movement")
    export_dataset(results, "tables", "csv")
    names = {}
    for example in python_examples("trajectories.md"):
        exec(example, names)
    assert names["seconds_in_view"].tolist() == pytest.approx([0.36, 0.04])
    assert names["tracks"].position.values[-1].tolist() == [[66, 66], [16, 48]]
    assert names["tracks"]["shape"].values[-1].tolist() == [[16, 16], [24, 24]]
    assert names["speed"].values[:, 0] == pytest.approx(6 * 25)
