"""Single pictures, as cameras and phones save them."""

import struct
import zlib
from io import BytesIO

import numpy as np
import pillow_heif
import pytest
import torch
from numbered_clips import picture, pictures, read_all
from PIL import Image, ImageFile, ImageOps

from torchtubes.errors import DamagedFrameError, InputError
from torchtubes.io.inputs import find_videos
from torchtubes.io.video import fingerprint, open_video, read_frames
from torchtubes.io.video.images import open_image, read_image, upright, upright_size

NOISE = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def write_heic(path, pixels, **options):
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(path, quality=90, **options)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_tiled_heic_is_whole_and_upright(tmp_path, orientation):
    whole = np.tile(picture(5), (2, 2, 1))
    stored = np.rot90(whole).copy() if orientation == 6 else whole
    write_heic(tmp_path / "a.HEIC", stored, tile_size=64, exif=turned(orientation))
    assert b"grid" in (tmp_path / "a.HEIC").read_bytes()
    assert np.abs(read_image(tmp_path / "a.HEIC") - whole.astype(float)).mean() < 2
    with pytest.raises(InputError, match="is an image"):
        open_video(tmp_path / "a.HEIC")
    assert "HEIF" not in Image.OPEN


def test_a_heic_that_is_cut_short_is_damaged(tmp_path):
    write_heic(path := tmp_path / "a.heic", np.tile(NOISE, (4, 4, 1)), tile_size=64)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DamagedFrameError, match=r"a\.heic"):
        read_image(path)


def test_heic_files_are_frames_unless_they_lie_beside_a_series_in_another_format(tmp_path):
    for number in range(3):
        Image.fromarray(picture(number)).save(tmp_path / f"IMG_{number}.jpg")
    before = fingerprint(tmp_path)
    for number in range(2):
        write_heic(tmp_path / f"IMG_{number}.HEIC", picture(number + 8))
    assert fingerprint(tmp_path) == before
    for file in tmp_path.glob("*.jpg"):
        file.unlink()
    assert [job.video for job in find_videos([str(tmp_path)], tmp_path / "out", pytest.fail)] == [str(tmp_path)]
    assert (read_all(tmp_path)[1].float() - pictures([8, 9])).abs().mean() < 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_the_header_gives_the_upright_size(tmp_path, suffix, orientation):
    Image.fromarray(picture(3)).save(path := tmp_path / f"a.{suffix}", exif=turned(orientation))
    with open_image(path) as image:
        assert upright_size(image)[::-1] == read_image(path).shape[:2]
    assert np.abs(read_image(path) - upright(picture(3), orientation).astype(float)).mean() < 4


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(tmp_path, options):
    Image.fromarray(NOISE).save(path := tmp_path / "a.jpg", exif=turned(3), **options)
    data, whole = path.read_bytes(), read_image(path)
    for missing in (1, 2):
        path.write_bytes(data[:-missing])
        assert np.array_equal(read_image(path), whole)
    for missing in range(3, len(data)):
        path.write_bytes(data[:-missing])
        with pytest.raises(DamagedFrameError, match=r"a\.jpg"):
            read_image(path)
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


def test_a_photograph_may_be_larger_than_a_video_and_than_pillows_limit(tmp_path, monkeypatch):
    wide = np.tile(picture(1), (10, 90, 1))
    Image.fromarray(wide).save(tmp_path / "a.bmp")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", wide.size // 7)  # as its own is to 200 megapixels
    assert np.array_equal(dict(read_frames(tmp_path / "a.bmp", [0]))[0].permute(1, 2, 0), wide)


def test_a_header_that_asks_for_too_much_memory_is_refused(tmp_path):
    Image.fromarray(NOISE).save(buffer := BytesIO(), "PNG")
    data = buffer.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(InputError, match="60000x60000, which is over 250 megapixels"):
        read_image(tmp_path / "a.png")


def test_real_photographs(shared_data):
    folder = shared_data / "photos"
    ((_, heic),) = read_frames(folder / "IMG_0001.HEIC", [0])
    assert heic.shape == (3, 960, 1280) and heic[:, -200:, -200:].float().std() > 10
    mended = ImageOps.exif_transpose(Image.open(BytesIO((folder / "noeoi.jpg").read_bytes() + b"\xff\xd9")))
    assert np.array_equal(read_image(folder / "noeoi.jpg"), mended)
    frames = read_all(folder / "stack.tif")[1]
    assert frames.shape == (8, 3, 240, 320) and len(torch.unique(frames, dim=0)) == 8
