import pytest
import torch
import torch.nn.functional as F
from device_check import strict_devices
from drawn_segmenter import PERSON, SIDE, TWINS, mask_of, segmenter

from torchtubes.learning.model.loss import Labels
from torchtubes.learning.training.completing import complete, complete_views, completed_file
from torchtubes.learning.training.cutouts import cutouts_of
from torchtubes.learning.training.views import Picture, read_examples, read_picture, write_view

A_PERSON, A_TWIN, SCENERY = torch.eye(3)[:, None]
PROBE = torch.tensor([1.0, 1, -1, 0])
_people, _twins = mask_of(PERSON), mask_of(TWINS[0]) | mask_of(TWINS[1])
TOKENS = F.avg_pool2d(torch.stack([_people, _twins, ~(_people | _twins)]).float(), 14)


def view(boxes=(), unsure=(), rejected=(), ignored=(), is_complete=False):
    boxes, *others = (torch.tensor(own).float().view(-1, 4) for own in (boxes, unsure, rejected, ignored))
    masks = torch.stack([mask_of(box).float() for box in boxes.tolist()]) if len(boxes) else None
    labels = Labels(boxes, torch.full((len(boxes),), 0.9), *others)
    return Picture(torch.zeros(3, SIDE, SIDE, dtype=torch.uint8), labels, is_complete, masks)


def boxes_in(picture, examples, device="cpu", segmenter=segmenter):
    tensors = [values.to(device) for values in (TOKENS, PROBE, examples)]
    with strict_devices():
        return complete(picture, *tensors, segmenter).labels.boxes.tolist()


def test_only_what_resembles_a_trusted_box_gets_one(device):
    assert boxes_in(view([TWINS[0]]), A_TWIN, device) == [*TWINS]
    assert sorted(boxes_in(view(), torch.cat([A_TWIN, A_PERSON]), device)) == [PERSON, *TWINS]


def test_the_whole_object_is_boxed_though_its_parts_resemble_it_too():
    assert boxes_in(view(), A_PERSON) == [PERSON]


def test_a_wrong_box_on_scenery_does_not_spread():
    assert boxes_in(view(), SCENERY) == []


@pytest.mark.parametrize("decision", [{"rejected": [PERSON]}, {"ignored": [[0, 0, 50, SIDE]]}, {"is_complete": True}])
def test_nothing_is_guessed_against_a_persons_word(decision):
    assert boxes_in(view(**decision), A_PERSON) == []


@pytest.mark.parametrize(
    ("unsure", "expected"), [(PERSON, [PERSON]), ([0, 0, 200, 200], [PERSON]), ([8, 8, 70, 104], [])]
)
def test_an_unsure_object_or_crowd_is_boxed_but_not_half_of_one(unsure, expected):
    assert boxes_in(view(unsure=[unsure]), A_PERSON) == expected


def test_a_view_with_nothing_left_to_box_costs_no_segmenting():
    assert boxes_in(view(TWINS), A_TWIN, segmenter=None) == [*TWINS]


def test_new_boxes_are_trusted_less_and_cut_out_but_are_no_examples(tmp_path):
    write_view(file := tmp_path / "0.safetensors", view([TWINS[0]]), TOKENS, ["twin"])
    complete_views([file], PROBE, A_TWIN, segmenter, lambda _: None)
    own, new = cutouts_of(*read_picture(completed_file(file)), PROBE)
    assert own.trust > new.trust > 0 and torch.equal(own.mask > 0.5, new.mask > 0.5)
    pooled, names = read_examples([completed_file(file)])
    assert (len(pooled), names) == (1, ["twin"])
