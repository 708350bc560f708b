"""Each batched operation against a slow, obvious reference."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components, dijkstra
from sklearn.svm import LinearSVC
from torchvision.ops import box_iou, generalized_box_iou_loss

from torchtubes.ops import images
from torchtubes.ops.boxes import box_sums, giou_loss, iom, iou
from torchtubes.ops.components import component_boxes, graph_components, mask_components, vertical_runs
from torchtubes.ops.images import closing, max_blur
from torchtubes.ops.linking import interpolate
from torchtubes.ops.svm import train_detectors, train_svms
from torchtubes.ops.votes import adaptive_threshold, contains, count_votes, density
from torchtubes.runtime.hot import Compiler, compiling, map_chunks

seeds = st.integers(0, 10_000)


def random_boxes(*shape, size=20):
    corners = torch.randint(0, size, (*shape, 2))
    return torch.cat([corners, corners + torch.randint(1, size, (*shape, 2))], -1).float()


def test_overlaps_match_torchvision(device):
    first, second = random_boxes(9).to(device), random_boxes(7).to(device)
    torch.testing.assert_close(iou(first[:, None], second), box_iou(first, second))
    inner, outer = first.new_tensor([2, 2, 4, 6]), first.new_tensor([3, 0, 9, 9])
    assert iom(inner, outer) == 0.5
    assert iou(torch.zeros_like(inner), torch.zeros_like(inner)) == 0


def test_the_box_loss_and_its_gradient_are_torchvisions(device):
    # Whole numbers give boxes that touch, tie, are empty or are inside out.
    found, true = torch.randint(20, (500, 4), device=device).float().requires_grad_(), random_boxes(500).to(device)
    ours, theirs = (loss(found, true) for loss in (giou_loss, generalized_box_iou_loss))
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(values.sum(), found)[0] for values in (ours, theirs)))


def test_box_sums_match_slices(device):
    maps, boxes = torch.rand(2, 3, 30, 25), random_boxes(2, 6)
    sums = box_sums(maps.to(device), boxes.to(device)).cpu()
    for frame, box in itertools.product(range(2), range(6)):
        left, top, right, bottom = boxes[frame, box].int().tolist()
        torch.testing.assert_close(sums[frame, box], maps[frame, :, top:bottom, left:right].sum((1, 2)))


def test_votes_equal_a_brute_force_count(device):
    first, second = random_boxes(2, 5), random_boxes(2, 4)
    sources = torch.randint(0, 30, (2, 300, 2)).float()  # whole numbers, so that many lie on an edge
    targets, cast = sources + torch.randint(-2, 3, sources.shape), torch.rand(2, 300) < 0.8

    def inside(point, box):
        return box[0] < point[0] < box[2] and box[1] < point[1] < box[3]

    expected = torch.zeros(2, 5, 4)
    for frame, i, j in itertools.product(range(2), range(5), range(4)):
        a, b = first[frame, i].tolist(), second[frame, j].tolist()
        votes = zip(sources[frame].tolist(), targets[frame].tolist(), cast[frame].tolist(), strict=True)
        expected[frame, i, j] = sum(real and inside(p, a) and inside(q, b) for p, q, real in votes)
    assert expected.sum() > 50
    assert torch.equal(count_votes(*(x.to(device) for x in (first, second, sources, targets, cast))).cpu(), expected)


@given(seeds, st.integers(1, 40), st.booleans())
def test_votes_equal_the_matrix_product(seed, count, whole):
    torch.manual_seed(seed)
    first, second, sources, targets = (12 * torch.rand(2, *shape) for shape in ((7, 4), (count, 4), (200, 2), (200, 2)))
    first[..., 2:] += 6
    second[..., 2:] += 4  # some stay empty
    if whole:  # shared edges, and votes on them
        first, second, sources, targets = first.round(), second.round(), sources.round(), targets.round()
    cast = torch.rand(2, 200) < 0.8
    expected = (contains(first, sources) & cast[:, None]).float() @ contains(second, targets).float().mT
    assert torch.equal(count_votes(first, second, sources, targets, cast), expected)


def test_density_divides_by_the_summed_areas():
    first, second = torch.tensor([[[0.0, 0, 2, 5]]]), torch.tensor([[[0.0, 0, 3, 10]]])
    assert density(torch.tensor([[[8.0]]]), first, second).item() == pytest.approx(0.2)


@given(seeds)
def test_threshold_is_the_density_at_the_median_peak(seed):
    torch.manual_seed(seed)
    densities = torch.rand(3, 40, dtype=torch.float64) * (torch.rand(3, 40) < torch.tensor([[0.9], [0.4], [0.0]]))
    for row, threshold in zip(densities, adaptive_threshold(densities), strict=True):
        ranked = sorted(row[row > 0].tolist(), reverse=True)
        drops = [a - b for a, b in itertools.pairwise(ranked)]
        smooth = [sum(drops[max(0, i - 2) : i + 3]) / 5 for i in range(40)]
        peaks = [i for i in range(1, min(len(drops), 38)) if smooth[i - 1] < smooth[i] >= smooth[i + 1]]
        assert threshold == (ranked[peaks[(len(peaks) - 1) // 2]] if peaks else torch.inf)


@given(seeds)
def test_graph_components_match_scipy(seed):
    torch.manual_seed(seed)
    first, second = torch.randint(0, 60, (2, 45))
    _, expected = connected_components(coo_matrix((np.ones(45), (first, second)), (60, 60)), directed=False)
    assert graph_components(60, first, second).tolist() == [list(expected).index(label) for label in expected]


@pytest.mark.parametrize("fill", [0.0, 0.2, 0.45, 0.7, 1.0])
def test_mask_components_match_scipy(fill, device):
    masks = torch.rand(3, 14, 17) < fill
    labels = mask_components(masks.to(device)).cpu()
    cores = torch.rand(3, 14, 17) < 0.7
    boxes = component_boxes(masks.to(device), cores.to(device), 2).cpu()
    total = 0
    for mask, label, found, core in zip(masks, labels, boxes, cores.numpy(), strict=True):
        expected, count = ndimage.label(mask.numpy(), np.ones((3, 3)))
        total += count
        assert torch.equal(label >= 0, mask)
        assert len(set(zip(expected[mask].tolist(), label[mask].tolist(), strict=True))) == count
        rows = [
            [place[1].start, place[0].start, place[1].stop, place[0].stop]
            for number, place in enumerate(ndimage.find_objects(expected * core), 1)
            if (expected * core == number).sum() >= 2
        ]
        assert found.tolist() == rows + [[0] * 4] * (len(found) - len(rows))
    assert len(labels[labels >= 0].unique()) == total


def test_interpolation_matches_numpy(device):
    values, known = torch.rand(4, 15, 1), torch.rand(4, 15) < 0.3
    known[:, 7] = True
    filled, span = interpolate(values.to(device), known.to(device))
    for row, mask, result, inside in zip(values[..., 0], known, filled[..., 0].cpu(), span.cpu(), strict=True):
        frames = mask.nonzero()[:, 0]
        np.testing.assert_allclose(result, np.interp(range(15), frames, row[mask]), atol=1e-6)
        assert inside.tolist() == [bool(frames[0] <= frame <= frames[-1]) for frame in range(15)]


def hinge_objective(weights, bias, features, costs):
    margins = costs.sign() * (features @ weights + bias)
    return (weights.square().sum() + (bias / 10) ** 2) / 2 + (costs.abs() * (1 - margins).clamp(min=0)).sum()


def liblinear_objective(features, costs):
    used = costs != 0
    reference = LinearSVC(loss="hinge", C=1, intercept_scaling=10, tol=1e-6, max_iter=200_000)
    reference.fit(features[used], costs[used].sign(), sample_weight=costs[used].abs())
    return hinge_objective(torch.tensor(reference.coef_[0]).float(), reference.intercept_[0], features, costs)


def features_like_fc7(count, classes):
    labels = torch.arange(count) % classes
    features = (torch.randn(count, 128) + 0.7 * torch.randn(classes, 128)[labels] + torch.randn(128)).relu()
    return features * 20 / features.norm(dim=1).mean(), labels


@pytest.mark.parametrize("cost", [1e-4, 1e-3, 1e-2])
def test_svm_objectives_end_within_two_percent_of_liblinear(cost, device):
    features, labels = features_like_fc7(1500, 8)
    costs = cost * torch.where(labels == torch.arange(3)[:, None], 2.0, -1.0) * (torch.rand(3, 1500) < 0.8)
    svms = train_svms(features.to(device), costs.to(device))
    for weights, bias, row in zip(svms.weights.cpu(), svms.biases.cpu(), costs, strict=True):
        assert hinge_objective(weights, bias, features, row) <= 1.02 * liblinear_objective(features, row)


def test_mining_matches_liblinear_on_a_pool_larger_than_its_slots(device):
    features, labels = features_like_fc7(6000, 30)
    positive = labels == torch.arange(2)[:, None]
    parts = (features, positive, ~positive, torch.rand(6000))
    svms = train_detectors(*(part.to(device) for part in parts), cost=1e-4)
    for weights, bias, row in zip(svms.weights.cpu(), svms.biases.cpu(), positive, strict=True):
        costs = torch.where(row, 2e-4, -1e-4)
        assert hinge_objective(weights, bias, features, costs) <= 1.02 * liblinear_objective(features, costs)


@pytest.mark.parametrize("radius", [1, 3, 4])
def test_filters_match_scipy(radius, device):
    image, size = torch.rand(2, 2, 11, 13), (1, 1, 2 * radius + 1, 2 * radius + 1)
    for ours, theirs in ((images.box_blur, ndimage.uniform_filter), (images.max_blur, ndimage.maximum_filter)):
        np.testing.assert_allclose(ours(image.to(device), radius).cpu(), theirs(image, size, mode="nearest"), atol=1e-6)
    rows = ndimage.median_filter(image, (1, 1, 1, 3), mode="nearest")
    expected = ndimage.median_filter(rows, (1, 1, 3, 1), mode="nearest")
    np.testing.assert_array_equal(images.median_blur(image.to(device)).cpu(), expected)


def test_warps_and_crops_read_the_right_pixels(device):
    image = torch.rand(1, 2, 12, 16, device=device)
    flow = image.new_tensor([3.0, -2.0]).view(1, 2, 1, 1).expand(1, 2, 12, 16)
    torch.testing.assert_close(images.warp(image, flow)[..., 2:, :-3], image[..., :-2, 3:])
    crop = images.sample_boxes(image, image.new_tensor([[[4, 2, 12, 10]]]), 4)[:, :, 0]
    torch.testing.assert_close(crop, F.avg_pool2d(image[..., 2:10, 4:12], 2))


def test_geodesic_distance_matches_dijkstra(device):
    start, across, down = 3 * torch.rand(4, 5), torch.rand(4, 4), torch.rand(3, 5)
    nodes, graph = np.arange(20).reshape(4, 5), np.zeros((20, 20))
    graph[nodes[:, :-1], nodes[:, 1:]], graph[nodes[:-1], nodes[1:]] = across, down
    expected = (dijkstra(graph, directed=False) + start.flatten().numpy()).min(1).reshape(4, 5)
    found = images.geodesic_distance(*(part[None, None].to(device) for part in (start, across, down)))
    np.testing.assert_allclose(found[0, 0].cpu(), expected, atol=1e-3)


def test_chunks_have_one_size_while_compiling():
    sizes = []

    def double(rows):
        sizes.append(len(rows))
        return 2 * rows, -rows

    with compiling(Compiler()):
        doubled, negated = map_chunks(double, 4, torch.arange(10))
    assert sizes == [4, 4, 4]
    assert doubled.tolist() == list(range(0, 20, 2))
    assert negated.tolist() == list(range(0, -10, -1))


def test_vertical_runs_match_a_count_down_each_column(device):
    mask = torch.rand(12, 15) < 0.4
    runs, longest = (part[0].cpu().numpy() for part in vertical_runs(mask[None].to(device)))
    columns, _ = ndimage.label(mask.numpy(), [[0, 1, 0]] * 3)
    assert (runs == np.bincount(columns.ravel())[columns] * mask.numpy()).all()
    blobs, count = ndimage.label(mask.numpy(), np.ones((3, 3)))
    assert (longest == np.array(ndimage.maximum(runs, blobs, range(count + 1)))[blobs]).all()


@pytest.mark.parametrize(("radius", "across"), [(0, 0), (1, 1), (2, 0), (3, 6)])
def test_max_blur_and_closing_match_scipy(radius, across):
    image, size = torch.rand(9, 20), (2 * radius + 1, 2 * across + 1)
    assert (max_blur(image[None, None], radius, across).numpy() == ndimage.maximum_filter(image, size)).all()
    assert (closing(image[None, None], radius, across).numpy() == ndimage.grey_closing(image, size)).all()
