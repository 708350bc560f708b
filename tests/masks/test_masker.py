from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from device_check import strict_devices
from made_results import HEIGHT, WIDTH, make_tubes, tube
from red_segmenter import RedSegmenter, overlap, ring, use_red_segmenter, write_rings

from torchtubes import Tubes
from torchtubes.errors import InputError
from torchtubes.io.video import open_video
from torchtubes.masks.masker import Masker


def masks_of(frames, *tubes, segmenter="sam2-tiny", device="cpu"):
    found = make_tubes(*tubes, frames=range(len(frames)), video=open_video(frames).info)
    masker = Masker(segmenter, device=device)
    with strict_devices():
        return masker.of_kept(found, lambda: frames)


def scenery(length, height=HEIGHT, width=WIDTH):
    """Textured, and without red."""
    texture = F.interpolate(torch.rand(1, 3, height // 4, width // 4), (height, width), mode="bilinear")
    return (100 * texture).byte().repeat(length, 1, 1, 1)


def test_objects_of_any_size_get_their_own_masks_and_small_ones_share_an_image(monkeypatch, device):
    segmenter, frames = use_red_segmenter(monkeypatch), scenery(1, 200, 400)
    boxes = [[0, 0, 150, 200], [160, 10, 260, 40], *([160 + 40 * n, 180, 170 + 44 * n, 200] for n in range(5))]
    truth = torch.zeros(len(boxes), 200, 400, dtype=torch.bool)
    for mask, (x1, y1, x2, y2) in zip(truth, boxes, strict=True):
        mask[y1:y2, x1:x2] = torch.ones(y2 - y1, x2 - x1).tril(3) > 0
    frames[0, 0, truth.any(0)] = 255
    outside = tube([0], box=[500, 0, 600, 50])
    masks = masks_of(frames, *(tube([0], box=box) for box in boxes), outside, device=device)[0]
    assert min(overlap(mask.in_frame(200, 400), true) for mask, true in zip(masks.values(), truth, strict=True)) > 0.85
    assert segmenter.images == 3  # one for each size of crop


def test_a_resting_object_needs_few_key_frames_and_one_wrong_answer_is_outvoted(monkeypatch, device):
    forward = RedSegmenter.forward

    def misses_the_second(self, images, prompts):
        logits, quality = forward(self, images, prompts)
        return logits.index_fill(1, prompts.new_tensor([1]).long(), -0.6), quality

    monkeypatch.setattr(RedSegmenter, "forward", misses_the_second)
    segmenter, frames = use_red_segmenter(monkeypatch), scenery(12)
    frames[:, 0, ring(0, 0)] = 255
    masks = masks_of(frames, tube(range(12), box=[4, 4, 20, 28]), device=device)
    assert segmenter.images == 1  # which holds nine crops at most
    assert min(overlap(masks[frame][1].in_frame(HEIGHT, WIDTH), ring(0, 0)) for frame in range(12)) > 0.85


def test_a_box_in_which_nothing_is_found_is_its_own_mask(monkeypatch):
    use_red_segmenter(monkeypatch)
    assert masks_of(scenery(1), tube([0]))[0][1].pixels.all()


@pytest.mark.parametrize("length", [1, 4])
def test_with_no_segmenter_motion_and_colour_give_the_mask(length, device):
    frames = scenery(length)
    for frame in range(length):
        frames[frame, 0, ring(frame, 0)] = 255
    masks = masks_of(frames, tube(range(length)), segmenter="none", device=device)
    assert min(overlap(masks[frame][1].in_frame(HEIGHT, WIDTH), ring(frame, 0)) for frame in range(length)) > 0.8


def test_only_a_changed_box_or_a_damaged_cache_is_worked_out_again(tmp_path, monkeypatch):
    segmenter, tubes = use_red_segmenter(monkeypatch), Tubes.load(write_rings(tmp_path) / "a.tubes.json")
    masker = Masker(folder=tmp_path)
    first = masker.of_kept(tubes, lambda: tubes.video.path)
    assert masker.of_kept(tubes, lambda: "gone") == first and segmenter.images == 1

    boxes = tubes.boxes.clone()
    boxes[0, 1, 3] -= 10
    corrected = masker.of_kept(replace(tubes, boxes=boxes), lambda: tubes.video.path)
    assert [(f, i) for f in first for i in first[f] if corrected[f][i] != first[f][i]] == [(1, 1)]
    next(tmp_path.glob(".masks/*/*/0.json")).write_text("[[")
    assert masker.of_kept(tubes, lambda: tubes.video.path) == first and segmenter.images == 3


def test_an_unknown_segmenter_is_refused():
    with pytest.raises(InputError, match="Choose from sam2-tiny, none"):
        Masker("sam")
