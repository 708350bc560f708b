"""Boxes from clicks, and the gallery's masks, with stand-ins for the segmenter."""

import drawn_segmenter as drawn
import pytest
import torch
import torch.nn.functional as F
from red_segmenter import RedSegmenter, use_red_segmenter, write_rings

from torchtubes.annotations.edits import Judge
from torchtubes.annotations.selection import Selection
from torchtubes.errors import InputError
from torchtubes.review.clicking import read_click
from torchtubes.review.collection import Collection
from torchtubes.review.editing import act
from torchtubes.review.outlining import LazyMasker, Outliner
from torchtubes.review.pictures import Pictures


def coarse_red_segmenter(images, prompts):
    """As SAM does, it sees any image at one size."""
    return RedSegmenter()(F.interpolate(images.float(), (128, 128), mode="area"), prompts)


@pytest.mark.parametrize(("whole_quality", "expected"), [(0.5, 1), (0.1, 0)])
def test_a_click_means_a_credible_whole_though_its_part_is_rated_higher(whole_quality, expected):
    def segmenter(images, prompts):
        answers = drawn.segmenter(images, prompts)
        return answers._replace(quality=torch.tensor([[[0.95, whole_quality]]]))

    boxes, best = read_click(torch.zeros(3, drawn.SIDE, drawn.SIDE), 20, 20, segmenter)
    assert boxes.tolist() == [pytest.approx(box, abs=0.6) for box in (drawn.HEAD, drawn.PERSON)]
    assert best == expected


@pytest.mark.parametrize("box", [[500, 300, 508, 312], [0, 590, 9, 600], [300, 150, 700, 450]])
def test_objects_of_any_size_are_found_and_never_cut_off_by_a_crop(box):
    frame, (left, top, right, bottom) = torch.zeros(3, 600, 900, dtype=torch.uint8), box
    frame[0, top:bottom, left:right] = 255
    boxes, _ = read_click(frame, (left + right) / 2, (top + bottom) / 2, coarse_red_segmenter)
    assert boxes.tolist() == [pytest.approx(box, abs=2 + (right - left) / 25)]
    assert not len(read_click(frame * 0, left, top, coarse_red_segmenter).boxes)


def test_masks_follow_edits_and_clicks_are_checked(tmp_path, monkeypatch):
    use_red_segmenter(monkeypatch)
    results = write_rings(tmp_path)
    (collection := Collection(results, Selection())).read_all()
    (video,) = collection.summaries
    outliner = Outliner(collection, Pictures(None), LazyMasker())
    assert [mask["id"] for mask in outliner.masks(video, 0)] == [1, 2]
    act(collection, "0" * 16, edits=[Judge(video=video, target=collection.video(video).keys[0], verdict="reject")])
    assert [mask["id"] for mask in outliner.masks(video, 0)] == [2]

    with pytest.raises(InputError, match="outside the frame"):
        outliner.readings(video, 0, float("nan"), 5)
    with pytest.raises(InputError, match="started with --segmenter none"):
        Outliner(collection, Pictures(None), LazyMasker("none")).readings(video, 0, 5, 5)
    with pytest.raises(InputError, match="Unknown segmenter"):
        LazyMasker("sam9")
