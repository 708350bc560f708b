"""Cuts and collages keep their boxes on their objects."""

from random import Random

import pytest
import torch
import torch.nn.functional as F

from torchtubes.learning.model.loss import Labels
from torchtubes.learning.training.collages import arrange_crowd, paste
from torchtubes.learning.training.cutouts import Cutout, cutouts_of
from torchtubes.learning.training.cuts import SIDE, _apply, _Cut
from torchtubes.learning.training.views import Picture
from torchtubes.ops.boxes import iom

NONE = torch.zeros(0, 4)


def labelled(*boxes):
    return Labels(torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4), torch.ones(len(boxes)), NONE, NONE)


def painted(boxes, side=SIDE):
    mask = torch.zeros(side, side, dtype=torch.bool)
    for left, top, right, bottom in boxes.round().long().clamp(min=0).tolist():
        mask[top:bottom, left:right] = True
    return mask


def block(level, height=40, width=20):
    return Cutout(torch.full((3, height, width), level, dtype=torch.uint8), torch.ones(1, height, width), 0.5)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("size", "corner", "copies"), [((400, 300), (50, 10), 1), ((200, 100), (10, 5), 3)])
def test_a_cut_labels_every_copy_of_an_object(size, corner, copies, mirrored):
    frame = torch.zeros(3, 100, 200, dtype=torch.uint8)
    frame[:, 20:50, 80:120] = 255
    pixels, labels, rows = _apply(_Cut(0, size, corner, mirrored), frame, labelled([80, 20, 120, 50]))
    assert rows.tolist() == [0] * copies
    assert ((pixels[0] > 127) != painted(torch.cat([labels.boxes, labels.unsure]))).sum() <= 4  # blurred corners


def test_a_cutout_follows_its_objects_edge_within_the_patches():
    rows, columns = torch.meshgrid(torch.arange(140), torch.arange(140), indexing="ij")
    disc = (rows - 70) ** 2 + (columns - 70) ** 2 < 36**2
    pixels = torch.where(disc, 220, 40).byte().expand(3, -1, -1)
    tokens = 2 * F.avg_pool2d(disc[None].float(), 14) - 1
    # The others are too small, cut by the edge, and on bare ground.
    labels = labelled([34, 34, 106, 106], [60, 60, 80, 80], [0, 34, 106, 106], [4, 4, 44, 44])
    (cutout,) = cutouts_of(Picture(pixels, labels, False), tokens, torch.tensor([1.0, 0]))
    assert ((cutout.mask[0] > 0.5) == disc[34:106, 34:106]).float().mean() > 0.97


def test_a_pasted_object_gets_a_box_and_one_that_it_hides_becomes_unsure():
    picture = Picture(torch.zeros(3, 100, 100, dtype=torch.uint8), labelled([5, 5, 15, 25], [60, 60, 90, 90]), True)
    boxes = torch.tensor([[0.0, 0, 20, 40], [50, 50, 70, 90], [52, 52, 72, 92]])
    pixels, labels, complete, _ = paste(picture, list(zip(map(block, (100, 150, 200)), boxes, strict=True)))
    assert labels.boxes.tolist() == [[60, 60, 90, 90], [0, 0, 20, 40], [52, 52, 72, 92]]
    assert labels.trust.tolist() == [1, 0.5, 0.5]
    assert labels.unsure.tolist() == [[5, 5, 15, 25], [50, 50, 70, 90]]
    assert pixels[0, [10, 51, 60, 80], [10, 51, 60, 80]].tolist() == [100, 150, 200, 0]
    assert complete


def test_crowds_lie_in_the_picture_and_touch_without_covering_each_other():
    touching = 0
    for seed in range(20):
        boxes = torch.stack([box for _, box in arrange_crowd([block(1), block(2, 200, 30)], 112, Random(seed))])
        overlaps = iom(boxes[:, None], boxes).triu(1)
        assert 0 <= boxes.min() < boxes.max() <= 112
        assert overlaps.max() < 0.5
        touching += bool(overlaps.any())
    assert touching > 15
