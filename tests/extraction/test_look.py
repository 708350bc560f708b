"""Appearance in the default method, with a stand-in for DINOv2 whose tokens are colours."""

import pytest
import torch
import torch.nn.functional as F
from small_dino import small_network

from torchtubes import TubeExtractor
from torchtubes.appearance.attention import DinoAppearance
from torchtubes.extraction.default.appearance import carry
from torchtubes.extraction.default.evidence import Evidence, Reading
from torchtubes.extraction.default.look import key_frames
from torchtubes.extraction.default.method import DefaultMethod
from torchtubes.ops.boxes import iou
from torchtubes.runtime.precision import set_precision

LENGTH, HEIGHT, WIDTH = 13, 128, 192  # a size that is doubled for the work
RED, BLUE = (220, 30, 30), (30, 30, 220)


class Colours(torch.nn.Module):
    """Attends to what is red, or to nothing."""

    def __init__(self, attentive=True):
        super().__init__()
        self.attentive, self.frames_seen = attentive, 0

    def forward(self, frames):
        self.frames_seen += len(frames)
        colours = F.avg_pool2d(frames / 255, 16)
        redness = (colours[:, :1] - colours[:, 1:2]).clamp(min=0)
        return 20 * colours, 0.5 + 10 * redness * self.attentive


def sliding(left, top, width, height, speed=2):
    """A box in each frame, going right."""
    return torch.tensor([left, top, left + width, top + height]) + torch.arange(LENGTH)[:, None] * torch.tensor(
        [speed, 0] * 2
    )


def painted(*things):
    frames = torch.randint(100, 140, (1, 1, HEIGHT, WIDTH), dtype=torch.uint8).repeat(LENGTH, 3, 1, 1)
    for boxes, colour in things:
        for frame, (left, top, right, bottom) in zip(frames, boxes.tolist(), strict=True):
            frame[:, top:bottom, left:right] = torch.tensor(colour)[:, None, None]
    return frames


def extract(frames, moving, appearance, witness="flow", clear=True):
    """The tubes when motion shows in the boxes ``moving``. Unless it is ``clear``, its readings disagree."""
    probability = torch.zeros(LENGTH, 1, HEIGHT, WIDTH)
    for boxes in moving:
        for mask, (left, top, right, bottom) in zip(probability, boxes.tolist(), strict=True):
            mask[:, top:bottom, left:right] = 0.9
    readings = tuple(Reading(threshold, 0, 0) for threshold in ((0.5,) if clear else (0.5, 0.6, 0.95, 0.95, 0.95)))
    flows = torch.tensor([4.0, 0, -4, 0])[:, None, None] * torch.ones_like(probability) if witness == "flow" else None
    evidence = Evidence(witness, probability, probability, 2, readings, torch.eye(3).expand(LENGTH - 1, 3, 3), flows)
    method = DefaultMethod(witnesses=lambda *_: [evidence])
    return TubeExtractor("offline", method=method, appearance=appearance)(frames)


def overlaps(tubes, boxes):
    return (iou(tubes.boxes, boxes.float()) * tubes.visible).mean(1)


def test_a_body_is_completed_and_its_reflection_left_out():
    body, reflection = sliding(30, 16, 48, 64), sliding(30, 80, 48, 32)
    frames, moving = painted((body, RED), (reflection, BLUE)), [sliding(30, 48, 48, 64)]
    assert overlaps(extract(frames, moving, "none", clear=False), body).max() < 0.4
    tubes = extract(frames, moving, Colours(), clear=False)
    assert tubes.keep.sum() == 1
    assert overlaps(tubes, body)[0] > 0.85


def test_before_a_fixed_camera_few_frames_judge_the_tubes():
    thing, stain, marking = sliding(20, 16, 32, 32, speed=8), sliding(110, 80, 40, 40), sliding(16, 80, 32, 32)
    frames, appearance = painted((thing, RED), (stain, (90, 90, 90)), (marking, RED)), Colours()
    before, after = (extract(frames, [thing, stain, marking], stage, "background") for stage in ("none", appearance))

    def gain(boxes):
        old, new = (tubes.scores[overlaps(tubes, boxes).argmax()].logit() for tubes in (before, after))
        return new - old

    assert gain(thing) > 0.5 > -0.5 > gain(stain)
    assert gain(marking) < 0  # it draws as much attention, but hardly leaves its place
    assert appearance.frames_seen == 2


def test_a_speck_that_draws_all_the_attention_costs_the_walkers_nothing():
    speck, walkers = sliding(16, 104, 16, 16, speed=8), [sliding(8, top, 40, 40, speed=8) for top in (4, 52)]
    frames = painted((speck, RED), *((walker, BLUE) for walker in walkers))
    before, after = (extract(frames, [speck, *walkers], stage, "background") for stage in ("none", Colours()))
    for walker in walkers:
        old, new = (tubes.scores[overlaps(tubes, walker).argmax()].logit() for tubes in (before, after))
        assert new > old - 0.1 > 0


def test_before_a_fixed_camera_a_faint_body_is_found_by_its_look():
    body = sliding(30, 16, 96, 64)
    frames, head = painted((body, RED)), [sliding(102, 32, 24, 24)]
    assert not extract(frames, head, "none", "background", clear=False).keep.any()
    tubes = extract(frames, head, Colours(), "background", clear=False)
    assert overlaps(tubes[tubes.keep], body).tolist() == [pytest.approx(0.9, abs=0.1)]


@pytest.mark.parametrize(("colour", "kept"), [(RED, 2), (BLUE, 1)])
def test_what_stays_in_one_place_is_kept_only_if_it_looks_like_what_travels(colour, kept):
    walker, sitter = sliding(20, 16, 32, 32), sliding(128, 80, 32, 32)[:1].expand(LENGTH, 4)
    frames = painted((walker, RED), (sitter, colour))
    assert extract(frames, [walker, sitter], Colours(), "background").keep.sum() == kept


def test_a_blob_that_only_stretches_scores_less_unless_the_border_cuts_it():
    def score(left):
        blob = sliding(left, 40, 8, 24, speed=4)
        blob[:, 0] = left
        return extract(painted((blob, RED)), [blob], "none", "background").scores[0]

    assert 0 < score(40).logit() < score(0).logit() - 0.3  # it may be coming nearer, and so is still kept


def test_what_hardly_moves_and_draws_no_attention_scores_less_for_its_look():
    thing = sliding(30, 16, 64, 64)
    frames = painted((thing, RED))
    sure, doubtful = (extract(frames, [thing], Colours(clear), clear=clear).scores[0] for clear in (True, False))
    assert doubtful.logit() < sure.logit() - 2


def test_no_frame_is_looked_at_where_nothing_moves():
    appearance = Colours()
    assert len(extract(painted((sliding(30, 16, 48, 64), RED)), [], appearance)) == 0
    assert appearance.frames_seen == 0


@pytest.mark.parametrize("length", [2, 7, 8, 15])
def test_maps_are_carried_along_the_flow_to_every_frame(length, device):
    truth = torch.zeros(length, 1, 4, 32, device=device)
    for frame in range(length):
        truth[frame, ..., 5 + frame] = 1
    flows = torch.tensor([1.0, 0, -1, 0], device=device)[:, None, None] * torch.ones_like(truth)
    keys = key_frames(length, True, device)
    torch.testing.assert_close(carry(truth[keys], keys, flows), truth, atol=1e-4, rtol=0)


def test_attention_is_that_of_timms_class_token(device):
    network = small_network().to(device)
    attention = network.blocks[0].attn
    attention.qkv.weight.data *= 5
    attention.fused_attn, seen = False, []
    attention.attn_drop.register_forward_hook(lambda _, __, weights: seen.append(weights))
    appearance = set_precision(DinoAppearance(network).to(device), torch.float32)
    frames = torch.randint(256, (2, 3, 42, 70), dtype=torch.uint8, device=device)
    network((frames - appearance.mean) / appearance.std)
    expected = seen[0][:, :, 0, 1:]
    expected = (expected / expected.mean(2, keepdim=True)).mean(1)
    torch.testing.assert_close(appearance(frames)[1].flatten(1), expected, atol=1e-4, rtol=0)
