import pytest
import torch

from torchtubes.io.video import open_video
from torchtubes.streaming.feed import Frame, Reading
from torchtubes.streaming.stitch import Stitcher
from torchtubes.streaming.stream import Step, compare_frames, skip_still_frames, windows
from torchtubes.streaming.window import Windowing, WindowTubes


def frame(index, rate=25, video=0, after_loss=False, pixels=None):
    return Frame(video, index, index, index / rate, after_loss, torch.tensor(index) if pixels is None else pixels)


def test_windows_overlap_within_shots_and_never_across():
    steps = [Step(frame(index, video=index >= 34), index in (0, 25, 26, 34), 1.0) for index in range(37)]
    found = [(video, rows, window.shared) for video, rows, window, _ in windows(steps, Windowing(12, 4, 0))]
    spans = [(0, 0, 12, 0), (0, 8, 20, 4), (0, 16, 25, 4), (0, 26, 34, 0), (1, 34, 37, 0)]
    assert found == [(video, list(range(a, b)), shared) for video, a, b, shared in spans]


def test_a_windows_clock_rises_even_if_timestamps_do_not():
    steps = [Step(frame(index)._replace(seconds=time), index == 0, 1.0) for index, time in enumerate([9, 9, 8, 8.5])]
    [(_, _, window, _)] = windows(steps, Windowing(12, 4, 0))
    assert window.seconds[0] == 0
    assert (window.seconds.diff() > 0).all()


def test_a_shot_starts_with_each_video_and_after_lost_frames():
    grey = torch.full((3, 32, 32), 99, dtype=torch.uint8)
    frames = [frame(index, video=index >= 7, after_loss=index == 3, pixels=grey) for index in range(9)]
    steps = list(compare_frames(frames, 2))
    assert [step.frame.number for step in steps] == list(range(9))
    assert [step.frame.number for step in steps if step.starts_shot] == [0, 3, 7]


@pytest.mark.parametrize(
    ("rate", "shift", "longest", "kept"),
    [
        (25, 1.5, 0.25, range(20)),
        (25, 0.0, 0.25, [0, 7, 14, 19]),
        (25, 0.3, 0.25, [0, 4, 8, 12, 16, 19]),
        (240, 0.3, 0.25, [0, 8, 16, 19]),
        (240, 5.0, 0.25, range(20)),
        (1, 0.0, 0.25, range(20)),
        (240, 0.0, 0.0, range(20)),
    ],
)
def test_frames_are_skipped_until_something_has_moved(rate, shift, longest, kept):
    steps = [Step(frame(index, rate), index == 0, shift) for index in range(20)]
    assert [step.frame.number for step in skip_still_frames(steps, longest)] == list(kept)


def test_the_frame_before_a_cut_is_never_skipped():
    steps = [Step(frame(index), index in (0, 4), 0.0) for index in range(7)]
    assert [step.frame.number for step in skip_still_frames(steps, 1.0)] == [0, 3, 4, 6]


def test_stitching_joins_tubes_and_fills_skipped_frames():
    def sliding(rows, tops, scores):
        x, y = torch.broadcast_tensors(torch.tensor(rows).float(), torch.tensor(tops).float()[:, None])
        return WindowTubes(torch.stack([x, y, x + 20, y + 20], 2), x >= 0, 0 * x + 0.5, torch.tensor(scores))

    stitcher = Stitcher()
    stitcher.add([0, 4, 6, 10], sliding([0, 4, 6, 10], [0, 50], [0.9, 0.3]))
    stitcher.add([6, 10, 11, 15], sliding([6, 10, 11, 15], [100, 0], [0.6, 0.7]))
    video = open_video(torch.zeros(16, 3, 256, 448, dtype=torch.uint8))
    tubes = stitcher.result(Reading(video, list(range(16))))
    assert tubes.scores.tolist() == pytest.approx([0.8, 0.6, 0.3])
    assert tubes.boxes[0, :, 0].tolist() == pytest.approx(list(range(16)))
    assert tubes.visible.sum(1).tolist() == [16, 8, 8]
