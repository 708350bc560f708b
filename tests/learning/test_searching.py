"""How finely and how often a video is searched, and which patches get new tokens."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from device_check import strict_devices
from small_detector import untrained_detector
from torch.utils._pytree import tree_map

from torchtubes.io.video import open_video
from torchtubes.learning.inference import scale, searching
from torchtubes.learning.inference.reusing import KeyFrames, search_between, search_key_frame
from torchtubes.learning.inference.searching import SearchedFrame, Searcher, Sightings
from torchtubes.runtime.precision import set_precision
from torchtubes.streaming.feed import Frame


@pytest.mark.parametrize(
    ("patches", "finer_finds", "length", "chosen"),
    [(1000, 5, 30, 2000), (1000, 3.5, 30, 1000), (1800, 5, 30, 1800), (1000, 5, 2, 1000)],
)
def test_a_finer_search_must_find_clearly_more(monkeypatch, patches, finer_finds, length, chosen):
    monkeypatch.setattr(scale, "_findings", lambda frame, network, count: 3 if count == patches else finer_finds)
    video = open_video(torch.zeros(length, 3, 16, 16, dtype=torch.uint8))
    assert scale.choose_patches(video, None, patches) == chosen


def seen(row, *lefts):
    boxes = torch.tensor([[left, 50.0 * lane, left + 40, 50 * lane + 40] for lane, left in enumerate(lefts)])
    objects = Sightings(boxes, torch.full((len(lefts),), 0.9), *torch.ones(2, len(lefts), 2))
    return SearchedFrame(row, row, row / 50, 14, objects, torch.ones(0, 2))


@pytest.mark.parametrize(
    ("speed", "length", "rows"), [(1, 17, [0, 8, 16]), (6, 17, [*range(0, 17, 2)]), (1, 20, [0, 8, 16, 19])]
)
def test_fast_objects_are_searched_more_often(speed, length, rows):
    stretch = [Frame(0, row, row, row / 50, False, None) for row in range(length)]

    def search(places):
        assert all(at.before.row < at.frame.row < at.after.row for at in places)
        return [seen(at.frame.row, speed * at.frame.row, 0) for at in places]

    ends = seen(0, 0, 0), seen(length - 1, speed * (length - 1), 0)
    assert [found.row for found in searching._search_often_enough(stretch, *ends, search, 0.3)] == rows


def test_fast_objects_that_pass_each_other_are_expected_on_their_own_ways():
    def expected(before, after):
        between = searching._Between(Frame(0, 4, 4, 0, False, None), seen(0, *before), seen(16, *after))
        return {tuple(box[:2]) for box in searching._on_the_way(between).tolist()}

    assert expected((0, 280), (200, 120)) >= {(50, 0), (240, 50)}  # though each ends nearer to the other's start
    assert expected((0, 280), (8, 272)) == {(2, 0), (278, 50)}


def scene(*lefts, pan=0, light=0):
    """20 by 10 patches of faint texture, with a square of two patches at each of ``lefts``."""
    texture = torch.rand(1, 3, 20, 60, generator=torch.Generator().manual_seed(0))
    pixels = light + 60 + 60 * F.interpolate(texture, scale_factor=7, mode="bilinear")[..., pan : pan + 280]
    for left in lefts:
        pixels[:, 0, 56:84, left : left + 28] = 255
    return pixels.byte()


@pytest.fixture
def between(device, monkeypatch):
    """Searches a frame between two keys. Returns which of its patches got new tokens, and its tokens' error."""
    network = set_precision(untrained_detector(heads=1).network, torch.float32).to(device)
    network.head.members[0].output.bias.data[0] = -9  # it finds nothing
    some_tokens = network.backbone.some_tokens

    @torch.no_grad()
    def search(first, frame, last, expected=(), is_brief=True, found_in_keys=False):
        new = torch.zeros(200, dtype=torch.bool, device=device)

        def record(frames, places, *context):
            new[places] = True
            return some_tokens(frames, places, *context)

        monkeypatch.setattr(network.backbone, "some_tokens", record)
        keys = KeyFrames.join(*(search_key_frame(network, key.to(device))[0] for key in (first, last)))
        keys.occupied[..., 1, 1] = found_in_keys
        hints = torch.tensor([0]), torch.tensor(expected).view(1, -1, 4), torch.tensor([is_brief])
        frame, *hints = (part.to(device) for part in (frame, *hints))
        with strict_devices():
            found = search_between(network, frame, keys, *hints)
        return new.view(10, 20).cpu(), (found.tokens - network.backbone(frame))[0].abs().amax(0).cpu()

    return search


def test_before_a_fixed_camera_only_what_neither_key_shows_gets_new_tokens(between):
    new, error = between(scene(14), scene(126), scene(238))
    assert new[4:6, 9:11].all() and new.sum() <= 16
    assert error.max() < 0.05  # also where the square has left, and where it has yet to come


def test_a_change_of_light_needs_no_tokens(between):
    assert not between(scene(), scene(light=30), scene())[0].any()


def test_before_a_travelling_camera_the_scenery_is_searched_only_now_and_then(between):
    frames, box = (scene(), scene(pan=20), scene(pan=40)), [126.0, 56, 154, 84]
    new, _ = between(*frames, expected=box)
    assert new[4:6, 9:11].all() and new.sum() <= 24
    assert between(*frames, expected=box, is_brief=False)[0].float().mean() > 0.8
    assert between(frames[0], scene(126, pan=20), frames[2])[0][4:6, 9:11].all()


def test_what_the_keys_took_for_an_object_is_not_copied_to_where_none_is_expected(between):
    frames = scene(), scene(pan=20), scene(pan=40)
    assert between(*frames, found_in_keys=True)[0][1, 1]
    assert not between(*frames)[0][1, 1]


def searched(network, longest_step_seconds):
    frames = [Frame(0, row, row, row / 2, False, scene(14 + 42 * row)[0]) for row in range(6)]
    wide = torch.tensor([[0.0, 40, 280, 100]])  # as large objects are, which need the frame at half its size
    search = Searcher(network, SimpleNamespace(width=280, height=140), lambda _: wide, longest_step_seconds)
    with torch.no_grad():
        return search(frames[:5], True) + search(frames[4:], False)


def assert_alike(found, expected, tolerance):
    assert [frame.row for frame in found] == [*range(6)]
    for own, other in zip(found, expected, strict=True):
        torch.testing.assert_close(own.objects.scores[:5], other.objects.scores[:5], atol=tolerance, rtol=0)
        torch.testing.assert_close(own.given_embeddings, other.given_embeddings, atol=tolerance, rtol=0)


def test_reused_tokens_give_what_whole_frames_do():
    network = set_precision(untrained_detector(heads=1).network, torch.float32)
    assert_alike(searched(network, 0.3), searched(network, 0), 0.01)


def test_frames_are_searched_whole_if_their_key_overflows(monkeypatch):
    network = set_precision(untrained_detector(heads=1).network, torch.float32)
    with_context = network.backbone.with_context
    monkeypatch.setattr(network.backbone, "with_context", lambda x: tree_map(lambda v: v / 0, with_context(x)))
    assert_alike(searched(network, 0.3), searched(network, 0), 1e-5)
