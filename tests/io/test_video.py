import os
import shutil
import struct

import av
import numpy as np
import pytest
import torch
from av.stream import Disposition
from hypothesis import given
from hypothesis import strategies as st
from numbered_clips import HEIGHT, RED, WIDTH, number_on, picture, pictures, read_all, write_clip
from PIL import Image

from torchtubes.errors import InputError
from torchtubes.io.video import decoding, open_video, read_frames
from torchtubes.io.video.paths import fingerprint

OPEN_GOP = {"x264-params": "keyint=8:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}
FORMATS = {
    "closed.mp4": {"options": {"g": "8"}},
    "open.mp4": {"options": OPEN_GOP},
    "open.mkv": {"options": OPEN_GOP},
    "refresh.mp4": {"options": {"x264-params": "keyint=8:intra-refresh=1"}},
    "fragments.mp4": {"options": OPEN_GOP, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mov": {"codec": "libx265", "options": {"x265-params": "keyint=8:log-level=none:pools=1"}},
    "live.webm": {"codec": "libvpx-vp9", "options": {"g": "8"}, "muxer": {"live": "1"}},
    "camcorder.ts": {"options": OPEN_GOP},
    "old.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "h264.avi": {"options": OPEN_GOP},
    "stream.flv": {},
    "raw.h264": {},
    "animation.gif": {"codec": "gif", "pixels": "rgb8"},
}


def assert_shows(source, numbers=range(12), **options):
    video, frames, _, _ = read_all(source, **options)
    assert (video.info.width, video.info.height) == (WIDTH, HEIGHT)
    assert [number_on(frame) for frame in frames] == list(numbers)
    assert (frames.float() - pictures(numbers)).abs().mean() < 6


@pytest.fixture(scope="module", params=FORMATS)
def clip(request, tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clips") / request.param, range(40), **FORMATS[request.param])


def test_every_format_gives_each_frame_once_and_on_time(clip):
    video, frames, indices, times = read_all(clip)
    assert [number_on(frame) for frame in frames] == indices == list(range(40))
    assert times == pytest.approx([index / 10 for index in indices])
    assert (video.info.frames, video.info.fps, video.info.path) == (40, pytest.approx(10), str(clip))


@given(st.lists(st.integers(0, 39), max_size=5))
def test_sparse_reads_number_frames_alike(clip, indices):
    assert [(index, number_on(frame)) for index, frame in read_frames(clip, indices)] == [
        (index, index) for index in sorted(set(indices))
    ]


def test_time_range_and_stride(clip):
    video, frames, indices, times = read_all(clip, start_seconds=1.5, end_seconds=3.0, stride=5)
    assert [number_on(frame) for frame in frames] == indices == [15, 20, 25]
    assert times == pytest.approx([1.5, 2.0, 2.5])
    assert video.info.frames == 30
    assert video.expected_frames in (3, None)


@pytest.mark.parametrize("index", [-1, 40])
def test_frame_out_of_range(clip, index):
    with pytest.raises(InputError, match=f"no frame {index}"):
        list(read_frames(clip, [3, index]))


def test_a_late_frame_is_reached_by_seeking(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mp4", range(60), options=OPEN_GOP)
    _, frames, _, _ = read_all(path)
    read_parts, sent = decoding.read_parts, []
    monkeypatch.setattr(decoding, "read_parts", lambda *args: (sent.append(1) or part for part in read_parts(*args)))
    assert torch.equal(dict(read_frames(path, [43]))[43], frames[43])
    assert len(sent) <= 24


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_variable_rate_keeps_true_times(tmp_path, name):
    tenths = [0, 1, 2, 9, 30, 31, 32, 33]
    _, _, indices, times = read_all(write_clip(tmp_path / name, range(8), times=tenths))
    assert (indices, times) == (list(range(8)), pytest.approx([tenth / 10 for tenth in tenths]))


def test_joined_recordings_keep_a_rising_clock(tmp_path):
    parts = [write_clip(tmp_path / f"{start}.ts", range(start, start + 8)).read_bytes() for start in (0, 8)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    _, frames, _, times = read_all(tmp_path / "joined.ts")
    assert [number_on(frame) for frame in frames] == list(range(16))
    assert times == pytest.approx([index / 10 for index in range(16)])


def test_recording_that_starts_between_keyframes(tmp_path):
    data = write_clip(tmp_path / "a.ts", range(24), options={"g": "8", "sc_threshold": "0"}).read_bytes()
    (tmp_path / "cut.ts").write_bytes(data[188 * 12 :])
    assert_shows(tmp_path / "cut.ts", range(8, 24))


@pytest.mark.parametrize("name", ["open.mp4", "open.mkv", "hevc.mov"])
def test_clip_cut_without_re_encoding(tmp_path, name):
    """Its first packets after the keyframe refer to a picture that was cut away."""
    with av.open(str(write_clip(tmp_path / name, range(40), **FORMATS[name]))) as whole:
        kept = [packet for packet in whole.demux() if packet.size]
        kept = kept[[place for place, packet in enumerate(kept) if packet.is_keyframe][1] :]
        first = round(kept[0].pts * kept[0].time_base * 10)
        with av.open(str(tmp_path / f"cut-{name}"), "w") as cut:
            stream = cut.add_stream_from_template(whole.streams[0])
            for packet in kept:
                packet.stream = stream
                cut.mux(packet)
    assert_shows(tmp_path / f"cut-{name}", range(first, 40))
    assert number_on(dict(read_frames(tmp_path / f"cut-{name}", [20]))[20]) == first + 20


def test_a_change_of_size_is_scaled_away(tmp_path):
    small = write_clip(tmp_path / "b.ts", range(6, 12), store=lambda pixels: pixels[::2, ::2])
    (tmp_path / "joined.ts").write_bytes(write_clip(tmp_path / "a.ts", range(6)).read_bytes() + small.read_bytes())
    assert_shows(tmp_path / "joined.ts")


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirror(tmp_path, turns, mirrored):
    path = write_clip(
        tmp_path / "a.mov",
        store=lambda pixels: np.rot90(pixels[:, ::-1] if mirrored else pixels, -turns),
        setup=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    assert_shows(path)
    assert number_on(dict(read_frames(path, [7]))[7]) == 7


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_non_square_pixels_are_stretched(tmp_path, name):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = 2

    assert_shows(write_clip(tmp_path / name, store=lambda pixels: pixels[:, ::2], setup=setup))


@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1)])
@pytest.mark.parametrize("colour_range", [1, 2], ids=["limited", "full"])
@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p10le"])
def test_colour_matrix_and_range(tmp_path, matrix, tag, colour_range, pixels):
    def setup(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, colour_range

    colour = {"dst_colorspace": matrix, "dst_color_range": colour_range}
    _, frames, _, _ = read_all(write_clip(tmp_path / "a.mp4", [1], pixels=pixels, setup=setup, colour=colour))
    assert frames[0, :, 8, 8].tolist() == pytest.approx(RED, abs=4)
    assert frames[0, 1, 48, [8, 40]].tolist() == pytest.approx([235, 20], abs=4)


def test_grey_video(tmp_path):
    assert_shows(write_clip(tmp_path / "a.mkv", codec="ffv1", pixels="gray"))


def with_cover(path, source):
    """``source``'s streams after a cover picture."""
    with av.open(str(source)) as original, av.open(str(path), "w", format="mp4") as container:
        cover = container.add_stream("mjpeg")
        cover.width, cover.height, cover.pix_fmt, cover.disposition = 320, 320, "yuvj420p", Disposition.attached_pic
        copy = container.add_stream_from_template(original.streams[0])
        container.mux(cover.encode(av.VideoFrame(320, 320, "yuvj420p")) + cover.encode(None))
        for packet in original.demux():
            if packet.size:
                packet.stream = copy
                container.mux(packet)
    return path


def test_cover_art_is_not_the_video(tmp_path):
    assert_shows(with_cover(tmp_path / "covered.mp4", write_clip(tmp_path / "a.mp4")))
    with av.open(str(tmp_path / "song.m4a"), "w") as container:
        stream, silence = container.add_stream("aac", 8000), np.zeros((1, 4096), np.float32)
        frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame) + stream.encode(None))
    with pytest.raises(InputError, match="no video stream, only audio"):
        open_video(with_cover(tmp_path / "song.mp4", tmp_path / "song.m4a"))


@pytest.mark.parametrize(
    "name", ["Été à Zürich 東京.MP4", "12:30 100%d [a].mp4", "concat:a.mp4", "caf\udce9.mp4", "no-extension"]
)
def test_any_file_name(tmp_path, monkeypatch, name):
    write_clip(tmp_path / "a.mp4").rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_shows(name)


def test_metadata_that_is_not_utf8(tmp_path):
    path = write_clip(tmp_path / "a.mkv", setup=lambda stream: stream.metadata.update(title="cafe!"))
    path.write_bytes(path.read_bytes().replace(b"cafe!", b"caf\xe9!"))
    assert_shows(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("missing.mp4", None, "does not exist"),
        ("empty.mp4", b"", "is empty"),
        ("page.mp4", b"<html>Not found</html>", "is not a video"),
        ("notes.nfo", b"Words, which FFmpeg would draw as a video.\n" * 200, "is not a video"),
        ("photo.JPG", b"\xff\xd8", "is an image"),
        ("list.m3u8", b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n", "is not a video"),
        ("list.mp4", b"ffconcat version 1.0\nfile a.ts\n", "is not a video"),
    ],
)
def test_not_a_video(tmp_path, name, content, message):
    write_clip(tmp_path / "a.ts")
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} {message}"):
        open_video(tmp_path / name)


def test_urls_and_pipes_are_refused(tmp_path):
    with pytest.raises(InputError, match="only local files"):
        open_video(write_clip(tmp_path / "a.mp4").as_uri())
    os.mkfifo(tmp_path / "pipe.mp4")
    with pytest.raises(InputError, match="not a regular file"):
        open_video(tmp_path / "pipe.mp4")


@pytest.mark.parametrize("width", [8, 8200])
def test_frame_size_limits(tmp_path, width):
    frame = np.zeros((32, width, 3), np.uint8)
    clip = write_clip(tmp_path / "a.mkv", [0], codec="ffv1", store=lambda _: frame)
    for source in (clip, torch.from_numpy(frame).permute(2, 0, 1)[None]):
        with pytest.raises(InputError, match=f"{width}x32.*16 to 8192"):
            open_video(source)


@pytest.mark.parametrize("width", [8, 65_501])
def test_image_size_limits(tmp_path, width):
    Image.new("RGB", (width, 32)).save(tmp_path / "1.png")
    with pytest.raises(InputError, match=f"{width}x32.*16 to 65500"):
        open_video(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 0}, "stride"),
        ({"start_seconds": -1}, "start"),
        ({"start_seconds": 2, "end_seconds": 1}, "after the start"),
        ({"start_seconds": 50}, "nearest is at 1.1 s"),
        ({"decoder": "opencv"}, "pyav, decord"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_all(write_clip(tmp_path / "a.mp4"), **options)


def test_tensor_chunks_are_views(device):
    frames = pictures(range(12)).to(device)
    chunks = list(open_video(frames, stride=2).chunks(4))
    assert [chunk.indices for chunk in chunks] == [[0, 2, 4, 6], [8, 10]]
    assert chunks[1].frames.data_ptr() == frames[8].data_ptr()
    assert torch.equal(dict(read_frames(frames, [3]))[3], frames[3])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (torch.zeros(2, 32, 32, 3, dtype=torch.uint8), "permute"),
        (torch.zeros(3, 32, 32, dtype=torch.uint8), r"\[3, 32, 32\]"),
        (torch.zeros(0, 3, 32, 32, dtype=torch.uint8), "T > 0"),
        (torch.zeros(2, 3, 32, 32), "uint8"),
        (np.zeros((2, 3, 32, 32), np.uint8), "got ndarray"),
    ],
)
def test_wrong_frames(source, message):
    with pytest.raises(InputError, match=message):
        open_video(source)


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        Image.fromarray(picture(number)).save(tmp_path / f"frame{number}.PNG")
    return tmp_path


def test_folder_in_natural_order_without_strays(folder):
    for stray in ("Thumbs.db", "notes.txt", "._frame1.PNG"):
        (folder / stray).write_text("stray")
    Image.new("RGB", (20, 20)).save(folder / "cover.jpg")
    shutil.copy(folder / "frame3.PNG", folder / "frame3 (1).PNG")
    assert_shows(folder)


def test_folder_with_exif_rotation_and_deep_grey(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    (folder / "frame0.PNG").unlink()
    Image.fromarray(np.rot90(picture(0))).save(folder / "frame0.jpg", exif=exif)
    Image.fromarray(picture(1)[..., 1].astype(np.uint16) * 257).save(folder / "frame1.PNG")
    assert_shows(folder)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: Image.new("RGB", (20, 20)).save(folder / "frame5.PNG"), "frame5.PNG is 20x20"),
        (lambda folder: [os.truncate(file, 100) for file in folder.iterdir()], "frame0.PNG is not a readable image"),
        (lambda folder: shutil.copy(folder / "frame5.PNG", folder / "frame5.jpg"), "more than one series"),
        (lambda folder: [(folder / f"mask{n}.png").touch() for n in range(12)], "more than one series"),
    ],
)
def test_bad_folder(folder, spoil, message):
    spoil(folder)
    with pytest.raises(InputError, match=message):
        read_all(folder)


def test_time_range_needs_a_clock(folder):
    with pytest.raises(InputError, match="no timestamps"):
        open_video(folder, start_seconds=1)


def test_fingerprint_follows_content_alone(folder, tmp_path_factory):
    copy = shutil.copytree(folder, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True, copy_function=shutil.copy)
    assert fingerprint(copy) == fingerprint(folder)
    data = bytearray(300_000)
    seen = set()
    for position in range(0, len(data), 29_999):
        struct.pack_into("B", data, position, 1)
        (copy / "frame4.PNG").write_bytes(data)
        seen.add(fingerprint(copy))
    assert len(seen) == 11


def test_decord_matches_pyav(tmp_path):
    decord = pytest.importorskip("decord")
    path = write_clip(
        tmp_path / "a.mp4", range(20), store=lambda pixels: np.tile(pixels, (1, 4, 1)), options={"g": "8"}
    )
    expected = read_all(path)[1][5::3]
    for source in (path, decord.VideoReader(str(path))):
        _, frames, indices, _ = read_all(source, decoder="decord", start_seconds=0.5, stride=3)
        assert indices == [number_on(frame) for frame in frames] == list(range(5, 20, 3))
        assert (frames.float() - expected).abs().mean() < 3


def test_frames_that_decord_scrambles_are_refused(tmp_path):
    decord = pytest.importorskip("decord")
    path = write_clip(tmp_path / "a.mp4", store=lambda pixels: pixels[:, :24])
    with pytest.raises(InputError, match="as narrow as 24 pixels"):
        open_video(decord.VideoReader(str(path)))


@pytest.mark.parametrize("name", ["browser.webm", "camcorder.ts", "trimmed.mp4"])
def test_decord_is_right_or_refuses(shared_data, name):
    pytest.importorskip("decord")
    path = shared_data / "awkward" / name
    try:
        frames = read_all(path, decoder="decord")[1]
    except InputError as error:
        assert "default decoder" in str(error)
    else:
        torch.testing.assert_close(frames, read_all(path)[1], atol=3, rtol=0)


@pytest.mark.parametrize(
    "name",
    ["av1.mp4", "hevc-10bit.mov", "camcorder.ts", "browser.webm", "rotated.mp4", "variable-rate.mp4", "trimmed.mp4"],
)
def test_real_awkward_files(shared_data, name):
    clean = read_all(shared_data / "awkward" / "clean.mp4")[1][5 if name == "trimmed.mp4" else 0 :]
    video, frames, _, _ = read_all(shared_data / "awkward" / name)
    assert frames.shape == clean.shape and video.info.frames == len(clean)
    assert (frames.float() - clean).abs().mean((1, 2, 3)).max() < 4
    assert torch.equal(dict(read_frames(video.info.path, [17]))[17], frames[17])
