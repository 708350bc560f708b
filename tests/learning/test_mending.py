import torch
from drawn_segmenter import NOTHING, PAIR, PERSON, SIDE, TWINS, mask_of, segmenter, tokens

from torchtubes.learning.model.loss import Labels
from torchtubes.learning.training.cutouts import cutouts_of
from torchtubes.learning.training.mending import mend
from torchtubes.learning.training.views import Picture, read_picture, write_view

CHEST, KNEES = [8, 20, 36, 50], [8, 60, 36, 90]


def mended(boxes, trust):
    boxes = torch.tensor(boxes).float()
    labels = Labels(boxes, torch.full((len(boxes),), trust), boxes[:0], boxes[:0])
    return mend(Picture(torch.zeros(3, SIDE, SIDE, dtype=torch.uint8), labels, False), tokens(), segmenter)


def test_parts_become_one_object_a_crowd_several_and_the_rest_is_unsure():
    picture, rows = mended([CHEST, PAIR, NOTHING, KNEES], 0.9)
    found = sorted(zip(picture.labels.boxes.round().tolist(), rows.tolist(), strict=True))
    assert found == [(PERSON, 0), (TWINS[0], 1), (TWINS[1], 1)]
    assert picture.labels.unsure.tolist() == [PAIR, NOTHING]


def test_a_persons_boxes_stay_as_they_are_and_only_a_whole_one_is_cut_out(tmp_path):
    picture, _ = mended(given := [CHEST, PAIR, NOTHING, PERSON, PERSON], 1.0)
    assert (picture.labels.boxes.tolist(), len(picture.labels.unsure)) == (given, 0)
    write_view(tmp_path / "view", picture, tokens())
    cutouts = list(cutouts_of(*read_picture(tmp_path / "view"), torch.zeros(5)))
    assert [int((cutout.mask > 0.5).sum()) for cutout in cutouts] == [mask_of(PERSON).sum()] * 2
