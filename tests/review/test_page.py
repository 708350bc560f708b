"""The review app in a real browser, against the real server."""

import json
import re

import pytest
from made_edits import exported, save, spans
from made_results import FRAMES, HEIGHT, WIDTH, tube, walker, write_grouped, write_result
from playwright.sync_api import expect

from torchtubes.annotations.edits import JudgeGroup

MARKUP = "<img src=x onerror=window.ran=1> \"'&amp;#?%41"
ALL = list(range(FRAMES))


def press(page, *keys, saves=None):
    for key in keys:
        page.keyboard.press(key)
    if saves:
        wait_for_save(page, saves)


def wait_for_save(page, title):
    expect(page.locator("#saved")).to_have_text(f"Saved · {title}")


def open_grid(page, address, count):
    page.goto(f"{address}#tubes?sort=video")
    expect(page.locator(".card")).to_have_count(count)
    expect(page.locator(".cursor")).to_have_count(1)


def open_player(page, address):
    page.goto(f"{address}#overview")
    page.click("a.video")
    expect(page.locator(".position")).to_have_text("Frame 0 0:00.00")


def drag(page, start, end):
    """Between two points, in the video's pixels."""
    area = page.locator(".stage canvas").bounding_box()
    scale = min(area["width"] / WIDTH, area["height"] / HEIGHT)
    centre = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    for (x, y), button in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(centre[0] + (x - WIDTH / 2) * scale, centre[1] + (y - HEIGHT / 2) * scale)
        button()


def test_judging_and_naming_across_videos_with_names_as_text(page, serve, tmp_path):
    write_result(tmp_path, MARKUP, tube(), tube([4, 5], lane=1, score=0.3, note=MARKUP))
    results = write_result(tmp_path, "__proto__", tube(), tube(lane=1), tint=60)
    (results / "bad.failed.json").write_text(json.dumps({"video": "bad", "error": MARKUP}))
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

    page.fill("[type=search]", "PROTO")  # a bulk action leaves the hidden tubes alone
    expect(page.locator(".tally")).to_have_text("2 tubes")
    press(page, "Enter", "a", "x", saves="Reject 2 tubes")
    assert list(spans(results)) == [(MARKUP, 1)]
    page.reload()
    expect(page.locator("#undo")).to_be_enabled()
    press(page, "z", "z", "Shift+Z", saves=f"Redo: Name 2 tubes {MARKUP}")
    assert spans(results) == named

    page.click("nav >> text=Gallery")
    expect(page.locator(".tile").first).to_contain_text(MARKUP)
    page.click("nav >> text=Overview")
    expect(page.locator(".video b")).to_have_text([MARKUP, "__proto__", "bad"])
    assert page.evaluate("window.ran") is None


def test_groups_come_first_and_are_named_or_rejected_whole(page, serve, tmp_path):
    for name, tint in ("a", 0), ("b", 90):
        members = tube(group=0), tube(lane=1, group=1), tube(box=[80, 0, 90, 10], group=2)
        results = write_grouped(tmp_path, name, *members, tint=tint, names=[None, None, name])
    page.goto(address := serve(results))
    expect(page.locator(".counts")).to_have_text(["2 tubes · 20 boxes · 2 videos"] * 3)
    expect(page.locator(".crop img").nth(1)).to_have_js_property("naturalWidth", 48)
    expect(page.locator(".group input").nth(2)).to_have_attribute("placeholder", "Now a or b")
    press(page, "c")
    page.keyboard.type(MARKUP)
    save(results, JudgeGroup(detector="d1", group=2, rejected=True))  # another tab's edit leaves the typing alone
    expect(page.locator(".tally")).to_have_text("1 of 3 groups decided")
    press(page, "Enter", "x", saves="Reject group 1")
    assert spans(results) == {("a", 1): (MARKUP, ALL), ("b", 1): (MARKUP, ALL)}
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


def test_two_tabs_add_up_and_an_edit_that_is_not_saved_says_so(page, serve, tmp_path):
    results = write_result(tmp_path, "a", tube(), tube(lane=1), tube(box=[80, 0, 90, 10]))
    address, other = serve(results), page.context.new_page()
    open_grid(page, address, 3)
    open_grid(other, address, 3)
    press(other, "ArrowRight", "x", saves="Reject tube 2")
    page.route(re.compile("/api/actions"), lambda route: route.abort(), times=1)
    press(page, "x")
    expect(page.locator("#saved")).to_have_text("Not saved")
    expect(page.locator(".card").first).to_have_attribute("data-verdict", "keep")
    page.click("text=Try again")
    for tab in page, other:
        expect(tab.locator(".card[data-verdict=reject]")).to_have_count(2)
    assert list(spans(results)) == [("a", 3)]


def test_correcting_with_keys_and_the_pointer(page, serve, tmp_path):
    results = write_result(tmp_path, "a", tube(range(5)), tube(range(7, FRAMES)), tube([3], lane=1, score=0.3))
    page.goto(f"{(address := serve(results))}#gallery?each=0")
    expect(page.locator(".tile img[src*=painted]")).to_have_js_property("naturalWidth", WIDTH)
    open_player(page, address)
    press(page, "n")
    expect(page.locator(".deck .badge")).to_have_text("Exported, with unsure boxes painted out")
    expect(page.locator(".tube[aria-pressed=true] b")).to_have_text("3")
    press(page, "i")
    drag(page, (10, 32), (50, 63))
    wait_for_save(page, "Ignore a region")
    expect(page.locator(".deck .badge")).to_have_text("Exported")

    drag(page, (30, 16), (30, 16))  # a click selects, and moves nothing
    drag(page, (30, 16), (33, 18))
    wait_for_save(page, "Move a box of tube 1")
    drag(page, (41, 30), (45, 31))
    expect(page.locator(".action")).to_have_count(3)
    press(page, "Home", "ArrowRight", "[", saves="Trim tube 1")
    page.locator(".tube").nth(1).click(modifiers=["Shift"])
    press(page, "j", saves="Join 2 tubes")
    press(page, *["ArrowRight"] * 4, "g", saves="Fill a gap in tube 1")
    press(page, "End", "s", saves="Split tube 1")

    moved = {frame: walker(frame) for frame in range(1, 9)} | {3: pytest.approx([25, 6, 45, 31], abs=0.3)}
    assert exported(results) == {("a", 1): ("object", moved), ("a", 4): ("object", {9: walker(9)})}
    press(page, "Escape", "Home", " ")
    expect(page.locator(".position")).to_have_text("Frame 9 0:00.36")


def test_a_box_drawn_on_a_lone_frame_is_not_followed(page, serve, tmp_path):
    results = write_grouped(tmp_path, "a", tube([0], group=0), names=["fox"], frames=[0])
    open_player(page, serve(results))
    press(page, "b")
    drag(page, (50, 32), (80, 60))
    expect(page.locator(".tube[aria-pressed=true] b")).to_have_text("2")
    wait_for_save(page, "Draw a box")
    expect(page.locator("button", has_text="Follow")).to_be_disabled()
    assert spans(results) == {("a", 1): ("fox", [0]), ("a", 2): ("fox", [0])}


def test_edits_that_no_longer_fit_are_shown_and_handed_on(page, serve, tmp_path):
    results = write_result(tmp_path, "a", tube())
    address = serve(results)
    open_player(page, address)
    press(page, "ArrowDown", "c", *"fox", "Enter", saves="Name tube 1 fox")
    write_result(tmp_path, "a", tube(lane=1), tube(ALL[1:]))
    page.reload()
    expect(page.locator(".misfit")).to_contain_text("Tube 1 was named fox")
    page.locator(".tube").nth(1).click()
    page.click("text=Apply to selected")
    expect(page.locator(".tube").nth(1)).to_have_text(re.compile("2 fox"))
    assert spans(results) == {("a", 1): ("object", ALL), ("a", 2): ("fox", ALL[1:])}

    write_result(tmp_path, "a", tube())  # the first extraction again, on which the edit fits as it did
    assert spans(results) == {("a", 1): ("fox", ALL)}
    write_result(tmp_path, "a", tube([0]))
    page.goto(f"{address}#overview?show=changed")
    page.reload()
    expect(page.locator("a.video")).to_have_count(1)
    page.click("text=Set these edits aside")
    wait_for_save(page, "Set old edits aside")
    assert spans(results) == {("a", 1): ("object", [0])}
