"""Each batched operation of selective search against a slow, obvious version."""

import colorsys
import math
from collections import defaultdict

import pytest
import torch
from kornia.color import rgb_to_lab
from torch.testing import assert_close
from torchvision.ops import box_iou

from torchtubes.ops.components import graph_components
from torchtubes.proposals import colour
from torchtubes.proposals.graph import compact, contract, take
from torchtubes.proposals.grouping import candidates, describe, group, group_cost
from torchtubes.proposals.pixels import MOTION_UNIT, histogram_bins, pixel_graph, pixel_planes
from torchtubes.proposals.ranking import GRIDS, best_boxes, cells
from torchtubes.proposals.segmentation import segment, segment_cost

HEIGHT, WIDTH, SEGMENTS = 9, 13, 11
PIXELS = HEIGHT * WIDTH
PAIRS = [(p, p + 1) for p in range(PIXELS) if (p + 1) % WIDTH] + [(p, p + WIDTH) for p in range(PIXELS - WIDTH)]


@pytest.fixture(params=["still", "moving"])
def planes(request, device):
    images = torch.randint(100, 140, (2, 3, HEIGHT, WIDTH), dtype=torch.uint8, device=device)
    flow = torch.randn(2, 2, HEIGHT, WIDTH, device=device) if request.param == "moving" else None
    return pixel_planes(images, flow, ("rgb",))


@pytest.fixture
def segments(planes):
    graph = pixel_graph(planes)
    return segment(graph, graph.owner, SEGMENTS)


def distance(a, b):
    return math.dist(a[:3], b[:3]) + min(math.dist(a[3:], b[3:]), MOTION_UNIT)


def borders(planes, labels):
    """{(region, region): [length, contrast]} of one image."""
    values, labels, found = planes.flatten(1).T.tolist(), labels.tolist(), defaultdict(lambda: [0, 0])
    for p, q in PAIRS:
        if labels[p] != labels[q]:
            border = found[min(labels[p], labels[q]), max(labels[p], labels[q])]
            border[0] += 1
            border[1] += round(distance(values[p], values[q]))
    return found


def edges(graph, row):
    ends = zip(graph.first[row].tolist(), graph.second[row].tolist(), strict=True)
    return [(edge, a, b) for edge, (a, b) in enumerate(ends) if a != b]


def extent_of(mask):
    y, x = mask.view(HEIGHT, WIDTH).nonzero().T.tolist()
    return [-min(x), -min(y), max(x) + 1, max(y) + 1]


def mean_of(planes, mask):
    return planes.flatten(1)[:, mask].mean(1).round().tolist()


def test_lab_matches_kornia(device):
    images = torch.randint(256, (1, 3, 40, 40), dtype=torch.uint8)
    images[..., :10] //= 16  # the linear part of both curves
    lightness, a, b = rgb_to_lab(images / 255).unbind(1)
    expected = [lightness * 0.006, a / 100 + 0.5, b / 100 + 0.5]
    assert_close(colour.lab(images.to(device)), expected, atol=1e-3, rtol=0, check_device=False)


@pytest.mark.parametrize("pixel", [(255, 0, 0), (250, 0, 9), (20, 200, 90), (90, 30, 220), (200, 200, 40)])
def test_hsv_and_rgi_follow_their_definitions(pixel):
    image = torch.tensor(pixel, dtype=torch.uint8).view(1, 3, 1, 1)
    hue, _, value = colorsys.rgb_to_hsv(*(part / 255 for part in pixel))
    v, x, y = map(float, colour.hsv(image))
    assert v == pytest.approx(value)
    assert math.atan2(y - 0.5, x - 0.5) / math.tau % 1 == pytest.approx(hue, abs=0.004)
    expected = [sum(pixel) / 765 * 0.6, *(2 * (part + 5.1) / (sum(pixel) + 15.3) - 1 / 6 for part in pixel[:2])]
    assert list(map(float, colour.rgi(image))) == pytest.approx(expected, abs=1e-6)


def test_histogram_bins(planes):
    bins = histogram_bins(planes).view(2, 6, HEIGHT, WIDTH)[1].tolist()
    for channel, plane in enumerate(planes[1, :3].tolist()):
        for y, x in (divmod(p, WIDTH) for p in range(PIXELS)):
            dx = plane[y][min(x + 1, WIDTH - 1)] - plane[y][max(x - 1, 0)]
            dy = plane[min(y + 1, HEIGHT - 1)][x] - plane[max(y - 1, 0)][x]
            strength = sum(abs(dx) + abs(dy) > limit for limit in (3, 11, 27))
            assert bins[channel][y][x] == plane[y][x] // 16
            assert bins[3 + channel][y][x] == (abs(dx) > abs(dy)) + 2 * (dx * dy > 0) + 4 * strength


@pytest.mark.parametrize("levels", [1, 3, 1000], ids=["all tied", "many ties", "few ties"])
def test_rounds_contract_the_cheapest_of_each_regions_cheapest_edges(planes, levels):
    graph = pixel_graph(planes)
    for count in (PIXELS // 2, 20, 1):
        cost = torch.randint(levels, graph.first.shape, device=planes.device).float()
        merged, gone = contract(graph, cost, count)
        for row in range(2):
            named = {}
            for edge, a, b in sorted(edges(graph, row), key=lambda e: (float(cost[row, e[0]]), e[0]), reverse=True):
                named[a] = named[b] = (float(cost[row, edge]), edge, a, b)
            owner = graph.owner[row].tolist()
            for *_, a, b in sorted(set(named.values()))[:count]:
                owner = [owner[a] if region == owner[b] else region for region in owner]
            expected, actual = torch.tensor(owner), merged.owner[row].cpu()
            assert torch.equal(expected[:, None] == expected, actual[:, None] == actual)
            assert set(gone[row].tolist()) == set(graph.owner[row].tolist()) - set(actual.tolist())
        graph = merged
    packed, kept, renamed = compact(graph, PIXELS - PIXELS // 2 - 21)
    assert torch.equal(kept.gather(1, renamed), graph.owner)
    assert {(a, b): packed.border[1, :, e].tolist() for e, a, b in edges(packed, 1)} == borders(planes[1], renamed[1])


def test_segments_are_connected_and_their_graph_matches_a_recount(planes, segments):
    graph, labels = segments
    p, q = torch.tensor(PAIRS, device=planes.device).T
    for row, label in enumerate(labels):
        inside = label[p] == label[q]
        assert len(graph_components(PIXELS, p[inside], q[inside]).unique()) == len(label.unique()) == SEGMENTS
        for region in range(SEGMENTS):
            values = planes[row].flatten(1)[:, label == region]
            assert graph.sums[row, :, region].tolist() == [values.shape[1], *values.sum(1).tolist()]
        found = [((a, b), graph.border[row, :, edge].tolist()) for edge, a, b in edges(graph, row)]
        assert found == sorted(borders(planes[row], label).items())


def test_segment_cost(planes, segments):
    graph, labels = segments
    cost, border = segment_cost(graph, 10)[1], borders(planes[1], labels[1])
    for edge, a, b in edges(graph, 1):
        length, contrast = border[a, b]
        masks = labels[1] == a, labels[1] == b
        size = min(int(mask.sum()) for mask in masks)
        evidence = distance(*(mean_of(planes[1], mask) for mask in masks)) + contrast / length + 2
        assert float(cost[edge]) == pytest.approx(evidence * math.sqrt(size / length) * size / (size + 0.5), rel=1e-5)


def test_group_cost(planes, segments):
    labels, bins = segments[1][1], histogram_bins(planes)
    graph, extent = describe(*segments, bins, WIDTH)
    cost = group_cost(graph, torch.maximum(take(extent, graph.first), take(extent, graph.second)), PIXELS)[1]
    for edge, a, b in edges(graph, 1):
        masks = labels == a, labels == b
        shares = [torch.stack([row[m].bincount(minlength=16) for row in bins[1]]) / m.sum() for m in masks]
        same_colour, same_texture = torch.minimum(*shares).view(2, -1).sum(1).div(3).tolist()
        left, top, right, bottom = extent_of(masks[0] | masks[1])
        area = (left + right) * (top + bottom) / PIXELS
        length, contrast = borders(planes[1], labels)[a, b]
        motion = min(math.dist(*(mean_of(planes[1], mask)[3:] for mask in masks)) / MOTION_UNIT, 1)
        expected = (1 - same_colour) + 0.3 * (1 - same_texture) + area + 3 * math.sqrt(area) + motion
        assert float(cost[edge]) == pytest.approx(expected + 0.5 * contrast / (contrast + 30 * length), abs=0.01)


def test_candidates_are_the_regions_and_the_pairs_of_neighbours(planes, segments):
    graph, extent = describe(*segments, histogram_bins(planes), WIDTH)
    labels = segments[1][1]
    expected = {region: (labels == region, 1) for region in range(SEGMENTS)}
    expected |= {SEGMENTS + edge: ((labels == a) | (labels == b), 0.6) for edge, a, b in edges(graph, 1)}
    found, score = candidates(graph, extent, torch.maximum(take(extent, graph.first), take(extent, graph.second)))
    assert score[1].nonzero()[:, 0].tolist() == list(expected)
    for place, (mask, weight) in expected.items():
        left, top, right, bottom = extent_of(mask)
        assert found[1, :, place].tolist() == [left, top, right, bottom]
        short, long = sorted([left + right, top + bottom])
        length, contrast = borders(planes[1], mask.long())[0, 1]
        speed = min(float(planes[1, 3:].flatten(1)[:, mask].mean(1).norm()) / MOTION_UNIT, 1)
        value = math.sqrt(mask.sum()) * ((contrast + 10) / (length + 1)) ** 1.5 / max(long / short, 2.5)
        assert float(score[1, place]) == pytest.approx(value * (1 + 4 * speed) * weight, rel=1e-4)


def test_a_hierarchy_runs_from_the_segments_to_the_whole_image(planes, segments):
    extent, score = group(*segments, histogram_bins(planes), WIDTH)
    found = extent[1].T[score[1] > 0].tolist()
    assert found[:SEGMENTS] == [extent_of(segments[1][1] == region) for region in range(SEGMENTS)]
    assert found[-1] == [0, 0, WIDTH, HEIGHT]
    # The last round sees two regions, and nothing of those that they absorbed.
    assert score[1, -(SEGMENTS + segments[0].first.shape[1]) :][:SEGMENTS].count_nonzero() == 2


def cell_of(box, step, shift):
    cell = []
    for axis in range(2):
        level = math.floor(math.log(box[axis + 2] - box[axis]) / step + shift[axis])
        side = math.exp((level - shift[axis] + 0.5) * step)
        cell += [level, math.floor((box[axis] + box[axis + 2]) * 0.7 / (side * step) + shift[axis + 2])]
    return tuple(cell)


@pytest.mark.parametrize("count", [10, 400])
def test_best_boxes(device, count):
    corner, sides = torch.randint(6, (2, 2, 300)), torch.randint(1, 16, (2, 2, 300))
    boxes = torch.cat([corner, corner + sides], 1).float()
    score, shifts = torch.rand(2, 300) * (torch.rand(2, 300) < 0.9), torch.rand(GRIDS, 4)
    extent = torch.cat([-boxes[:, :2], boxes[:, 2:]], 1)
    found, valid = best_boxes(extent.to(device), score.to(device), shifts.to(device), 3, count)
    for row in range(2):
        distinct, seen, ranked = {}, set(), []
        for value, box in sorted(zip(score[row].tolist(), boxes[row].T.tolist(), strict=True), reverse=True):
            if value > 0 and min(box[2] - box[0], box[3] - box[1]) >= 3:
                distinct.setdefault(cell_of(box, 0.15, shifts[0].tolist()), (value, box))
        for value, box in list(distinct.values())[: 4 * count]:
            own = {(grid, cell_of(box, 0.24 + 0.06 * grid, shifts[grid].tolist())) for grid in range(1, GRIDS)}
            ranked.append((value * math.exp(-0.6 * len(own & seen)), box))
            seen |= own
        assert found[row][valid[row]].tolist() == [box for _, box in sorted(ranked, reverse=True)[:count]]
    assert not found[~valid].any()


def test_only_nearly_equal_boxes_count_as_duplicates():
    corner, sides = torch.rand(1, 2, 2000) * 30, torch.rand(1, 2, 2000) * 30 + 20
    boxes = torch.cat([corner, corner + sides], 1)
    cell = cells(boxes, torch.tensor([0.15]), torch.rand(1, 4))[0, 0]
    same = (cell[:, None] == cell).fill_diagonal_(False)
    assert same.sum() > 100
    assert box_iou(boxes[0].T, boxes[0].T)[same].min() > 0.6
