import json
import re
import shutil

import numpy as np
import pytest
from made_results import FRAMES, frame_shown, tube, write_result, write_review
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from torchtubes import TubeDataset
from torchtubes.cli import main
from torchtubes.errors import InputError
from torchtubes.viz.report import write_report
from torchtubes.viz.report_strips import GAP, SIDE

HOSTILE = "<img src=x onerror=window.hacked=1><!--<script>$data \"'&amp;#?%41"


@pytest.fixture
def results(tmp_path):
    write_result(tmp_path, "__proto__", tube(), tube([4, 5], lane=1, score=0.3))
    write_result(tmp_path, f"{HOSTILE}</script>", tube(score=0.7), tube(lane=1, score=0.6, note="<b>left"), tint=60)
    results = write_result(tmp_path, "empty", tint=120)
    (results / "bad.failed.json").write_text(json.dumps({"video": HOSTILE, "error": "</script><i>truncated"}))
    return results


def embedded(summary):
    return json.loads(re.search(r'application/json">(.*?)</script>', summary.page.read_text(encoding="utf-8"))[1])


def test_a_strip_spans_its_tube_and_is_centred_on_the_object(tmp_path):
    summary = write_report(write_result(tmp_path, "a", tube(range(2, 5))))
    (path,) = summary.page.parent.glob("strips/*.jpg")
    thumbnails = [np.asarray(Image.open(path))[:, place * (SIDE + GAP) :][:, :SIDE] for place in range(3)]
    assert [frame_shown(thumbnail[30:60, 40:56]) for thumbnail in thumbnails] == [2, 3, 4]
    assert all(thumbnail[30:60, 40:56, 0].min() > 200 > thumbnail[:, :20, 0].max() for thumbnail in thumbnails)


def test_a_rerun_reuses_thumbnails_and_drops_old_ones(results, tmp_path):
    strips = write_report(results).page.with_name("strips")
    (strips / "mine.jpg").touch()
    write_result(tmp_path, "__proto__", tube([1]))
    shutil.rmtree(tmp_path / "videos")
    assert list(write_report(results).without_thumbnails) == ["__proto__"]
    assert len(list(strips.iterdir())) == 2 + 1


def test_failures_and_unreadable_results_are_listed(tmp_path, capsys):
    (tmp_path / "a.failed.json").write_text('{"video": "a.mp4", "error": "truncated"}')
    assert embedded(write_report(tmp_path))["failures"] == [{"video": "a.mp4", "error": "truncated"}]
    (tmp_path / "b.failed.json").write_text("{")
    (tmp_path / "c.tubes.json").write_text("{")
    with pytest.raises(SystemExit) as exit:
        main(["report", str(tmp_path)])
    assert exit.value.code == 0
    assert "Failures: 3" in capsys.readouterr().out


def test_another_page_is_not_overwritten(results, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="not a report"):
        write_report(results, tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not errors


def save_review(page, results):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(results / download.value.suggested_filename)


def test_names_stay_text_and_tubes_sort_and_filter(page, results):
    page.goto(write_report(results).page.as_uri())
    expect(page.locator("h2")).to_have_text([f"{HOSTILE}</script>", "__proto__", "empty"])
    expect(page.locator("#failures li")).to_have_text([f"{HOSTILE}: </script><i>truncated"])
    expect(page.locator(".note").nth(1)).to_have_text("<b>left")
    expect(page.locator(".span").last).to_have_text("frames 4–5")
    page.wait_for_function("document.images.length == 4 && [...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("window.hacked") is None

    scores = page.locator(".score")
    page.select_option("#sort", "worst")
    expect(scores).to_have_text(["0.30", "0.60", "0.70", "0.90"])
    page.fill("#low", "0.6")
    page.fill("#high", "0.8")
    page.select_option("#sort", "best")
    expect(scores).to_have_text(["0.70", "0.60"])
    page.fill("#search", "PROTO")
    expect(page.locator("#rows")).to_have_text("Nothing matches.")


def test_pages_reach_every_tube(page, tmp_path):
    page.goto(write_report(write_result(tmp_path, "a", *[tube([0])] * 101)).page.as_uri())
    expect(page.locator(".tube")).to_have_count(100)
    page.click("#next")
    expect(page.locator(".id")).to_have_text(["tube 101"])


def test_a_review_made_in_the_page_reaches_the_dataset(page, results):
    page.goto(write_report(results).page.as_uri())
    tubes = page.locator(".tube")
    tubes.nth(1).get_by_text("Reject").click()
    tubes.nth(3).get_by_text("Reject").click()
    page.reload()  # loses nothing
    expect(tubes.nth(3)).to_have_attribute("data-verdict", "reject")
    tubes.nth(2).locator(".class").fill("<cat>")
    save_review(page, results)
    data = TubeDataset(results)
    assert data.classes == ["<cat>", "object"]
    assert [target["labels"].tolist() for _, target in data] == [[2]] * FRAMES + [[1]] * FRAMES

    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator(".reviewed")).to_have_count(0)
    page.set_input_files("#file", results / "review.json")
    expect(page.locator(".reviewed")).to_have_count(2)


def test_saving_again_mends_an_outdated_review_and_keeps_the_rest(page, results):
    kept = {"__proto__": [{"id": 2, "verdict": "keep"}], "absent": [{"id": 1, "digest": "a", "verdict": "reject"}]}
    write_review(results, kept | {"empty": [{"id": 1, "digest": "b", "verdict": "reject"}]})
    with pytest.raises(InputError, match="extracted again"):
        TubeDataset(results)
    page.goto(write_report(results).page.as_uri())
    expect(page.locator("#changed")).to_contain_text("1 video changed")
    page.select_option("#show", "changed")
    expect(page.locator("h2")).to_have_text(["empty"])
    save_review(page, results)
    saved = json.loads((results / "review.json").read_text())["videos"]
    assert (saved["absent"], saved["__proto__"][0]["verdict"], saved["empty"]) == (kept["absent"], "keep", [])
    assert len(TubeDataset(results)) == 2 * FRAMES
