import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from look_alike_scenes import squares
from scipy.sparse.csgraph import minimum_spanning_tree as scipy_tree
from small_dino import small_dino

from torchtubes.discovery.default.appearance import REACH, fit_filters, respond
from torchtubes.discovery.default.blobs import central_blobs, parted_blobs
from torchtubes.discovery.default.features import Layout
from torchtubes.discovery.default.propagation import Propagator
from torchtubes.discovery.default.silhouette import silhouettes
from torchtubes.discovery.default.template import Template
from torchtubes.discovery.paper import windows
from torchtubes.discovery.paper.finding import position_gradient_similarity, refit_to_edges
from torchtubes.discovery.paper.spot import Spot
from torchtubes.discovery.paper.surroundings import Surroundings, describe
from torchtubes.discovery.patches import boxes_at
from torchtubes.discovery.pruning import moves_with_marked
from torchtubes.ops.boxes import centres, iou, sides
from torchtubes.ops.hog import hog_blocks, hog_cells
from torchtubes.ops.trees import ScoreGrid, best_configuration, minimum_spanning_tree


@given(st.integers(1, 9), st.integers(0, 1000))
def test_the_tree_is_scipys(count, seed):
    points = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed))
    edges = minimum_spanning_tree(points)
    expected = zip(*scipy_tree(torch.cdist(points, points).numpy()).nonzero(), strict=True)
    assert {frozenset(edge) for edge in edges} == {frozenset(edge) for edge in expected}
    assert all(parent in [0, *(child for _, child in edges[:row])] for row, (parent, _) in enumerate(edges))


@pytest.mark.parametrize("stiffness", [0, 0.05, 2])
@pytest.mark.parametrize("edges", [[], [(0, 2), (2, 1)], [(0, 1), (1, 2), (1, 3)], [(0, 3), (0, 1), (3, 2)]])
def test_tree_inference_equals_brute_force(device, edges, stiffness):
    shapes = [(2, 3), (3, 2), (2, 2), (3, 3)][: len(edges) + 1]
    grids = [ScoreGrid(torch.randn(h, w), 5 * torch.rand(w), 5 * torch.rand(h)) for h, w in shapes]
    offsets = torch.randn(len(edges), 2)
    options = [
        [(grid.scores[y, x], torch.stack([grid.xs[x], grid.ys[y]])) for y in range(h) for x in range(w)]
        for grid, (h, w) in zip(grids, shapes, strict=True)
    ]

    def total(choice):
        stretches = [choice[j][1] - choice[i][1] - offset for (i, j), offset in zip(edges, offsets, strict=True)]
        return sum(score for score, _ in choice) - stiffness * sum(stretch @ stretch for stretch in stretches)

    expected = torch.stack([point for _, point in max(itertools.product(*options), key=total)])
    moved = [ScoreGrid(*(part.to(device) for part in grid)) for grid in grids]
    assert torch.equal(best_configuration(moved, edges, offsets.to(device), stiffness).cpu(), expected)


def test_sliding_equals_scoring_each_window(device):
    grey, weights = torch.rand(1, 53, 59, device=device), torch.randn(576, device=device)
    grid = windows.slide(grey, (40, 40), weights)
    assert grid.scores.shape == (7, 10)
    pixels = hog_cells(grey[None], 1)
    for (row, y), (column, x) in itertools.product(enumerate(grid.ys.tolist()), enumerate(grid.xs.tolist())):
        cells = torch.nn.functional.avg_pool2d(pixels[..., int(y) - 20 : int(y) + 20, int(x) - 20 : int(x) + 20], 8)
        torch.testing.assert_close(grid.scores[row, column], hog_blocks(cells).flatten() @ weights, atol=0.01, rtol=0)


def test_the_trackers_scores_and_features_are_those_of_each_window_alone(device):
    grey, cells = torch.rand(1, 90, 100, device=device), (4, 3)
    boxes = torch.tensor([[20.0, 20, 44, 52], [50, 30, 74, 62]], device=device)
    near, weights = Surroundings(grey, boxes, cells, reach=3), torch.randn(2, 36 * 3 * 2, device=device)
    for place in (0, 9, 24, 48):
        moved = boxes_at(near.points()[:, place], sides(boxes))
        alone = describe(grey, moved, cells)
        torch.testing.assert_close(near.features(torch.full((2,), place, device=device)), alone, atol=0.01, rtol=0)
        scores = near.scores(weights).flatten(1)[:, place]
        torch.testing.assert_close(scores, (alone * weights).sum(1), atol=0.05, rtol=0)


def test_position_gradient_similarity_is_the_shared_share():
    template = torch.tensor([2.0, 2, 0, 0])
    candidates = torch.tensor([[5.0, 5, 0, 0], [0, 0, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0]])
    assert position_gradient_similarity(template, candidates).tolist() == [1, 0, 0.5, 0]


def test_boxes_are_refitted_to_their_edges_plus_a_margin(device):
    grey = torch.zeros(1, 100, 160, device=device)
    grey[:, 40:60, 30:70] = 0.1
    boxes = torch.tensor([[5.0, 5, 95, 95], [110, 10, 150, 50]], device=device)
    expected = torch.tensor([[25.0, 35, 75, 65], [110, 10, 150, 50]], device=device)
    torch.testing.assert_close(refit_to_edges(grey, boxes), expected, atol=1, rtol=0)


def test_spot_learns_from_a_visible_object_and_not_from_a_hidden_one():
    frames, boxes = squares([(40, 40, 0, 0)], 1)
    grey = frames[0].float().mean(0, keepdim=True) / 255
    spot = Spot(grey, boxes[:, 0], 0.001, False, torch.Generator().manual_seed(0))
    spot.weights = before = 0.5 * spot.weights
    spot.biases = spot.biases * 0
    spot.step(grey)
    assert not torch.equal(spot.weights, before)
    spot.biases, before = spot.biases - 1, spot.weights
    assert spot.step(torch.zeros_like(grey)) < 0.4
    assert torch.equal(spot.weights, before)


@pytest.mark.parametrize("learn", [False, True])
def test_springs_are_reset_to_the_last_frame_or_learned_slowly(learn):
    frames, boxes = squares([(40, 40, 0, 0), (100, 40, 5, 0)], 2)
    first, second = frames.float().mean(1, keepdim=True) / 255
    spot = Spot(first, boxes[:, 0], 0.001, learn, torch.Generator().manual_seed(0))
    spot.step(second)
    span = float(spot.boxes[1, 0] - spot.boxes[0, 0])
    assert span > 62
    assert 60 < spot.offsets[0, 0] < 61 if learn else spot.offsets[0, 0] == pytest.approx(span)


def test_the_pruning_rule():
    others = [[5.0, 1], [1, 5], [-5, 0], [0.5, 0]]
    assert moves_with_marked(torch.tensor([[3.0, 0], *others])).tolist() == [True, True, False, False, False]
    assert moves_with_marked(torch.tensor([[0.5, 0], *others])).all()


def test_a_filter_responds_as_a_loop_does_and_peaks_on_its_object(device):
    templates = torch.rand(2, 5, 2 * REACH + 6, 2 * REACH + 4, device=device)
    filters = fit_filters(templates, torch.ones(2, 1, 6, 4, device=device))
    moved = templates.roll((2, -3), (2, 3))
    responses = respond(filters, moved)
    for y, x in itertools.product(range(2 * REACH + 1), repeat=2):
        expected = (filters * moved[..., y : y + 6, x : x + 4]).sum((1, 2, 3))
        torch.testing.assert_close(responses[:, y, x], expected, atol=1e-4, rtol=0)
    assert responses.flatten(1).argmax(1).tolist() == [(REACH + 2) * (2 * REACH + 1) + REACH - 3] * 2


def test_blobs_are_parted_at_a_neck_and_keep_their_limbs(device):
    mask = torch.zeros(1, 48, 48, dtype=torch.bool, device=device)
    mask[:, 4:20, 4:20] = mask[:, 4:20, 24:40] = mask[:, 10:14, 20:24] = mask[:, 20:36, 8:11] = True
    window, box = torch.tensor([[[0.0, 0, 48, 48]], [[6, 6, 18, 18]]], device=device)
    assert central_blobs(parted_blobs(mask), window, box).boxes.tolist() == [[4, 4, 22, 36]]


def test_a_silhouette_follows_an_object_that_turns():
    image = torch.full((4, 96, 96), 0.8)
    before, after = image.clone(), image.clone()
    before[:3, 44:52, 28:68] = after[:3, 28:68, 44:52] = 0.1
    box = torch.tensor([[28.0, 44, 68, 52]])
    histograms = Template(Layout.for_size(40, 8), before, centres(box[0]), sides(box[0])).histograms
    turned, mass = silhouettes(after, box, histograms)
    assert turned[0].tolist() == pytest.approx([44, 28, 52, 68], abs=1.5)
    assert mass.item() == pytest.approx(40 * 8, rel=0.15)


def test_a_mask_follows_a_turn_leaves_out_a_neighbour_and_is_empty_once_the_object_is_gone(device):
    empty = torch.full((3, 96, 96), 0.5, device=device)
    before, after = empty.clone(), empty.clone()
    before[1, 38:58, 28:68] = after[1, 28:68, 38:58] = 1
    after[0, 28:68, 58:78] = 1
    box, turned = torch.tensor([[28.0, 38, 68, 58], [38, 28, 58, 68]], device=device)
    propagator = Propagator(small_dino().to(device), before, box, torch.Generator().manual_seed(0))
    blob, shown = propagator.read(after, box).blob(box)
    assert iou(blob, turned) > 0.7
    assert 0.7 < shown < 1.3
    assert propagator.read(empty, box).blob(box)[1] < 0.1
