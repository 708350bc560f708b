import pytest
import torch
from device_check import strict_devices
from drawn_segmenter import HEAD, NOTHING, PAIR, PERSON, SIDE, TWINS, mask_of, segmenter, tokens
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import masks_to_boxes

from torchtubes.segmentation.objects import mask_boxes, whole_objects


def objects_in(box, device="cpu", **options):
    inputs = [part.to(device) for part in (torch.zeros(3, SIDE, SIDE), torch.tensor([box]).float(), tokens(**options))]
    with strict_devices():
        found = whole_objects(*inputs, segmenter)
    sure = found.sureness > 0.5
    return sorted(found.boxes[sure].round().long().tolist()), found.masks[sure].cpu() > 0.5


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        pytest.param(PERSON, [PERSON], id="whole"),
        pytest.param([4, 8, 40, 112], [[6, 8, 38, 108]], id="loose"),
        pytest.param([8, 20, 36, 50], [PERSON], id="part"),
        pytest.param(PAIR, list(TWINS), id="crowd"),
        pytest.param(NOTHING, [], id="nothing"),
    ],
)
def test_a_box_gives_its_whole_objects(box, expected, device):
    assert objects_in(box, device)[0] == expected


def test_a_part_brings_the_mask_of_its_whole():
    assert objects_in([8, 20, 36, 50])[1].equal(mask_of(PERSON)[None])


def test_unlike_things_in_one_box_are_no_crowd():
    assert objects_in(PAIR, twins_alike=False)[0] == []


@given(st.lists(st.booleans(), min_size=30, max_size=30).filter(any))
def test_a_small_masks_box_holds_all_of_it(pixels):
    mask = torch.tensor(pixels).view(1, 5, 6)
    assert mask_boxes(mask).equal(masks_to_boxes(mask) + torch.tensor([0, 0, 1, 1]))


def test_a_stray_pixel_does_not_widen_a_box_and_no_mask_has_none():
    masks = torch.stack([mask_of(HEAD) | mask_of([100, 100, 101, 101]), mask_of([0] * 4)])
    assert mask_boxes(masks).tolist() == [HEAD, [0] * 4]
