"""What the head is taught, and how groups are found."""

import torch
import torch.nn.functional as F

from torchtubes.learning.model.groups import MAX_GROUPS, find_groups, pool_tokens
from torchtubes.learning.model.head import CELL, Cells
from torchtubes.learning.model.loss import Labels, Targets, cell_targets, losses
from torchtubes.learning.training.probe import fit_object_probe, with_sure_background
from torchtubes.learning.training.views import Views

SIDE = 20  # cells


def boxes(*cells):
    return CELL * torch.tensor(cells, dtype=torch.float32).reshape(-1, 4)


def targets(objects=(), unsure=(), rejected=()):
    labels = Labels(boxes(*objects), torch.ones(len(objects)), boxes(*unsure), boxes(*rejected))
    return Targets(*(part[None] for part in cell_targets(labels, SIDE, SIDE)))


def test_each_object_peaks_at_its_centre_and_weighs_the_same_at_any_size():
    found = targets([[0, 0, 11, 11], [15.4, 15.4, 15.6, 15.6]])
    assert (found.heat[0] == 1).nonzero().tolist() == [[5, 5], [15, 15]]
    assert found.boxes[0, 15, 15].tolist() == boxes([15.4, 15.4, 15.6, 15.6])[0].tolist()
    large, tiny = (found.known * found.heat)[0, :13].sum(), (found.known * found.heat)[0, 13:].sum()
    assert abs(large / tiny - 1) < 0.02


def test_unsure_cells_teach_nothing_and_rejected_ones_more_than_ground():
    logits = torch.zeros(1, SIDE, SIDE, requires_grad=True)
    found = targets(unsure=[[0, 0, 4, 4]], rejected=[[10, 10, 15, 15]])
    sum(losses(Cells(logits, found.boxes), found).values()).backward()
    unsure, ground, rejected = logits.grad[0, [2, 2, 12], [2, 12, 12]]
    assert 0 == unsure < 5 * ground < rejected


def test_doubt_turns_the_head_from_a_box_that_it_cannot_reproduce():
    found, pulls = targets([[0, 0, 7, 7], [10, 10, 17, 17]]), []
    for doubt in (0.0, 1.0):
        guess = (found.boxes + 1).index_put((torch.tensor(0), torch.arange(9, SIDE)), boxes([12, 10, 15, 17]))
        guess.requires_grad_()
        losses(Cells(found.heat, guess), found, doubt)["bbox_regression"].backward()
        pulls.append(guess.grad[0, 13, 13].norm() / guess.grad[0, 3, 3].norm())
    assert pulls[1] < 0.6 * pulls[0]


def test_unlabelled_ground_that_looks_like_an_object_is_unknown_unless_a_person_has_completed_the_frame():
    tokens = torch.zeros(1, 2, SIDE // 2, SIDE // 2)
    tokens[:, :, :3, :3] = tokens[:, :, 6:9, 6:9] = 5
    views = Views(tokens, None, torch.tensor([False]), targets([[0, 0, 6, 6]]))
    test = fit_object_probe(lambda: [views], 1)
    assert with_sure_background(views, test).targets.background[0, [15, 15], [15, 3]].tolist() == [0, 1]
    assert with_sure_background(views._replace(complete=torch.tensor([True])), test).targets.background[0, 15, 15] == 1


def test_pooling_takes_the_middle_of_a_box():
    tokens = torch.randn(1, 3, 8, 8)
    pooled = pool_tokens(tokens, 14 * torch.tensor([[[1.0, 2, 6, 7]]]))
    torch.testing.assert_close(pooled[0, 0], tokens[0, :, 3:6, 2:5].mean((1, 2)))


def examples_of(counts):
    kinds = torch.repeat_interleave(torch.tensor(counts))
    return 6 * F.one_hot(kinds, 48) + 0.3 * torch.randn(len(kinds), 48), kinds


def test_a_rare_kind_gets_a_group_of_its_own():
    pooled, kinds = examples_of([300, 200, 8])
    groups, names = find_groups(pooled, torch.ones(len(kinds)), [None] * len(kinds), torch.Generator().manual_seed(0))
    nearest = groups.likeness(groups(pooled)).argmax(1)
    assert len(names) <= MAX_GROUPS
    assert all(len(kinds[nearest == group].unique()) == 1 for group in nearest.unique())


def test_look_alikes_join_a_named_group_and_strangers_do_not():
    pooled, _ = examples_of([100, 100])
    given = ["fox"] * 50 + [None] * 150
    groups, names = find_groups(pooled, torch.ones(200), given, torch.Generator().manual_seed(0))
    found = [names[group] for group in groups.likeness(groups(pooled)).argmax(1).tolist()]
    assert found[:100].count("fox") >= 90
    assert "fox" not in found[100:]
