import pytest
import torch
from torchvision.ops import box_iou

from torchtubes import DefaultSettings, TubeExtractor
from torchtubes.demo.scene import make_scene
from torchtubes.extraction.default.specks import with_specks
from torchtubes.io.video import open_video
from torchtubes.ops.images import halve
from torchtubes.streaming.feed import Frame, Reading, feed
from torchtubes.streaming.idle import shorten_idle_stretches
from torchtubes.streaming.window import Window, WindowTubes

LENGTH = 16
SCENE = make_scene([], length=1, width=256, height=192).frames
TIMES = torch.arange(LENGTH)


def painted(corners, scene=SCENE, side=3):
    """Dark squares, from their (x, y) in each frame: Tensor[N, T, 2]."""
    frames = scene.expand(corners.shape[1], -1, -1, -1).clone()
    for path in corners.tolist():
        for frame, (x, y) in zip(frames, path, strict=True):
            frame[:, y : y + side, x : x + side] //= 3
    return frames


def line(x, y, across, down):
    return torch.stack([x + across * TIMES, y + down * TIMES], 1)[None]


def squares(corners, side=3):
    return torch.cat([corners, corners + side], 2).float()


def kept_boxes(fine, others=None):
    """In pixels of the fine frames."""
    seconds = torch.arange(LENGTH, device=fine.device) / 25
    window = Window(halve(fine).round().byte(), seconds, TIMES.tolist(), 0, fine.unbind())
    tubes = with_specks(others or WindowTubes.none(LENGTH, fine.device), window, 4, DefaultSettings())
    return 2 * tubes.boxes[tubes.scores >= 0.5].cpu()


def test_slow_and_fast_specks_are_boxed_to_a_pixel(device):
    corners = torch.cat([line(20, 30, 1, 0), line(10, 150, 6, -2)])
    boxes = kept_boxes(painted(corners).to(device))
    torch.testing.assert_close(boxes[boxes[:, 0, 1].argsort()], squares(corners), atol=0.9, rtol=0)


def test_a_speck_is_boxed_where_a_shaking_camera_shows_it():
    corners, jolts = line(40, 60, 3, 1), 2 * torch.stack([TIMES % 3, TIMES % 2], 1)
    frames = [frame[:, y : y + 176, x : x + 240] for frame, (x, y) in zip(painted(corners), jolts, strict=True)]
    torch.testing.assert_close(kept_boxes(torch.stack(frames)), squares(corners - jolts), atol=0.9, rtol=0)


@pytest.mark.parametrize(
    "corners",
    [
        line(50, 50, 0, 0) + 2 * (TIMES % 4)[:, None],
        line(50, 50, 1, 0) + 6 * (TIMES % 2)[:, None],
        torch.cat([line(20 + 30 * number, 10, 0, 5) for number in range(7)]),
    ],
    ids=["in place", "zigzag", "snow"],
)
def test_what_does_not_move_as_an_object_is_not_kept(corners):
    assert len(kept_boxes(painted(corners))) == 0


def test_a_speck_in_stirring_surroundings_is_not_kept():
    leaves = SCENE.repeat(LENGTH, 1, 1, 1)
    stir = 16 * (torch.rand(LENGTH, 1, 10, 20, generator=torch.Generator().manual_seed(0)) > 0.75)
    leaves[..., 30:70, 20:100] += stir.byte().repeat_interleave(4, 2).repeat_interleave(4, 3)
    assert len(kept_boxes(painted(line(30, 48, 3, 0), leaves))) == 0


@pytest.mark.parametrize(("margin", "expected"), [(2, 0), (12, 12)])
def test_a_speck_replaces_its_blurred_box_but_not_an_object_that_it_is_part_of(margin, expected):
    corners, ones = line(40, 60, 3, 1), torch.ones(1, LENGTH)
    other = WindowTubes(squares(corners - margin, 3 + 2 * margin) / 2, ones.bool(), ones, ones[:, 0])
    boxes = kept_boxes(painted(corners), other)
    torch.testing.assert_close(boxes, squares(corners - expected, 3 + 2 * expected), atol=0.9, rtol=0)


def test_a_speck_that_only_the_fine_frames_show_is_not_idle():
    fine = SCENE[..., :32, :48].repeat(320, 1, 1, 1)
    fine[150, :, 11:14, 21:24] += 20
    frames = [Frame(0, row, row, row / 25, False, halve(part).byte(), part) for row, part in enumerate(fine)]
    assert 150 in [frame.row for frame in shorten_idle_stretches(frames, 0.12, 32)]
    assert not list(shorten_idle_stretches([frame._replace(fine=None) for frame in frames], 0.12, 32))


def test_video_near_the_working_size_gets_no_fine_frames():
    video = open_video(torch.zeros(1, 3, 720, 1280, dtype=torch.uint8))
    [[frame]] = feed([Reading(video)], torch.device("cpu"), fine=True)
    assert frame.fine is None


def test_a_lone_speck_in_a_large_video_is_kept():
    scene = make_scene([], length=1, width=448, height=256).frames.repeat_interleave(4, 2).repeat_interleave(4, 3)
    corners = line(300, 400, 7, 3)[:, :12]
    tubes = TubeExtractor("offline")(painted(corners, scene, side=6))
    [boxes] = tubes[tubes.keep].boxes
    assert box_iou(boxes, squares(corners, 6)[0]).diagonal().min() > 0.6
