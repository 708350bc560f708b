"""Image files with many frames."""

import os

import numpy as np
import pytest
import tifffile
import torch
from numbered_clips import number_on, picture, pictures, read_all
from PIL import Image
from test_video_colours import assert_reads_as, scene

from torchtubes.errors import InputError
from torchtubes.io.inputs import find_videos
from torchtubes.io.video import open_video, read_frames
from torchtubes.io.video.stack import is_stack

GREY = scene()
LONG = np.stack([picture(number)[..., 1] for number in range(9)])


def write_with_pillow(path, numbers=range(4), **options):
    first, *rest = (Image.fromarray(picture(number)) for number in numbers)
    first.save(path, save_all=True, append_images=rest, **options)
    return path


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (GREY, {"compression": "lzw"}),
        (255 - GREY, {"photometric": "miniswhite"}),
        (GREY, {"photometric": "palette", "colormap": np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))}),
        (GREY.astype(np.uint16) * 16, {"bigtiff": True, "byteorder": ">", "tile": (32, 32)}),
        (GREY.astype(np.float32) * 0.1 - 5, {"ome": True, "metadata": {"axes": "TYX"}}),
        (GREY.astype(np.uint16) * 2 + 7000, {"imagej": True, "metadata": {"axes": "ZYX"}}),
        (GREY.astype(np.uint16), {"imagej": True, "metadata": {"axes": "TYX"}, "truncate": True, "byteorder": ">"}),
        (np.rot90(GREY, axes=(1, 2)), {"extratags": [(274, "H", 1, 6, False)]}),
    ],
)
def test_grey_stacks(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **{"photometric": "minisblack"} | options)
    assert_reads_as(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize("planar", [False, True])
def test_a_stack_in_deep_colour(tmp_path, planar):
    values = scene(colour=True).astype(np.uint16) * 16
    layout = {"planarconfig": "separate" if planar else "contig", "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(values, 3, 1) if planar else values, **layout)
    assert_reads_as(tmp_path / "a.tif", scene(colour=True))


@pytest.mark.parametrize(("kind", "axes"), [("imagej", "TZCYX"), ("ome", "TZCYX"), ("ome", "CZTYX")])
def test_channels_and_depths_are_no_frames(tmp_path, kind, axes):
    colour = scene(colour=True) * np.uint8([1, 1, 0])
    planes = np.moveaxis(colour[..., :2], 3, 1)
    values = np.stack([planes // 2, planes], 1).transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="minisblack", metadata={"axes": axes}, **{kind: True})
    assert_reads_as(tmp_path / "a.tif", colour)


def test_thumbnails_and_pyramid_levels_are_no_frames(tmp_path):
    def write(name, frames):
        with tifffile.TiffWriter(tmp_path / name) as tiff:
            for frame in frames:
                tiff.write(frame)
                tiff.write(frame[::2, ::2])
                tiff.write(frame // 2, subfiletype=1)
        return tmp_path / name

    assert_reads_as(write("stack.tif", GREY), GREY)
    assert not is_stack(write("photograph.tif", GREY[:1]))


def test_nor_are_a_jpegs_second_picture_or_the_channels_of_one_moment(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY[:2], imagej=True, metadata={"axes": "CYX"})
    for path in (tmp_path / "a.tif", write_with_pillow(tmp_path / "a.jpg", format="MPO")):
        assert open_video(path, or_photograph=True).info.frames == 1


@pytest.mark.parametrize("suffix", ["png", "webp", "avif", "tif"])
def test_animations_and_pages(tmp_path, suffix):
    path = write_with_pillow(tmp_path / f"a.{suffix}", range(7))
    _, frames, indices, _ = read_all(path, stride=3)
    assert indices == [number_on(frame) for frame in frames] == [0, 3, 6]
    assert [number_on(frame) for _, frame in read_frames(path, [5, 2])] == [2, 5]


@pytest.mark.parametrize("writer", ["imagej", "tif", "png"])
def test_a_stack_that_is_cut_short_reports_its_loss(tmp_path, writer):
    if writer == "imagej":
        tifffile.imwrite(path := tmp_path / "a.tif", LONG, imagej=True)
    else:
        path = write_with_pillow(tmp_path / f"a.{writer}", range(9))
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.warns(UserWarning, match="is damaged"):
        video, frames, indices, _ = read_all(path)
    assert indices == [number_on(frame) for frame in frames] == list(range(len(frames))) and len(frames) > 2
    assert video.info.damaged == ((len(frames), video.info.frames),)


def test_stacks_in_a_folder_are_videos(tmp_path):
    for number in (1, 2):
        write_with_pillow(tmp_path / f"well{number}.tif", range(number, number + 3))
    assert [job.name for job in find_videos([str(tmp_path)], tmp_path / "out", pytest.fail)] == ["well1", "well2"]
    with pytest.raises(InputError, match=r"many frames, such as well1\.tif"):
        open_video(tmp_path)
    # A stored result may still name the folder, and means the first pages.
    assert torch.equal(torch.stack([frame for _, frame in read_frames(tmp_path, [0, 1])]), pictures([1, 2]))
