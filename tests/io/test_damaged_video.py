"""A damaged recording gives only frames that equal the whole recording's, and accounts for all the others."""

import os

import av
import numpy as np
import pytest
import torch
from numbered_clips import picture, read_all, write_clip
from PIL import Image

import torchtubes
from torchtubes.errors import InputError
from torchtubes.io.video import open_video, read_frames
from torchtubes.streaming.feed import Reading, feed

pytestmark = pytest.mark.filterwarnings("ignore:.* is damaged")

LENGTH = 32
PLAIN = {"options": {"x264-params": "keyint=8:bframes=0:scenecut=0"}}
OPEN = {"options": {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}}
REFRESH = {"options": {"x264-params": "keyint=8:intra-refresh=1"}}
HEVC = {"codec": "libx265", "options": {"x265-params": "keyint=8:scenecut=0:log-level=none:pools=1"}}
MPEG2 = {"codec": "mpeg2video", "options": {"g": "8", "bf": "2"}}


def noisy(pixels):
    return pixels // 2 + np.random.default_rng(int(pixels.sum())).integers(0, 100, pixels.shape, np.uint8)


def recording(path, **options):
    """Returns its frames, its bytes, and where each packet starts in them."""
    write_clip(path, range(LENGTH), store=noisy, **options)
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    return read_all(path)[1], path.read_bytes(), starts


def read_damaged(path, whole):
    with pytest.warns(UserWarning, match=f"{path.name} is damaged"):
        video, frames, indices, times = read_all(path)
    assert torch.equal(frames, whole[indices])
    assert times in ([], pytest.approx([index / 10 for index in indices]))
    lost = [index for span in video.info.damaged for index in range(*span)]
    assert sorted(indices + lost) == list(range(video.info.frames))
    assert all(torch.equal(frame, whole[index]) for index, frame in read_frames(path, indices[::-3]))
    with pytest.raises(InputError, match=r"is damaged in frame|not a readable image"):
        list(read_frames(path, lost[:1]))
    return video.info, indices


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", OPEN | {"muxer": {"movflags": "faststart"}}),
        ("fragments.mp4", OPEN | {"muxer": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.mkv", OPEN),
        ("a.avi", PLAIN),
        ("a.flv", OPEN),
        ("a.ts", HEVC),
        ("a.264", PLAIN | {"format": "h264"}),
    ],
)
def test_a_recorder_killed_in_mid_write(tmp_path, name, options):
    whole, data, starts = recording(tmp_path / name, **options)
    for packet in (18, 19):
        (cut := tmp_path / f"{packet}-{name}").write_bytes(data[: (starts[packet] + starts[packet + 1]) // 2 | 1])
        info, indices = read_damaged(cut, whole)
        assert indices[:17] == list(range(17))
        assert info.frames == LENGTH or name not in ("a.mp4", "a.mkv", "a.avi")  # whose headers give the length


@pytest.mark.parametrize(
    "options", [PLAIN, OPEN, REFRESH, HEVC, MPEG2], ids=["plain", "open", "refresh", "hevc", "mpeg2"]
)
def test_lost_transport_packets(tmp_path, options):
    whole, data, starts = recording(tmp_path / "a.ts", **options)
    large = next(packet for packet in range(9, 16) if starts[packet + 1] - starts[packet] > 1000)
    losses = [(starts[large] + 188, starts[large] + 376), (starts[10], starts[12]), (starts[7] + 188, starts[9])]
    for number, (start, stop) in enumerate(losses):
        (path := tmp_path / f"{number}.ts").write_bytes(data[:start] + data[stop:])
        info, indices = read_damaged(path, whole)
        assert info.frames == LENGTH and {0, 1, 2, 3, 4, *range(26, LENGTH)} <= set(indices)
        if options is PLAIN and number == 0:
            assert info.damaged == ((large, 16),)


def test_a_continuity_counter_that_never_advances_is_no_damage(tmp_path):
    whole, data, _ = recording(tmp_path / "a.ts", **PLAIN)
    packets = np.frombuffer(data, np.uint8).reshape(-1, 188).copy()
    packets[:, 3] &= 0xF0
    packets.tofile(tmp_path / "b.ts")
    assert torch.equal(read_all(tmp_path / "b.ts")[1], whole)


def test_a_start_in_mid_refresh_is_no_damage(tmp_path):
    whole, data, starts = recording(tmp_path / "a.ts", **REFRESH)
    (tmp_path / "late.ts").write_bytes(data[starts[5] :])
    video, frames, _, _ = read_all(tmp_path / "late.ts")
    assert video.info.damaged == () and len(frames) >= 15
    assert (frames.float() - whole[-len(frames) :]).abs().mean() < 1


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("packet", [0, 9, 10])
def test_a_hole_in_the_middle(tmp_path, name, packet):
    whole, data, starts = recording(tmp_path / name, **OPEN)
    start, stop = (starts[packet] + starts[packet + 1]) // 2, starts[packet + 1] + 40
    (path := tmp_path / f"hole-{name}").write_bytes(data[:start] + bytes(stop - start) + data[stop:])
    info, indices = read_damaged(path, whole)
    assert info.frames == LENGTH and indices[-16:] == list(range(16, LENGTH))


@pytest.fixture
def lossy(tmp_path):
    """Frames 10 to 15 are damaged."""
    _, data, starts = recording(tmp_path / "a.ts", **PLAIN)
    (tmp_path / "lossy.ts").write_bytes(data[: starts[10] + 188] + data[starts[10] + 376 :])
    return tmp_path / "lossy.ts"


def test_range_and_stride_keep_their_frames(lossy):
    video, _, indices, _ = read_all(lossy, start_seconds=1.2, end_seconds=2.5, stride=3)
    assert (indices, video.info.damaged) == ([18, 21, 24], ((12, 16),))
    assert read_all(lossy, start_seconds=1.6)[0].info.damaged == ()
    with pytest.raises(InputError, match="damaged in all the chosen frames, from 11 to 13"):
        read_all(lossy, start_seconds=1.1, end_seconds=1.4)


@pytest.mark.parametrize(("stride", "expected"), [(1, [16]), (3, [18]), (9, [])])
def test_frames_across_a_loss_are_no_neighbours(lossy, stride, expected):
    parts = feed([Reading(open_video(lossy, stride=stride))], torch.device("cpu"))
    assert [frame.number for part in parts for frame in part if frame.after_loss] == expected


def test_decord_is_not_given_a_file_that_is_known_to_be_damaged(lossy):
    pytest.importorskip("decord")
    with pytest.raises(InputError, match="default decoder"):
        open_video(lossy, decoder="decord")


def test_the_marked_object_is_not_followed_across_a_loss(lossy):
    tubes = torchtubes.discover(lossy, (2, 2, 34, 30), frame=19, preset="offline")
    assert (tubes.frames.tolist(), tubes.video.damaged) == ([*range(10), *range(16, LENGTH)], ((10, 16),))
    assert not tubes.visible[0, :10].any()
    assert tubes.boxes[0, 13].tolist() == pytest.approx([2, 2, 34, 30], abs=1)
    assert tubes.timestamps[13] == pytest.approx(1.9)
    for frame in (11, 15):
        with pytest.raises(InputError, match=f"damaged in frame {frame}"):
            torchtubes.discover(lossy, (2, 2, 34, 30), frame=frame, preset="offline")


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "pgm"])
def test_unreadable_images_in_a_folder(tmp_path, suffix):
    for number in range(8):
        Image.fromarray(noisy(picture(number))).convert("L").save(tmp_path / f"{number}.{suffix}")
    whole = read_all(tmp_path)[1]
    for number, size in ((0, 10), (4, 1500), (7, 0)):
        os.truncate(tmp_path / f"{number}.{suffix}", size)
    assert read_damaged(tmp_path, whole)[0].damaged == ((0, 1), (4, 5), (7, 8))


def test_real_damaged_files(shared_data):
    assert read_all(shared_data / "cameras" / "lost-packet.ts")[0].info.damaged == ((12, 18),)
    video, frames, indices, _ = read_all(shared_data / "awkward" / "truncated.mp4")
    assert video.info.damaged == ((10, 11), (12, 24))
    assert torch.equal(frames, read_all(shared_data / "awkward" / "clean.mp4")[1][indices])
