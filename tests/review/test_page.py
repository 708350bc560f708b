"""The review app's views of the whole collection, in a real browser, against the real server."""

import json
from urllib.parse import parse_qs, urlsplit

from browsing import Line, open_grid, press, wait_for_save
from made_edits import keys_of, save, spans
from made_results import FRAMES, WIDTH, tube, walker, write_grouped, write_result
from playwright.sync_api import expect
from red_segmenter import LENGTH, use_red_segmenter, write_rings

from torchtubes.annotations.edits import JudgeGroup, Name
from torchtubes.annotations.journal import FILE_NAME

MARKUP = "<img src=x onerror=window.ran=1> \"'&amp;#?%41"
ALL = list(range(FRAMES))


def test_judging_and_naming_across_videos_with_names_as_text(page, serve, tmp_path):
    write_result(tmp_path, MARKUP, tube(), tube([4, 5], lane=1, score=0.3, note=MARKUP))
    results = write_result(tmp_path, "__proto__", tube(), tube(lane=1), tint=60)
    (results / "bad.failed.json").write_text(json.dumps({"video": "bad", "error": MARKUP}))
    line = Line(page, "tubes")
    open_grid(page, serve(results), 4)
    press(page, "k", "x", saves="Reject tube 2")  # each moves on to the next
    page.locator(".card").nth(0).click()
    page.locator(".card").nth(2).click(modifiers=["Control"])
    press(page, "c")
    page.keyboard.type(MARKUP)
    press(page, "Enter", saves=f"Name 2 tubes {MARKUP}")
    expect(page.locator(".class")).to_have_text([MARKUP, "object", MARKUP, "object"])
    named = {(MARKUP, 1): (MARKUP, ALL), ("__proto__", 1): (MARKUP, ALL), ("__proto__", 2): ("object", ALL)}
    assert spans(results) == named

    line.hold()  # a bulk action leaves the hidden tubes alone, however late the new list comes
    page.click("[type=search]")
    press(page, *"PROTO", "Enter", "a", "x")
    line.release()
    wait_for_save(page, "Reject 2 tubes")
    assert list(spans(results)) == [(MARKUP, 1)]
    page.reload()
    expect(page.locator("#undo")).to_be_enabled()
    press(page, "z", "z", "Shift+Z", saves=f"Redo: Name 2 tubes {MARKUP}")
    assert spans(results) == named

    page.click("nav >> text=Gallery")
    expect(page.locator(".tile").first).to_contain_text(MARKUP)
    expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", WIDTH)
    (tmp_path / "videos" / "__proto__.mp4").unlink()
    page.click("nav >> text=Overview")
    expect(page.locator(".video b")).to_have_text([MARKUP, "__proto__", "bad"])
    expect(page.locator(".video .badge")).to_have_text(["Video missing", "Failed"])
    page.locator("button", has_text="Failed").click()
    expect(page.locator(".video b")).to_have_text(["bad"])
    assert page.evaluate("window.ran") is None


def test_groups_come_first_and_are_named_or_rejected_whole(page, serve, tmp_path):
    for name, tint in ("a", 0), ("b", 90):
        members = tube(group=0), tube(lane=1, group=1), tube([0], box=[80, 0, 90, 10], group=2, score=0.3)
        results = write_grouped(tmp_path, name, *members, tint=tint, names=[None, None, name])
    page.goto(address := serve(results))
    expect(page.locator(".counts")).to_have_text(
        ["2 tubes · 20 boxes to export · 2 videos"] * 2 + ["2 tubes, 2 of them doubtful · 0 boxes to export · 2 videos"]
    )
    expect(page.locator(".crops [data-verdict=doubtful]")).to_have_count(2)
    expect(page.locator(".crop img").nth(1)).to_have_js_property("naturalWidth", 48)
    expect(page.locator(".group input").nth(2)).to_have_attribute("placeholder", "Now a or b")
    press(page, "c")
    page.keyboard.type(MARKUP)
    save(results, JudgeGroup(detector="d1", group=2, rejected=True))  # another tab's edit leaves the typing alone
    expect(page.locator(".tally")).to_have_text("1 of 3 groups decided")
    press(page, "Enter", "x", saves="Reject group 1")
    assert spans(results) == {("a", 1): (MARKUP, ALL), ("b", 1): (MARKUP, ALL)}
    press(page, "Enter")
    expect(page.locator(".card.cursor")).to_have_count(1)
    press(page, "u")
    expect(page.locator("#saved")).to_contain_text("Nothing changed · Its group is rejected")
    page.go_back()
    expect(page.locator(".group.cursor")).to_have_count(1)
    press(page, "z", "ArrowUp", "3", saves=f"Name group 1 {MARKUP}")
    press(page, "ArrowUp", "c", *"no", "Escape")
    expect(page.locator(".group input").nth(1)).to_have_value(MARKUP)

    press(page, "Enter")
    expect(page.locator(".class")).to_have_text([MARKUP] * 2)
    expect(page.locator(".card.cursor")).to_have_count(1)
    press(page, "c", *"fox", "Enter", saves="Name tube 2 fox")
    page.go_back()
    expect(page.locator(".group.cursor .counts")).to_contain_text("1 named or rejected singly")
    assert [name for name, _ in spans(results).values()] == [MARKUP, "fox", MARKUP, MARKUP]

    (results / "b.tubes.json").unlink()
    write_grouped(tmp_path, "a", tube(group=0), tube(lane=1, group=2), detector="d2")
    page.goto(address)
    expect(page.locator(".earlier")).to_contain_text(f"Group 0 of detector d1 was named {MARKUP}.")
    expect(page.locator(".tally")).to_have_text("0 of 2 groups decided")
    assert spans(results) == {("a", 1): ("object", ALL), ("a", 2): ("fox", ALL)}
    assert page.evaluate("window.ran") is None


def test_no_key_or_click_makes_an_edit_that_was_not_meant(page, serve, tmp_path):
    write_result(tmp_path, "a", tube(), tube(lane=1))
    results = write_result(tmp_path, "fox-den", tube(), tube(lane=1), tint=60)
    for name, given in ("fox-den", "hen"), ("a", "fox"):  # not in the order in which a new server reads them
        video, key, _ = keys_of(results, name)
        save(results, Name(video=video, target=key, name=given))
    page.set_viewport_size({"width": 400, "height": 700})
    open_grid(page, serve(results), 4)
    expect(page.locator(".loupe .picture")).to_be_in_viewport(ratio=1)

    page.click("[type=search]")
    press(page, "Tab", "ArrowDown", "k", "k")
    expect(page.get_by_label("Show")).to_be_focused()
    press(page, "Home", "Enter", "ArrowRight", "1", saves="Name tube 2 hen")
    press(page, "c", "2", "Enter", saves="Name tube 1 fox")
    press(page, "c", *"2cv", "Enter", saves="Name tube 2 2cv")
    page.locator(".card").first.click()
    page.get_by_role("button", name="Reject").dblclick()
    wait_for_save(page, "Reject tube 1")
    page.locator(".card").nth(3).click(modifiers=["Control"])
    expect(page.locator(".tally")).to_have_text("4 tubes · 1 selected")
    assert len((results / FILE_NAME).read_text().splitlines()) == 2 + 4

    page.click("nav >> text=Overview")
    page.click(".bar:has-text('fox')")
    expect(page.locator(".class")).to_have_text(["fox"])


def test_two_tabs_add_up_and_an_edit_that_is_not_saved_says_so(page, serve, tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1), tube(box=[80, 0, 90, 10]))
    address, other, line = serve(results), page.context.new_page(), Line(page, "actions|status")
    open_grid(page, address, 3)
    open_grid(other, address, 3)
    line.cut = True
    press(page, "x")
    press(other, "ArrowRight", "x", saves="Reject tube 2")
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator(".card").first).to_have_attribute("data-verdict", "keep")
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    line.cut = False
    page.click("text=Try again")
    expect(page.locator(".alert")).to_have_count(0)
    for tab in page, other:
        expect(tab.locator(".card[data-verdict=reject]")).to_have_count(2)
    assert list(spans(results)) == [("a", 3)]

    save(results, undoes=json.loads((results / FILE_NAME).read_text().splitlines()[-1])["id"])  # as a third tab may
    press(page, "z", "Shift+Z")
    expect(page.locator("#saved")).to_have_text("Nothing changed · Another window has undone it")
    expect(page.locator("#redo")).to_be_disabled()


def test_the_gallery_outlines_only_what_is_in_view_and_only_once(page, serve, tmp_path, monkeypatch):
    segmenter, asked = use_red_segmenter(monkeypatch), []
    page.on("request", lambda sent: "/masks?" in sent.url and asked.extend(parse_qs(urlsplit(sent.url).query)["frame"]))
    page.set_viewport_size({"width": 600, "height": 400})  # room for one tile
    results = write_rings(tmp_path)
    page.goto(f"{serve(results)}#gallery?each=0")
    tiles = page.locator(".tile")
    expect(tiles.first.locator("img")).to_have_js_property("naturalWidth", WIDTH)
    assert not asked
    press(page, "m")
    expect(masks := tiles.first.locator("path")).to_have_count(2)
    left, top, right, bottom = walker(0)
    points = [[left + 2, (top + bottom) / 2], [(left + right) / 2, (top + bottom) / 2], [left + 1, top + 1]]
    covers = "(path, points) => points.map(([x, y]) => path.isPointInFill(new DOMPoint(x, y)))"
    assert masks.first.evaluate(covers, points) == [True, False, False]  # the ring, its hole, its box's corner

    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    assert asked == ["0"]
    tiles.last.scroll_into_view_if_needed()
    expect(tiles.last.locator("path")).to_have_count(2)
    assert asked.count("0") == asked.count(str(LENGTH - 1)) == 1
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    press(page, "m")
    expect(masks.first).to_be_hidden()
    press(page, "m")
    seen = segmenter.images
    page.reload()
    expect(masks).to_have_count(2)
    assert segmenter.images == seen
