"""Classes from examples, with a stand-in for DINOv2 that tells the clips apart by their tint."""

import json

import pytest
import torch
from browsing import press
from made_edits import keys_of, save, spans
from made_results import tube, write_grouped
from playwright.sync_api import expect
from small_dino import small_network

from torchtubes.annotations.edits import Judge, Name, NameGroup, Place
from torchtubes.annotations.journal import FILE_NAME
from torchtubes.annotations.selection import Selection
from torchtubes.io import weights
from torchtubes.review.collection import Collection
from torchtubes.review.embeddings import FOLDER, Embeddings
from torchtubes.review.suggestions import Suggester

MARKUP = "<img src=x onerror=window.ran=1>"
TINTS = {"a": 0, "b": 20, "c": 105, "d": 220, "e": 250}


@pytest.fixture
def loads(monkeypatch):
    """It grows each time that the network is loaded."""
    calls = []
    monkeypatch.setattr(weights, "load_dino", lambda folder: calls.append(folder) or (small_network(), ""))
    return calls


@pytest.fixture
def results(tmp_path):
    """A kept tube in each clip, all in one group but the last. The doubtful ones are never offered."""
    for name, tint in TINTS.items():
        write_grouped(tmp_path, name, tube(group=int(name == "e")), tube(lane=1, score=0.3, group=0), tint=tint)
    return tmp_path / "results"


def edit(kind, results, clip, **fields):
    video, key, _ = keys_of(results, clip)
    save(results, kind(video=video, target=key, **fields))


def embedded(results, **options):
    (collection := Collection(results, Selection())).read_all()
    embeddings = Embeddings(collection, device="cpu", **options)
    list(embeddings.catch_up())
    return collection, embeddings


def changes(results, **group):
    """The clip and the name of each suggestion, in their order."""
    collection, embeddings = embedded(results)
    offer = Suggester(collection, embeddings).suggestions(**group)
    assert offer["complete"]
    assert not offer["problem"]
    return [(collection.summaries[video].name, name) for video, _, _, name, changes in offer["tubes"] if changes]


def classes(results):
    return [name for _, (name, _) in sorted(spans(results).items())]


def test_examples_suggest_the_rest_least_sure_first_and_save_nothing(results, loads):
    assert changes(results) == []
    edit(Name, results, "a", name="fox")
    assert changes(results) == [(clip, "fox") for clip in "edcb"]
    edit(Name, results, "e", name="hen")
    found = changes(results)
    assert (found[0][0], sorted(found[1:])) == ("c", [("b", "fox"), ("d", "hen")])
    assert classes(results) == ["fox", "object", "object", "object", "hen"]

    edit(Name, results, "d", name="fox", suggested=True)  # which is no example, and may be corrected
    assert changes(results) == found
    edit(Judge, results, "e", verdict="reject")
    assert changes(results) == [("c", "fox"), ("b", "fox")]


def test_only_a_named_tube_speaks_against_a_named_group(results, loads):
    save(results, NameGroup(detector="d1", group=1, name="hen"))
    assert {name for _, name in changes(results)} == {"hen"}
    save(results, NameGroup(detector="d1", group=0, name="fox"))
    assert changes(results) == []
    edit(Name, results, "a", name="cub")
    assert changes(results, detector="d1", group=0) == [("b", "cub")]
    assert changes(results, detector="d1", group=1) == []


def test_embeddings_are_kept_until_their_boxes_change(results, loads):
    video, key, _ = keys_of(results)
    first = embedded(results)[1].known[video][key]
    assert torch.equal(embedded(results)[1].known[video][key], first)
    assert len(loads) == 1
    for file in (results / FOLDER).iterdir():
        file.write_bytes(b"damaged")
    assert torch.equal(embedded(results)[1].known[video][key], first)
    edit(Place, results, "a", frames=list(range(10)), boxes=[[90.0, 0.0, 90.3, 0.3]] * 10)
    assert first.float() @ embedded(results)[1].known[video][key].float() < 0.99


def test_a_missing_video_is_named_and_tried_again(results, loads, tmp_path):
    (tmp_path / "videos" / "b.mp4").rename(tmp_path / "away")
    collection, embeddings = embedded(results)
    offer = (suggester := Suggester(collection, embeddings)).suggestions()
    assert (len(offer["tubes"]), offer["complete"], "b.mp4" in offer["problem"]) == (4, True, True)
    (tmp_path / "away").rename(tmp_path / "videos" / "b.mp4")
    assert suggester.suggestions(start=True)["waiting"] == 1
    list(embeddings.catch_up())
    assert len(suggester.suggestions()["tubes"]) == 5


def test_missing_weights_are_named(results, tmp_path):
    offer = Suggester(*embedded(results, weights=tmp_path / "nowhere")).suggestions()
    assert (offer["tubes"], offer["complete"]) == ([], True)
    assert "nowhere do not exist. Run `torchtubes fetch-weights`" in offer["problem"]
    assert "--preset" not in offer["problem"]


def test_a_group_is_split_by_keys_and_accepting_is_one_action(page, serve, results, loads):
    page.goto(f"{serve(results)}#overview")
    page.click("nav >> text=Groups")
    expect(page.locator(".group.cursor")).to_have_count(1)
    expect(page.locator("nav :focus")).to_have_count(0)  # or Enter would belong to the link
    press(page, "c", *"fox", "Enter", saves="Name group 0 fox")
    assert not loads
    press(page, "ArrowUp", "s")
    expect(page.locator(".class")).to_have_text(["fox"] * 4)
    expect(page.locator(".card.cursor")).to_have_count(1)
    page.locator(".card", has=page.get_by_title("a", exact=True)).click()
    press(page, "c")
    page.keyboard.type(MARKUP)
    press(page, "Enter", saves=f"Name tube 1 {MARKUP}")
    press(page, "r")
    expect(page.locator(".class")).to_have_text([f"{MARKUP}?fox", "fox", "fox"])
    assert classes(results) == (before := [MARKUP, "fox", "fox", "fox", "object"])

    page.click("text=Group 0 ×")
    expect(page.locator(".suggestion")).to_have_count(2)
    press(page, "y", "y", saves="Accept 2 suggestions")
    expect(page.get_by_role("button", name="Accept all")).to_be_disabled()
    assert classes(results) == [MARKUP, MARKUP, "fox", "fox", "fox"]
    assert [len(json.loads(line)["edits"]) for line in (results / FILE_NAME).read_text().splitlines()] == [1, 1, 2]
    press(page, "z", saves="Undo: Accept 2 suggestions")
    expect(page.locator(".suggestion")).to_have_count(2)
    assert classes(results) == before

    video, kept, doubtful = keys_of(results, "d")
    save(results, Judge(video=video, target=doubtful, verdict="keep"))
    save(results, NameGroup(detector="d1", group=0), Name(video=video, target=kept, name="fox"))
    expect(page.locator(".advice")).to_have_text("Sort again to list 1 further suggestion.")
    press(page, "y", saves="Accept 3 suggestions")
    assert spans(results)["d", 2][0] == "object"  # it has no card, so nobody has seen its suggestion
    assert page.evaluate("window.ran") is None
