import pytest
import torch

from torchtubes import TubeExtractor
from torchtubes.demo.scene import make_scene
from torchtubes.extraction.default.overlays import without_text_lines
from torchtubes.motion.stillness import ChangeTest
from torchtubes.streaming.feed import Frame
from torchtubes.streaming.idle import shorten_idle_stretches
from torchtubes.streaming.stream import Step, skip_still_frames, windows
from torchtubes.streaming.window import Windowing

ROOM = make_scene([], length=1, width=48, height=32).frames[0].float()


def kept(pictures, chunk=32, second_video=None, loss=None):
    frames = (
        Frame(int(row >= (second_video or len(pictures))), row, row, row / 25, row == loss, pixels)
        for row, pixels in enumerate(pictures.round().clamp(0, 255).byte())
    )
    return [frame.row for frame in shorten_idle_stretches(frames, 0.12, chunk)]


def test_noise_and_exposure_are_idle(device):
    pictures = ROOM * torch.linspace(1, 1.2, 400)[:, None, None, None] + 3 * torch.randn(400, *ROOM.shape)
    assert kept(pictures.to(device)) == []
    pictures[-1, :, :8, :8] = 0
    assert kept(pictures.to(device)) == [*range(64), 191, *range(335, 400)]


def test_a_short_video_is_always_looked_at_and_an_endless_one_is_not_held_back(monkeypatch):
    assert kept(ROOM.expand(128, -1, -1, -1)) == [*range(128)]
    monkeypatch.setattr("torchtubes.streaming.idle._MAX_WAITING", 64)
    assert kept(ROOM.expand(400, -1, -1, -1)) == [*range(64), 191, *range(336, 400)]


def test_an_idle_video_lists_every_frame_and_has_no_tube():
    tubes = TubeExtractor("offline")(ROOM.byte().expand(130, -1, -1, -1))
    assert (len(tubes), len(tubes.frames)) == (0, 130)


def test_a_frame_that_is_kept_alone_lets_go_of_the_others():
    pictures = ROOM.byte().repeat(400, 1, 1, 1)
    pictures[-1, :, :8, :8] = 0
    frames = [Frame(0, row, row, row / 25, False, pixels) for row, pixels in enumerate(pictures)]
    lone = list(shorten_idle_stretches(frames, 0.12, 32))[64]
    _, after_skip, *_ = skip_still_frames((Step(frame, frame.row == 0, 0) for frame in frames), 0.25)
    assert lone.pixels.untyped_storage().nbytes() == after_skip.frame.pixels.untyped_storage().nbytes() == ROOM.numel()


@pytest.mark.parametrize("chunk", [3, 32, 192])
def test_a_speck_in_one_frame_is_kept_with_its_margins(chunk):
    pictures = ROOM.repeat(320, 1, 1, 1)
    pictures[150, :, 11:14, 21:24] += 15
    assert kept(pictures, chunk) == [*range(64), *range(86, 215), *range(256, 320)]


def test_a_change_too_slow_to_see_between_frames_adds_up():
    pictures = ROOM.repeat(600, 1, 1, 1)
    pictures[:, :, 8:16, 8:16] += torch.linspace(0, 30, 600)[:, None, None, None]
    assert len(kept(pictures)) > 550
    assert kept(pictures, chunk=192) == kept(pictures)


def under_a_clock(length=640, period=25, top=2):
    """The last digit changes with each tick, and another far along its line with every tenth."""
    pictures = make_scene([], length=1, width=48, height=96).frames.float().repeat(length, 1, 1, 1)
    digits = 255 * (torch.rand(10, 6, 4, generator=torch.Generator().manual_seed(0)) > 0.5)
    ticks = torch.arange(length) // period
    for left, shown in ((40, ticks % 10), (16, ticks // 10 % 10)):
        pictures[:, :, top : top + 6, left : left + 4] = digits[shown, None]
    return pictures


def test_a_clock_is_idle():
    assert kept(under_a_clock()) == []


@pytest.mark.parametrize("unlike_a_clock", [{"period": 15}, {"top": 44}])
def test_what_jumps_at_another_rate_or_in_the_middle_is_no_clock(unlike_a_clock):
    assert len(kept(under_a_clock(**unlike_a_clock))) == 640


def test_a_clock_hides_nothing_on_its_digits_or_its_line():
    passing, creeping = under_a_clock(), under_a_clock()
    passing[410:413, :, 3:6, 40:43] = 128
    assert 411 in kept(passing)
    creeping[:, :, 2:8, 26:31] += torch.linspace(0, 40, 640)[:, None, None, None]
    assert len(kept(creeping)) == 640


def test_a_clock_calls_for_no_flow_but_other_hidden_places_do():
    hidden = torch.zeros(1, 1, 256, 64)
    hidden[..., 120:130, :20] = hidden[..., 2:30, :20] = 1
    with_clock = hidden.clone()
    with_clock[..., 236:246, 40:60] = 1
    assert torch.equal(without_text_lines(with_clock), hidden)


def test_only_faint_flicker_is_idle_and_only_in_its_place():
    def flickering(contrast):
        pictures = ROOM.repeat(400, 1, 1, 1)
        pictures[3::7, :, 4:10, 4:10] += contrast
        return pictures

    assert len(kept(flickering(40))) == 400
    pictures = flickering(8)
    assert 250 not in kept(pictures)
    pictures[250, :, 22:28, 36:42] += 8
    assert 250 in kept(pictures)


def test_black_bars_hide_no_faint_object():
    pictures = torch.zeros(320, 3, 32, 48)
    pictures[:, :, 8:24] = 200 + (ROOM[:, 8:24] - 120) / 4
    pictures[150, :, 14:18, 20:24] -= 8
    assert 150 in kept(pictures)


def test_the_frames_round_a_loss_and_between_videos_are_kept():
    assert {149, 150, 299, 300} < set(kept(ROOM.expand(420, -1, -1, -1), second_video=300, loss=150))


def test_every_faint_speck_that_the_method_keeps_counts_as_a_change():
    empty = make_scene([], length=1, width=224, height=128).frames.repeat_interleave(2, 2).repeat_interleave(2, 3)
    specks = [(side, contrast) for side in (3, 4, 6) for contrast in (4, 8, 12, 20, 45)]
    alone = empty.repeat(len(specks), 1, 1, 1)
    frames = empty.repeat(12, 1, 1, 1)
    for number, (side, contrast) in enumerate(specks):
        rows = slice(16 * number + 6, 16 * number + 6 + side)
        alone[number, :, rows, 24 * number + 20 : 24 * number + 20 + side] -= contrast
        for time, frame in enumerate(frames):
            left = 24 * number + 20 + 3 * time
            frame[:, rows, left : left + side] -= contrast
    tubes = TubeExtractor("offline")(frames)
    found = (tubes[tubes.keep].sparse.boxes[:, 3] // 16).long().unique()
    assert 0 < len(found) < len(specks)
    assert all(ChangeTest(empty[0], 0.12, 4)(alone[found], [0.0] * len(found)))


def test_a_left_out_stretch_counts_as_one_skip():
    steps = [Step(Frame(0, row, row, row / 10, False, ROOM), row == 0, 0) for row in (0, 1, 4, 260)]
    [placed] = windows(steps, Windowing(12, 4, 0.25))
    assert placed.window.seconds.diff().tolist() == pytest.approx([0.1, 0.3, 0.35])


def test_objects_are_found_after_an_idle_stretch_that_the_method_never_sees():
    scene = {"width": 96, "height": 64, "pan": (0, 0)}
    empty, busy = make_scene([], length=1, **scene).frames, make_scene(length=12, **scene).frames
    frames, seen = torch.cat([empty.expand(250, -1, -1, -1), busy]), set()
    tubes = TubeExtractor("offline")(frames, explain=lambda explanation: seen.update(explanation.indices))
    assert not seen & set(range(64, 186))
    assert tubes[tubes.keep].visible.tolist() == [[False] * 250 + [True] * 12] * 2
