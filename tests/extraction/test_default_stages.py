"""Each stage of the default method, on inputs made for it."""

import pytest
import torch
import torch.nn.functional as F

from torchtubes import DefaultSettings
from torchtubes.demo.scene import SceneObject, make_scene
from torchtubes.errors import InputError
from torchtubes.extraction.default.bars import without_bars
from torchtubes.extraction.default.candidates import Candidates, find_candidates
from torchtubes.extraction.default.choice import choose_sightings
from torchtubes.extraction.default.duplicates import is_duplicate
from torchtubes.extraction.default.evidence import Evidence, Reading
from torchtubes.extraction.default.fixed_camera import find_view
from torchtubes.extraction.default.holding import hold_resting
from torchtubes.extraction.default.moving_camera import outline_evidence
from torchtubes.extraction.default.overlays import is_overlay
from torchtubes.extraction.default.saliency import motion_saliency
from torchtubes.extraction.default.scoring import log_odds, score_terms
from torchtubes.extraction.default.shadows import light_ratios, shade_bins, sharply_outlined, without_cast_shadows
from torchtubes.extraction.default.sharpening import sharpen
from torchtubes.extraction.default.tracks import WindowTracks, smooth_boxes, visible_frames
from torchtubes.motion.compensation import half_size_colours, measure_motion
from torchtubes.ops.boxes import shift
from torchtubes.ops.images import box_blur
from torchtubes.streaming.window import Window, WindowTubes

HEIGHT, WIDTH = 96, 160
SETTINGS = DefaultSettings()


def frames_of(length=4, **options):
    return make_scene([], **{"length": length, "width": WIDTH, "height": HEIGHT, "pan": (0, 0)} | options).frames


def evidence_of(probability, stride=1, witness="background", **fields):
    cameras = torch.eye(3).expand(len(probability) - 1, 3, 3)
    return Evidence(
        witness, probability, probability, stride, (Reading(0.4, 0, 0), Reading(0.8, 6, 0)), cameras, **fields
    )


def blank(length, stride=1, channels=1):
    return torch.zeros(length, channels, HEIGHT // stride, WIDTH // stride)


def tracks_of(starts, steps, length, known=None):
    steps = torch.tensor(steps).float()
    boxes = shift(torch.tensor(starts).float()[:, None], steps[:, None] * torch.arange(length)[:, None])
    known = torch.ones(boxes.shape[:2], dtype=torch.bool) if known is None else known
    return WindowTracks(boxes, known, 0.8 * known, torch.cat([steps, -steps], 1)[:, None].expand_as(boxes))


@pytest.mark.parametrize("fill", ["black", "blurred", "none"])
def test_margins_are_cut_off_whether_black_or_blurred(fill):
    frames = frames_of()
    behind = box_blur(box_blur(255.0 - frames.flip(3), 12), 12).byte() // 3
    if fill != "none":
        frames[..., :40], frames[..., -40:] = (behind[..., :40], behind[..., -40:]) if fill == "blurred" else (0, 0)
    _, scale, offset = without_bars(frames)
    assert offset.tolist() == pytest.approx([0] * 4 if fill == "none" else [41, 0, 41, 0], abs=1)
    assert float(scale[0] * WIDTH + 2 * offset[0]) == pytest.approx(WIDTH)


def test_a_soft_picture_has_no_margins():
    assert not without_bars(F.interpolate(frames_of().float(), scale_factor=3.0, mode="bicubic").byte())[2].any()


def test_a_camera_that_shakes_is_fixed_and_one_that_drifts_is_not():
    shaken = torch.stack([frame.roll(step, 2) for frame, step in zip(frames_of(8), [0, 4, -4, 2] * 2, strict=True)])
    view = find_view(shaken, 4)
    assert view.poses[:, 0, 2].tolist() == pytest.approx([0, 4, -4, 2] * 2, abs=0.3)
    assert find_view(frames_of(8, pan=(1.5, 0)), 4) is None
    assert find_view(torch.zeros(4, 3, HEIGHT, WIDTH, dtype=torch.uint8), 4) is not None


def test_a_soft_patch_of_light_has_no_outline():
    images = blank(1, channels=3)
    images[..., 30:60, 20:50] = images[..., 30:60, 100:130] = 0.2
    images[..., 80:] = box_blur(box_blur(images[..., 80:], 12), 12)
    outlined = sharply_outlined(light_ratios(images + 0.4, torch.full_like(images, 0.4)))
    assert outlined[0, 0, 22, 17] == 1
    assert outlined[0, 0, 22, 57] < 0.3


@pytest.mark.parametrize(("body", "stays"), [(0.9, False), (0.25, True)])
def test_a_low_dark_part_is_a_shadow_unless_the_body_is_as_dark(body, stays):
    images, probability = blank(2, channels=3) + 0.5, blank(2)
    images[..., 20:70, 20:50], images[..., 62:70, 50:80] = body, 0.25
    probability[images[:, :1] != 0.5] = 1
    left = without_cast_shadows(probability, shade_bins(light_ratios(images, torch.full_like(images, 0.5))), 0.4, 2)
    assert left[..., 20:70, 20:50].min() == 1
    assert left[..., 62:70, 54:80].mean() == stays


def test_every_blob_is_a_candidate_however_many():
    probability = blank(2)
    probability.view(2, 1, 8, 12, 16, 10)[:, :, :, :4, :, :4] = 1
    boxes, quality = find_candidates(evidence_of(probability), 4, SETTINGS)
    assert ((quality > 0) & (boxes[..., 3] - boxes[..., 1] == 4)).sum(1).tolist() == [128, 128]
    assert [10, 12, 14, 16] in boxes[0].tolist()


@pytest.mark.parametrize(("splits", "best"), [(2, [[20, 20, 39, 60], [39, 20, 58, 60]]), (0, [[20, 20, 58, 60]])])
def test_neighbours_that_touch_are_offered_apart(splits, best):
    probability = blank(2)
    probability[..., 20:60, 20:36] = probability[..., 20:60, 42:58] = probability[..., 40:43, 36:42] = 1
    boxes, _ = find_candidates(evidence_of(probability), 4, DefaultSettings(max_splits=splits))
    torch.testing.assert_close(
        torch.tensor(sorted(boxes[0, : len(best)].tolist())), torch.tensor(best) * 1.0, atol=4, rtol=0
    )


def test_the_frames_around_outvote_a_part_that_looks_better_in_one():
    boxes = torch.tensor([[10.0, 10, 40, 70], [10, 10, 40, 25]]).repeat(5, 1, 1)
    quality = torch.tensor([[0.7, 0.0]] * 2 + [[0.4, 0.9]] + [[0.7, 0.0]] * 2)
    chosen = choose_sightings(Candidates(boxes, quality), evidence_of(blank(5)), 4)
    assert chosen.frames.tolist() == list(range(5))
    assert (chosen.boxes[:, 3] == 70).all()


def test_smoothing_drops_an_outlier_without_lagging():
    tracks = tracks_of([[10, 10, 30, 50]], [[6, 0]], 12)
    true = tracks.boxes.clone()
    tracks.boxes[0, 5, 3] = 25
    torch.testing.assert_close(smooth_boxes(tracks, evidence_of(blank(12))), true, atol=0.01, rtol=0)


@pytest.mark.parametrize(("rate", "covered", "filled"), [(5, False, False), (5, True, True), (60, False, True)])
def test_a_gap_is_filled_if_it_is_brief_or_the_foreground_covers_it(rate, covered, filled):
    known = torch.tensor([[0, 1, 1, 0, 0, 0, 1, 1, 0]]).bool()
    tracks, probability = tracks_of([[10, 10, 30, 50]], [[0, 0]], 9, known), blank(9)
    probability[known[0] | covered] = 1
    window = Window(None, torch.arange(9) / rate, list(range(9)), 0)
    visible = visible_frames(tracks, tracks.boxes, window, evidence_of(probability))
    assert visible[0].tolist() == [False, True, True, filled, filled, filled, True, True, False]


def test_a_box_is_held_while_its_object_rests_and_ends_when_it_has_gone():
    frames, probability = frames_of(12), blank(12, 2)
    frames[:9, :, 20:60, 40:80] = frames_of(1, seed=4)[..., :40, :40] // 2
    probability[:4, :, 10:30, 20:40] = 1
    tracks = tracks_of([[40, 20, 80, 60]], [[0, 0]], 12, torch.arange(12)[None] < 4)
    evidence = evidence_of(probability, 2, "flow", flows=blank(12, 2, 4))
    assert hold_resting(tracks, torch.tensor([True]), frames, evidence, 4).frames.tolist() == list(range(9))
    assert hold_resting(tracks, torch.tensor([False]), frames, evidence, 4).frames.tolist() == list(range(4))


def test_a_tube_that_is_mostly_part_of_a_better_one_is_a_duplicate():
    tracks = tracks_of([[10, 10, 40, 70], [12, 10, 38, 25], [90, 10, 120, 70]], [[2, 0], [2, 0], [-8, 0]], 20)
    scores = torch.tensor([0.9, 0.6, 0.6])
    tubes = WindowTubes(tracks.boxes, tracks.known, scores[:, None].expand(-1, 20), scores)
    assert is_duplicate(tubes).tolist() == [False, True, False]


@pytest.mark.parametrize(("scores", "length"), [((0.55, 0.45), 6), ((0.9, 0.7), 14)])
def test_a_kept_tube_does_not_give_way_to_a_longer_but_worse_one(scores, length):
    tracks = tracks_of([[10, 10, 40, 70]] * 2, [[2, 0]] * 2, 20)
    scores, visible = torch.tensor(scores), torch.arange(20) < torch.tensor([[length], [20]])
    assert not is_duplicate(WindowTubes(tracks.boxes, visible, scores[:, None].expand(-1, 20), scores))[0]


def test_gaps_and_changes_of_shape_are_measured():
    tracks = tracks_of([[10, 10, 30, 50]] * 3, [[2, 0]] * 3, 16)
    boxes, known = tracks.boxes.clone(), tracks.known.clone()
    known[1, 4:12] = False
    boxes[2, 8:, 2] += 20
    nothing = WindowTubes.none(0, boxes.device)
    terms = score_terms(tracks._replace(known=known), boxes, evidence_of(blank(16)), nothing)
    assert terms["gaps"].tolist() == [0, 0.5, 0]
    assert terms["reshaping"].tolist() == pytest.approx([0, 0, 0.347], abs=0.001)


def test_only_what_travels_is_kept_which_is_remembered_while_it_rests():
    tracks = tracks_of([[10, 10, 30, 40]] * 2 + [[90, 10, 110, 40]], [[0, 0], [0, 3], [0, 0]], 16)
    previous = WindowTubes(tracks.boxes[2:, :4], tracks.known[2:, :4], tracks.quality[2:, :4], torch.ones(1))
    odds = log_odds(score_terms(tracks, tracks.boxes, evidence_of(blank(16)), previous), "background")
    assert (odds > 0).tolist() == [False, True, True]


@pytest.mark.parametrize(("count", "step", "weather"), [(8, (1, 6), True), (8, (6, 1), False), (2, (1, 6), False)])
def test_many_specks_that_fall_are_weather_but_a_walker_among_them_is_not(count, step, weather):
    starts = [[12 * n, 0, 12 * n + 4, 6] for n in range(count + 1)]
    tracks = tracks_of(starts, [step] * count + [(1, 0)], 8)
    terms = score_terms(tracks, tracks.boxes, evidence_of(blank(8)), WindowTubes.none(0, "cpu"))
    assert terms["weather"].tolist() == [weather] * count + [False]


def test_what_stays_in_a_corner_while_the_scene_passes_is_an_overlay():
    tracks = tracks_of([[5, 5, 25, 15], [70, 40, 90, 60], [5, 70, 25, 90]], [[0, 0], [0, 0], [1, 0]], 20)
    cameras = torch.tensor([[1.0, 0, 3], [0, 1, 0], [0, 0, 1]]).expand(19, 3, 3)
    assert is_overlay(tracks.boxes, tracks.known, cameras, HEIGHT, WIDTH).tolist() == [True, False, False]


def test_saliency_marks_what_moves_against_a_pan():
    flow = blank(5, 2, 2)
    flow[:, 0] = -2
    flow[:, 0, 16:32, 32:48] = 0
    colours = half_size_colours(frames_of(6, pan=(2, 0)))
    forward, backward = measure_motion(colours, flow, -flow, torch.Generator(), 4)
    assert forward.cameras[:, 0, 2].tolist() == pytest.approx([-2] * 5, abs=0.1)
    saliency = motion_saliency(colours, forward, backward, 4)
    assert saliency[..., 9:15, 17:23].min() > 0.8
    assert saliency[..., :7, :].max() < 0.1


def test_sharpening_completes_an_object_by_its_colour():
    thing = SceneObject(path=[(0.5, 0.5)], size=(0.5, 0.5))
    colours = half_size_colours(make_scene([thing], length=2, width=WIDTH, height=HEIGHT).frames)
    inside = colours[:, 1:2] > 0.3
    saliency = F.avg_pool2d(inside.float(), 2)
    saliency[..., 14:, :] = 0  # its lower third shows no motion
    probability, _ = sharpen(colours, saliency, torch.eye(3).double().expand(2, 3, 3), 4)
    assert probability[..., 29:, :][inside[..., 29:, :]].mean() > 0.5
    assert probability[~inside].mean() < 0.05


def test_only_a_sharp_outline_encloses_an_object():
    frames = box_blur(box_blur(frames_of(2).float(), 6), 6).byte()
    frames[..., 40:, 60:90] = 10  # it stands on the picture's lower edge
    probability = outline_evidence(frames, evidence_of(blank(2, 2), 2), 4).probability
    assert probability[..., 23:, 33:42].min() > 0.8
    assert probability[..., :27].max() < 0.2


@pytest.mark.parametrize("change", [{"min_contrast": -1}, {"max_splits": 1.5}, {"window_frames": 30}])
def test_bad_settings_are_named(change):
    with pytest.raises(InputError, match=next(iter(change))):
        DefaultSettings(**change)
