"""The default method on generated scenes whose truth is known."""

import pytest
import torch

from torchtubes import DefaultMethod, DefaultSettings, TubeExtractor
from torchtubes.demo.scene import TWO_OBJECTS, SceneObject, make_scene
from torchtubes.evaluation.metrics import score_tubes

WIDTH, HEIGHT = 160, 96


def scene(objects, **options):
    return make_scene(objects, **{"length": 20, "width": WIDTH, "height": HEIGHT, "pan": (1.0, 0.2)} | options)


def walker(*xs, y=0.5, size=(0.3, 0.3)):
    return SceneObject(path=[(x, y) for x in xs], size=size)


@pytest.fixture(scope="module")
def extract():
    return TubeExtractor("offline")


def assert_one_tube_each(tubes, truth, overlap=0.8):
    scores = score_tubes(tubes[tubes.keep], truth)
    assert int(tubes.keep.sum()) == len(truth.ids)
    assert min(scores.baos()) > overlap
    assert scores.precision > 0.9


def with_bars(frames):
    frames[:, :, :14] = frames[:, :, -14:] = frames[..., :16] = frames[..., -16:] = 0
    return frames


def with_logo(frames, opacity=1.0):
    logo = (torch.rand(5, 9) > 0.5).repeat_interleave(3, 0).repeat_interleave(3, 1) * 255.0
    frames[:, :, 6:21, 125:152] = frames[:, :, 6:21, 125:152].lerp(logo, opacity)
    return frames


def with_digit(frames):
    """A 1, which turns into a 7 and then a 0."""
    frames[:, :, 6:26, 120:140] = 0
    frames[:, :, 9:23, 133:136] = frames[12:, :, 9:12, 125:136] = 255
    frames[16:, :, 9:23, 125:128] = frames[16:, :, 20:23, 125:136] = 255
    return frames


NO_OBJECT = {
    "clock": ({"pan": (0, 0), "noise": 3}, with_digit),
    "pan": ({"pan": (3, 1)}, None),
    "zoom": ({"pan": (0, 0), "zoom": 1.4}, None),
    "sensor noise": ({"pan": (0, 0), "noise": 20}, None),
    "pure noise": ({}, lambda frames: 255 * torch.rand_like(frames)),
    "flicker": ({}, lambda frames: frames * (0.6 + 0.8 * torch.rand(len(frames), 1, 1, 1))),
    "fade": ({"noise": 3}, lambda frames: frames * torch.linspace(1, 0, len(frames)).view(-1, 1, 1, 1)),
    "black bars": ({"pan": (2, 1)}, with_bars),
    "logo": ({"pan": (2, 1)}, with_logo),
    "faint logo on a zoom": ({"pan": (0, 0), "zoom": 1.4}, lambda frames: with_logo(frames, 0.5)),
}


@pytest.mark.parametrize("case", NO_OBJECT)
def test_no_tube_is_kept_without_an_object(case, extract):
    options, change = NO_OBJECT[case]
    frames = scene([], **options).frames.float()
    assert not extract((change(frames) if change else frames).clamp(0, 255).byte()).keep.any()


@pytest.mark.parametrize("preset", ["offline", "paper"])
@pytest.mark.parametrize("gain", [0, 1])
def test_a_clip_in_which_nothing_moves_gives_zero_tubes(preset, gain):
    extractor = TubeExtractor(preset, flow="inverse-search", features="hog")
    assert len(extractor(scene([], pan=(0, 0), length=6).frames * gain)) == 0


ONE_TUBE_EACH = {
    "two objects": (TWO_OBJECTS, {}),
    "followed by the camera": ([walker(0.5, 0.5)], {"pan": (2, 0)}),
    "half of the frame": ([walker(0.42, 0.58, size=(1.3, 0.9))], {}),
    "small": ([walker(0.3, 0.6, size=(0.11, 0.11))], {}),
    "low frame rate": ([walker(0.1, 0.9, size=(0.25, 0.25))], {"length": 10}),
    "stands still": ([walker(0.2, 0.5, 0.5, 0.5, 0.8)], {"length": 50, "pan": (0, 0)}),
    "crossing": ([walker(0.15, 0.85, y=0.45), walker(0.85, 0.15, y=0.58)], {"length": 40}),
}


@pytest.mark.parametrize("case", ONE_TUBE_EACH)
def test_each_object_gets_one_tight_tube(case, extract, device):
    objects, options = ONE_TUBE_EACH[case]
    frames, truth = scene(objects, **options)
    tubes = extract.to(device)(frames)
    extract.cpu()
    assert_one_tube_each(tubes, truth, 0.6 if case == "small" else 0.8)
    assert all(((scores >= 0) & (scores <= 1)).all() for scores in (tubes.scores, tubes.box_scores))


def test_boxes_are_right_between_black_bars(extract):
    frames, truth = scene([walker(0.3, 0.7)])
    assert_one_tube_each(extract(with_bars(frames)), truth)


def test_a_plain_object_on_a_plain_backdrop_is_not_the_camera(extract):
    frames = torch.zeros(20, 3, HEIGHT, WIDTH, dtype=torch.uint8)
    for index, frame in enumerate(frames):
        frame[:, 40:56, 20 + 4 * index : 36 + 4 * index] = 255
    tubes = extract(frames)
    assert int(tubes.keep.sum()) == 1
    assert tubes.boxes[0, 10].tolist() == pytest.approx([60, 40, 76, 56], abs=2)


def test_a_tube_starts_and_ends_with_its_object(extract):
    frames, truth = scene([walker(-0.5, 1.5)], length=40)
    tubes = extract(frames)
    assert_one_tube_each(tubes, truth)
    assert (tubes.visible[0] != truth.visible[0]).sum() <= 3


def test_a_hidden_object_keeps_its_tube_and_has_no_box_meanwhile(extract):
    frames, _ = scene([walker(0.1, 0.9, size=(0.22, 0.3))], length=56, pan=(0, 0))
    frames[..., 60:102] = scene([], length=1, width=42, seed=5).frames // 2
    tubes = extract(frames)
    assert int(tubes.keep.sum()) == 1
    assert tubes.visible[0, :15].all()
    assert tubes.visible[0, -15:].all()
    assert not tubes.visible[0, 26:31].any()


def test_with_a_number_of_objects_a_hidden_one_has_a_box_in_every_frame():
    frames, _ = scene([walker(0.1, 0.9, size=(0.22, 0.3))], length=40, pan=(0, 0))
    frames[..., 60:102] = scene([], length=1, width=42, seed=5).frames // 2
    tubes = TubeExtractor("offline", objects=1)(frames)
    assert (tubes.keep.tolist(), tubes.settings["objects"]) == ([True], 1)
    assert tubes.visible.all()
    assert 60 < tubes.boxes[0, 20, ::2].mean() < 102


def test_no_tube_crosses_a_cut(extract):
    shots = [scene([walker(0.2, 0.5)], length=12).frames, scene([walker(0.5, 0.8)], length=12, seed=3).frames]
    tubes = extract(torch.cat(shots))
    spans = sorted((int(row.nonzero().min()), int(row.nonzero().max())) for row in tubes.visible[tubes.keep])
    assert spans == [(0, 11), (12, 23)]


@pytest.mark.parametrize("pan", [0, 0.6])
def test_identities_carry_across_windows_even_while_an_object_rests(pan):
    extractor = TubeExtractor("offline", method=DefaultMethod(DefaultSettings(window_frames=20, overlap_frames=8)))
    objects = [walker(0.2, 0.5, 0.5, 0.5, 0.5, 0.8, y=0.25), walker(0.9, 0.1, y=0.75)]
    frames, truth = scene(objects, length=72, pan=(pan, 0))
    assert_one_tube_each(extractor(frames), truth)


def test_ten_pixels_in_720p_are_found(extract):
    frames = scene([], length=1, width=1280, height=720).frames.repeat(16, 1, 1, 1)
    for index, frame in enumerate(frames):
        frame[:, 300:310, 600 + 6 * index : 610 + 6 * index] = 240
    tubes = extract(frames)
    assert int(tubes.keep.sum()) == 1
    assert tubes.boxes[0, 8].tolist() == pytest.approx([648, 300, 658, 310], abs=2.5)


def test_an_object_that_creeps_is_found_in_few_frames_and_boxed_in_all(extract):
    frames, truth = scene([walker(0.46, 0.54)], length=70, pan=(0, 0))
    steps = []
    assert_one_tube_each(extract(frames, explain=steps.append), truth)
    assert len(steps[0].indices) < 30


def test_boxes_stay_tight_when_the_lights_are_dimmed(extract):
    frames, truth = scene(TWO_OBJECTS, length=40, pan=(0, 0), width=320, height=180)
    frames[20:] = (0.4 * frames[20:]).byte()
    assert score_tubes(extract(frames), truth, iou=0.75).f1 > 0.9
