import json
import shutil

import pytest
from made_edits import keys_of, save
from made_results import HEIGHT, WIDTH, frame_shown, tube, walker, write_result
from PIL import Image
from playwright.sync_api import expect

from torchtubes.annotations.edits import Name
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.review import report
from torchtubes.review.report import write_report

MARKUP = "<img src=x onerror=window.ran=1><!--{{7}} \"'&amp;#?%41"


def test_it_shows_whole_frames_as_corrected_with_names_as_text(page, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "VIDEOS_ON_A_PAGE", 1)
    results = write_result(tmp_path, MARKUP, tube(), tube([3], lane=1, score=0.3))
    write_result(tmp_path, "empty", tint=90)
    video, first, _ = keys_of(results, MARKUP)
    save(results, Name(video=video, target=first, name=MARKUP))
    (results / "bad.failed.json").write_text(json.dumps({"video": "bad", "error": MARKUP}))
    shared = shutil.move(write_report(results).page.parent, tmp_path / "shared")
    page.goto((shared / "index.html").as_uri())
    expect(page.locator("h2")).to_have_text(MARKUP)
    expect(page.locator("#classes")).to_have_text(f"{MARKUP} 10 boxes")
    expect(page.locator("#failures li")).to_have_text(f"bad: {MARKUP}")
    expect(page.locator("figcaption").nth(1)).to_have_text("Frame 3: exported, with unsure boxes painted out")
    assert page.evaluate("window.ran") is None

    image, box = page.locator("img").first, page.locator("i.label").first.bounding_box()
    picture, area = Image.open(shared / image.get_attribute("src")), image.bounding_box()
    assert (picture.size, frame_shown(picture)) == ((WIDTH, HEIGHT), 1)
    left, top = box["x"] - area["x"], box["y"] - area["y"]
    corners = [value * WIDTH / area["width"] for value in (left, top, left + box["width"], top + box["height"])]
    assert corners == pytest.approx(walker(1), abs=0.5)
    page.click("nav >> text=2")
    expect(page.locator("h2")).to_have_text("empty")


def test_a_rerun_reuses_pictures_and_drops_old_ones(tmp_path):
    write_result(tmp_path, "a", tube())
    results = write_result(tmp_path, "b", tint=90)
    frames = write_report(results).page.with_name("frames")
    (frames / "mine.jpg").touch()
    write_result(tmp_path, "b", tint=120)
    shutil.rmtree(tmp_path / "videos")
    assert list(write_report(results).without_pictures) == ["b"]
    assert len(list(frames.iterdir())) == report.FRAMES_SHOWN + 1


def test_failures_and_unreadable_results_are_counted(tmp_path, capsys):
    (tmp_path / "a.failed.json").write_text('{"video": "a.mp4", "error": "truncated"}')
    assert write_report(tmp_path).failures == 1
    (tmp_path / "b.failed.json").write_text("{")
    (tmp_path / "c.tubes.json").write_text("{")
    with pytest.raises(SystemExit) as exit:
        main(["report", str(tmp_path)])
    assert exit.value.code == 0
    assert "Failures: 3" in capsys.readouterr().out


def test_another_page_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="not a report"):
        write_report(write_result(tmp_path, "a"), tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
