import itertools

import torch

from torchtubes import TubeExtractor
from torchtubes.demo.scene import SceneObject, make_scene
from torchtubes.evaluation.metrics import score_tubes
from torchtubes.extraction.paper.chains import link_proposals, merge_chains
from torchtubes.extraction.paper.method import _motion_inside, _rank, _split
from torchtubes.motion.tracks import Votes
from torchtubes.ops.boxes import area, iom, iou
from torchtubes.ops.votes import count_votes


def jittered_boxes(length, count):
    """Boxes scattered round three spots, so that there are several tubes."""
    corners = 100 * (torch.arange(count) % 3)[:, None] + 12 * torch.rand(length, count, 2)
    return torch.cat([corners, corners + 25 + 15 * torch.rand(length, count, 2)], 2)


def groups(nodes, edges):
    group = {node: {node} for node in nodes}
    for a, b in edges:
        merged = group[a] | group[b]
        group.update(dict.fromkeys(merged, merged))
    return {frozenset(members) for members in group.values()}


def test_each_box_links_to_its_densest_partner_above_the_threshold(device):
    boxes, sources = jittered_boxes(3, 24), 250 * torch.rand(2, 3000, 2)
    votes = Votes(sources, sources + 1, torch.ones(2, 3000, dtype=torch.bool))
    valid = torch.ones(3, 24, dtype=torch.bool, device=device)
    partners, thresholds = link_proposals(boxes.to(device), valid, Votes(*(v.to(device) for v in votes)), 250**2, 4)
    counts = count_votes(boxes[:-1], boxes[1:], *votes)
    for frame, i in itertools.product(range(2), range(24)):
        box = boxes[frame, i]
        options = [
            (counts[frame, i, j] / (area(box) + area(other))) * (iou(box, other) >= 0.5)
            for j, other in enumerate(boxes[frame + 1])
        ]
        assert partners[frame, i] == (options.index(max(options)) if max(options) >= thresholds[frame].item() else -1)
    assert 0 < (partners >= 0).sum() < 48


def test_chains_merge_as_a_loop_would_merge_them(device):
    length, count = 7, 12
    boxes = jittered_boxes(length, count)
    partners = torch.where(torch.rand(length - 1, count) < 0.65, torch.arange(count), -1)
    nodes = list(itertools.product(range(length), range(count)))
    links = [((t, i), (t + 1, int(partners[t, i]))) for t, i in nodes if t < length - 1 and partners[t, i] >= 0]
    chains = [chain for chain in groups(nodes, links) if len(chain) >= 3]
    overlaps = [
        (a, b)
        for a, b in itertools.combinations(chains, 2)
        if any(p[0] == q[0] and iom(boxes[p], boxes[q]) >= 0.5 for p in a for q in b)
    ]
    expected = [frozenset().union(*tube) for tube in groups(chains, overlaps) if len(tube) >= 2]

    means, spans = (part.cpu() for part in merge_chains(boxes.to(device), partners.to(device), 16))
    assert len(means) == len(expected) >= 2
    for members in expected:
        frames = sorted({frame for frame, _ in members})
        mean = torch.stack([torch.stack([boxes[n] for n in members if n[0] == frame]).mean(0) for frame in frames])
        row = (means[:, frames] - mean).abs().sum((1, 2)).argmin()
        torch.testing.assert_close(means[row, frames], mean)
        assert spans[row].nonzero()[:, 0].tolist() == frames


def test_detection_tubes_are_cut_at_jumps_and_thin_votes():
    tube = torch.tensor([0.0, 0, 10, 10]).repeat(1, 12, 1)
    tube[0, 5:] += 50
    points = tube[0, :, None, :2] + 5
    cast = torch.ones(11, 1, dtype=torch.bool)
    cast[8] = cast[9] = False
    _, spans = _split(tube, Votes(points[:-1], points[1:], cast), torch.full((11,), 1e-3), chunk=4)
    assert [span.nonzero()[:, 0].tolist() for span in spans] == [[0, 1, 2, 3, 4], [5, 6, 7, 8]]


def test_the_composite_comes_first_has_a_proposal_in_every_frame_and_is_the_only_one_kept(device):
    moving = SceneObject(path=((0.3, 0.5), (0.7, 0.5)), size=(0.5, 0.5))
    frames, truth = make_scene([moving], length=16, width=160, height=96)
    extractor, proposals = TubeExtractor("paper", flow="inverse-search", features="hog").to(device), []
    extractor.proposals.register_forward_hook(lambda _, inputs, found: proposals.append(found[0].cpu()))
    tubes = extractor(frames)
    nearest = (2 * tubes.boxes.cpu()[:, :, None] - torch.cat(proposals)).abs().amax(3).amin(2)  # frames are doubled
    assert nearest.max() < 0.01
    assert tubes.keep.tolist() == [True] + [False] * (len(tubes) - 1)
    assert len(tubes) > 1
    assert tubes.visible.all()
    assert score_tubes(tubes, truth).mbao(1) > 0.5


def test_the_composite_is_not_kept_when_it_holds_no_more_motion_than_chance():
    points = 100 * torch.rand(3, 500, 2)
    boxes, cast = torch.tensor([20.0, 20, 70, 70]).expand(4, 4), torch.ones(3, 500, dtype=torch.bool)
    groups = [(boxes[None], torch.full((1, 4), 5.0))] * 3
    scattered, gathered = (
        _rank(groups, _motion_inside(boxes, Votes(places, places, cast), 100**2)).scores
        for places in (points, 30 + points / 3)
    )
    assert 0.5 > scattered[0] > scattered[1] > scattered[2]
    assert gathered[0] > 0.9
