"""The review app's view of one video, in a real browser, against the real server."""

import json
import re
from threading import Event

import drawn_segmenter as drawn
import pytest
import torch
from browsing import click_at, drag, expect_frame, expect_selected, open_player, press, wait_for_save
from made_edits import exported, keys_of, spans
from made_results import FRAMES, HEIGHT, WIDTH, tube, walker, write_grouped, write_result
from playwright.sync_api import expect

from torchtubes.annotations.journal import FILE_NAME
from torchtubes.masks import masker
from torchtubes.masks.masker import Masker
from torchtubes.review.outlining import LazyMasker

ALL = list(range(FRAMES))
TO_DRAWN = torch.tensor([drawn.SIDE / WIDTH, drawn.SIDE / HEIGHT] * 2)
ON_HEAD, ON_LEGS, LAST = (18, 12), (18, 40), FRAMES - 1


def test_correcting_with_keys_and_the_pointer(page, serve, tmp_path):
    results = write_result(
        tmp_path, "a", tube(range(5)), tube(range(7, FRAMES), score=0.3), tube([3], lane=1, score=0.3)
    )
    page.goto(f"{serve(results)}#gallery?each=0")
    expect(page.locator(".tile img[src*=painted]")).to_have_js_property("naturalWidth", WIDTH)
    page.locator(".tile").first.click()
    expect_frame(page, 0)
    press(page, "n")
    expect(page.locator(".deck .badge")).to_have_text("Exported, with unsure boxes painted out")
    expect_selected(page, 3)
    press(page, "i")
    drag(page, (10, 32), (50, 63))
    wait_for_save(page, "Ignore a region")
    expect(page.locator(".deck .badge")).to_have_text("Exported")

    click_at(page, (30, 16))  # which selects, and moves nothing
    drag(page, (30, 16), (33, 1))  # against the frame's top
    wait_for_save(page, "Move a box of tube 1")
    drag(page, (41, 24), (45, 31))
    expect(page.locator(".action")).to_have_count(3)
    press(page, "Home", "ArrowRight")
    page.get_by_role("button", name="Start here").dblclick()
    wait_for_save(page, "Trim tube 1")
    page.locator(".tube").nth(1).click()  # the doubtful one first
    page.locator(".tube").nth(0).click(modifiers=["Shift"])
    press(page, "j", saves="Join tube 2 to tube 1")
    press(page, "Escape", "ArrowLeft")
    expect_frame(page, 6)
    click_at(page, (48, 16))  # the gap's unsure box
    press(page, "g", "End", "s", "s", saves="Split tube 1")
    spanned = ["frame 9", "frames 5–6", "frame 0", "frame 3", "frame 3"]
    expect(page.locator(".action .frames")).to_have_text(spanned)

    moved = {frame: walker(frame) for frame in range(1, 9)} | {3: pytest.approx([25, 0, 45, 31], abs=0.3)}
    assert exported(results) == {("a", 1): ("object", moved), ("a", 4): ("object", {9: walker(9)})}
    page.locator(".action .frames").last.click()
    expect_frame(page, 3)
    press(page, "ArrowLeft", "m", "ArrowRight", "ArrowRight", "g", saves="Interpolate tube 1")
    press(page, "ArrowRight", "m", "ArrowRight", "ArrowRight", "Delete", saves="Remove from tube 1")
    assert exported(results)["a", 1][1] == {frame: walker(frame) for frame in (1, 2, 3, 4, 8)}
    press(page, "Escape", "Home", " ")
    expect(page.locator(".position")).to_have_text("Frame 9 0:00.36")


def test_a_drawn_box_is_followed_one_way_and_undone_whole(page, serve, tmp_path):
    results = write_grouped(tmp_path, "a", tube(lane=1, group=0), names=["fox"])
    open_player(page, serve(results), keys_of(results)[0])
    press(page, *["ArrowRight"] * 4, "b")
    expect_frame(page, 4)
    drag(page, walker(4)[:2], walker(4)[2:])
    expect(page.locator(".note")).to_have_text("Following reached the end of the video")
    assert spans(results)["a", 2] == ("fox", ALL[4:])
    press(page, "ArrowLeft", "]", "f")
    expect(page.locator("#saved")).to_contain_text("Nothing changed · Following does not enter frame 9")
    press(page, "Shift+F", saves="Follow tube 2 back")
    expect_frame(page, 0)
    assert exported(results)["a", 2][1] == {frame: pytest.approx(walker(frame), abs=5) for frame in ALL[:9]}

    page.locator(".action").last.get_by_text("Undo").click()
    expect(page.locator(".alert")).to_contain_text("The later edit “Follow tube 2 back” needs")
    press(page, "z", "z", "z", saves="Undo: Draw a box")
    assert spans(results) == {("a", 1): ("fox", ALL)}


def test_identity_faults_are_listed_and_each_is_settled_by_one_key(page, serve, tmp_path):
    right, left = ({frame: walker(step, lane=1) for frame, step in enumerate(way)} for way in (ALL, ALL[::-1]))
    bouncing = [
        tube() | {"boxes": {f: (one if f < 5 else other)[f] for f in ALL}}
        for one, other in [(right, left), (left, right)]
    ]
    results = write_result(tmp_path, "a", *bouncing, tube(ALL[:2]), tube(ALL[3:7]), tube(ALL[8:]))
    open_player(page, serve(results), keys_of(results)[0])
    questions = ["Does 3 go on as 4?", "Did 1 and 2 swap?", "Does 4 go on as 5?"]
    expect(page.locator(".question span:first-child")).to_have_text(questions)
    press(page, "l")
    for question, key in ("Does 3 go on as 4?", "y"), ("Did 1 and 2 swap?", "y"), ("Does 3 go on as 5?", "o"):
        expect(page.locator(".fault b")).to_have_text(question)
        press(page, key)
    wait_for_save(page, "Leave tubes 3 and 5")
    expect(page.locator(".question, .fault b")).to_have_count(0)
    found = {tube_id: boxes for (_, tube_id), (_, boxes) in exported(results).items()}
    assert (found[1], found[2], list(found[3]), list(found[5])) == (right, left, [0, 1, 3, 4, 5, 6], [8, 9])


def test_a_crowded_video_hides_nothing(page, serve, tmp_path):
    scraps = [tube(box=[4 * place, 56, 4 * place + 3, 60], score=0.3) for place in range(20)]
    results = write_result(tmp_path, "a", *scraps, tube(ALL[1:]))
    open_player(page, serve(results), keys_of(results)[0])
    press(page, "n", "n", "n")
    expect_selected(page, 3)
    page.locator(".lanes canvas").click(position={"x": 200, "y": 8})
    expect_selected(page, 21)  # the kept tube has the top lane
    expect(page.locator(".more")).to_have_text("↓ 12 more lanes")
    page.mouse.wheel(0, 1000)
    expect(page.locator(".more")).to_have_text("↑ 12 more lanes")
    press(page, "k", saves="Keep tube 21")
    expect(page.locator(".action")).to_be_in_viewport(ratio=1)

    page.set_viewport_size({"width": 400, "height": 700})
    click_at(page, (77, 58))
    expect_selected(page, 20)
    expect(page.locator(".stage")).to_be_in_viewport(ratio=1)
    expect(page.locator(".position")).to_be_in_viewport()


def test_edits_that_no_longer_fit_are_shown_and_handed_on(page, serve, tmp_path):
    results = write_result(tmp_path, "a", tube())
    address = serve(results)
    open_player(page, address, keys_of(results)[0])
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


class DrawnSegmenter(torch.nn.Module):
    """Sees the drawn scene in every frame. It answers only while ``free`` is set."""

    def __init__(self):
        super().__init__()
        self.asked, self.free = Event(), Event()
        self.free.set()

    def forward(self, images, prompts):
        self.asked.set()
        assert self.free.wait(60)
        return drawn.segmenter(images, prompts * TO_DRAWN)


def near(drawn_box):
    return pytest.approx((torch.tensor(drawn_box) / TO_DRAWN).tolist(), abs=0.6)


def test_a_click_proposes_a_box_that_keys_resize_and_save(page, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(Masker, "_network", segmenter := DrawnSegmenter())
    results = write_result(tmp_path, "a", tube(lane=1))
    open_player(page, serve(results), keys_of(results)[0])
    proposal = page.locator(".proposal")
    press(page, "b")
    click_at(page, ON_HEAD)
    expect(proposal).to_contain_text("Reading 2 of 2")
    press(page, "End")  # the click was on another frame
    expect(proposal).to_have_text("Click an object, or drag a box round it")

    segmenter.asked.clear()
    segmenter.free.clear()
    click_at(page, ON_LEGS)
    assert segmenter.asked.wait(60)
    click_at(page, ON_HEAD)  # the later click counts
    press(page, "Enter", "a", "k", saves="Keep tube 1")  # the server answers meanwhile
    expect(proposal).to_have_text("Finding the object…")
    segmenter.free.set()
    expect(proposal).to_contain_text("Reading 2 of 2")
    press(page, ".", ",", ",")
    expect(proposal).to_contain_text("Reading 1 of 2")
    press(page, "Enter", saves="Draw a box")
    assert exported(results)["a", 2][1] == {LAST: near(drawn.HEAD)}

    press(page, "i")
    click_at(page, ON_HEAD)
    proposal.get_by_role("button", name="Smaller").click()
    press(page, ".")
    proposal.get_by_role("button", name="Save").click()
    wait_for_save(page, "Ignore a region")
    assert json.loads((results / FILE_NAME).read_text().splitlines()[-1])["edits"][0]["box"] == near(drawn.PERSON)
    expect(proposal).to_be_empty()


def test_without_weights_the_cause_is_named_and_dragging_works(page, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(masker, "sam_network", torch.nn.Module)  # which spares importing transformers
    results = write_result(tmp_path, "a", tube())
    address = serve(results, LazyMasker(weights=tmp_path / "<b>gone"))
    page.goto(f"{address}#gallery?masks=on")
    cause = f"The weights {tmp_path / '<b>gone'} do not exist."
    expect(page.locator(".alert")).to_contain_text(f"No masks. {cause}")
    expect(page.get_by_role("button", name="Masks")).to_have_attribute("aria-pressed", "false")
    page.get_by_role("button", name="Close").click()

    open_player(page, address, keys_of(results)[0])
    press(page, "End", "b")
    expect_frame(page, LAST)
    click_at(page, ON_HEAD)
    expect(page.locator(".alert")).to_contain_text(f"but you can drag one. {cause}")
    page.get_by_role("button", name="Close").click()
    drag(page, (10, 10), (30, 40))
    wait_for_save(page, "Draw a box")
