"""Pixels that are not ordinary 8-bit colour: measurements, HDR and rare colour spaces."""

import av
import cv2
import numpy as np
import pytest
import torch
from numbered_clips import RED, picture, read_all, write_clip
from PIL import Image

from torchtubes.errors import InputError
from torchtubes.io.video import open_video, read_frames


def scene(colour=False):
    """uint8 [4, H, W] or [4, H, W, 3]. Only the first frame has black, and only the last has white."""
    frames = np.stack([picture(number) for number in range(4)])
    frames[0, 20:26, 40:46], frames[3, 20:26, 40:46] = 0, 255
    return frames if colour else frames[..., 1]


def assert_reads_as(source, expected):
    expected = torch.from_numpy(expected if expected.ndim == 4 else expected[..., None].repeat(3, 3)).movedim(3, 1)
    torch.testing.assert_close(read_all(source)[1], expected, atol=1, rtol=0)
    torch.testing.assert_close(dict(read_frames(source, [1]))[1], expected[1], atol=1, rtol=0)


def write_frames(path, arrays, pixels, codec="ffv1", **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10)
        for number, array in enumerate(arrays):
            frame = array if isinstance(array, av.VideoFrame) else av.VideoFrame.from_ndarray(array, pixels)
            if number == 0:
                stream.width, stream.height, stream.pix_fmt = frame.width, frame.height, pixels
                for name, value in tags.items():
                    setattr(stream.codec_context, name, value)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("suffix", "colour", "dtype", "gain", "offset"),
    [
        ("tif", False, np.uint16, 16, 0),
        ("png", False, np.uint16, 2, 29_000),  # hundredths of a kelvin
        ("pgm", False, np.uint16, 4, 0),
        ("tif", False, np.int16, 3, -400),
        ("tif", False, np.float32, 0.1, -5),
        ("tif", False, np.float32, 1 / 255, 0),
        ("png", True, np.uint16, 16, 0),
        ("tif", True, np.uint16, 16, 0),
        ("ppm", True, np.uint16, 16, 0),
        ("tif", True, np.float32, 4, 0),
    ],
)
def test_deep_images_share_one_scale(tmp_path, suffix, colour, dtype, gain, offset):
    for number, frame in enumerate(scene(colour)):
        values = (frame.astype(float) * gain + offset).astype(dtype)
        options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if suffix == "tif" else []
        cv2.imwrite(str(tmp_path / f"{number}.{suffix}"), values[..., ::-1] if colour else values, options)
    assert_reads_as(tmp_path, scene(colour))


@pytest.mark.parametrize(
    ("name", "pixels", "codec"),
    [("a.mkv", "gray16le", "ffv1"), ("a.nut", "gray16le", "rawvideo"), ("a.mkv", "rgb48le", "ffv1")],
)
def test_deep_video_has_one_scale_for_any_time_range(tmp_path, name, pixels, codec):
    frames = scene(colour=pixels == "rgb48le")
    path = write_frames(tmp_path / name, frames.astype(np.uint16) * 2 + 7000, pixels, codec)
    assert_reads_as(path, frames)
    assert torch.equal(read_all(path, start_seconds=0.1, end_seconds=0.3)[1], read_all(path)[1][1:3])


def test_stuck_pixels_and_gaps_do_not_set_the_scale(tmp_path):
    values, expected = scene().astype(np.float32) + 300, scene()
    values[:, 0], expected[:, 0] = 60_000, 255
    values[:, 9, 9], values[:, 40:50, :8], expected[:, 9, 9], expected[:, 40:50, :8] = -np.inf, np.nan, 0, 0
    for number, frame in enumerate(values):
        Image.fromarray(frame).save(tmp_path / f"{number}.tif")
    assert_reads_as(tmp_path, expected)


def test_ordinary_16_bit_pictures_are_not_stretched_and_stand_upright(tmp_path):
    stored = np.rot90(picture(1)).astype(np.uint16) * 257
    exif = Image.Exif()
    exif[0x0112] = 6
    metadata = [np.frombuffer(exif.tobytes().removeprefix(b"Exif\0\0"), np.uint8)]
    for number in range(2):
        cv2.imwriteWithMetadata(str(tmp_path / f"{number}.png"), stored[..., ::-1], [cv2.IMAGE_METADATA_EXIF], metadata)
    assert_reads_as(tmp_path, np.stack([picture(1)] * 2))


# Signal levels from ITU-R BT.2408: 18% grey, white paper, and then two highlights.
@pytest.mark.parametrize(("transfer", "levels"), [(18, [0.38, 0.75, 0.85, 1]), (16, [0.38, 0.58, 0.65, 0.75])])
def test_hdr_is_tone_mapped(tmp_path, transfer, levels):
    red = {18: (0.7086, 0.2665, 0.1298), 16: (0.5326, 0.3271, 0.2201)}[transfer]  # of BT.709, from BT.2111's bars
    colours = np.array([*([level] * 3 for level in levels), red])
    signal = (colours[None].repeat(16, 0).repeat(16, 1) * 65535).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(signal, "rgb48le").reformat(format="yuv420p10le", dst_colorspace="BT2020")
    path = write_frames(tmp_path / "a.mkv", [frame], "yuv420p10le", colorspace=9, color_primaries=9, color_trc=transfer)
    grey, paper, bright, brighter, red = read_all(path)[1][0, :, 8, 8::16].T.tolist()
    assert grey == pytest.approx([255 * (26 / 203) ** (1 / 2.4)] * 3, abs=5)
    assert 225 < paper[1] < bright[1] < brighter[1] < 255
    assert red[0] > 225 and max(red[1:]) < 40


@pytest.mark.parametrize("colour_range", [1, 2], ids=["limited", "full"])
def test_ycgco(tmp_path, colour_range):
    red, green, blue = RED
    values = np.array([red / 4 + green / 2 + blue / 4, green / 2 - red / 4 - blue / 4, red / 2 - blue / 2])
    gains, offsets = {1: ([219, 224, 224], [16, 128, 128]), 2: (255, [0, 128, 128])}[colour_range]
    stored = values * gains / 255 + offsets
    planes = np.tile(stored.round().astype(np.uint8)[:, None, None], (1, 16, 16))
    path = write_frames(tmp_path / "a.mkv", [planes], "yuv444p", colorspace=8, color_range=colour_range)
    assert read_all(path)[1][0, :, 8, 8].tolist() == pytest.approx(RED, abs=2)


def test_other_tags_are_read_or_refused_by_name(tmp_path):
    def tagged(name, value):
        return write_clip(
            tmp_path / f"{value}.mp4", [1], setup=lambda stream: setattr(stream.codec_context, name, value)
        )

    assert read_all(tagged("color_trc", 9))[1][0, :, 8, 8].tolist() == pytest.approx(RED, abs=4)  # logarithmic
    with pytest.raises(InputError, match=r"14\.mp4 has the colour space ICtCp"):
        open_video(tagged("colorspace", 14))


def test_avif_frames(tmp_path):
    Image.fromarray(picture(1)).save(tmp_path / "0.avif")
    assert read_all(tmp_path)[1][0, :, 8, 8].tolist() == pytest.approx(RED, abs=6)
