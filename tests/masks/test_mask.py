import numpy as np
import pytest
from hypothesis import example, given
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco

from torchtubes.errors import InputError
from torchtubes.masks.mask import Mask, without_overlaps
from torchtubes.masks.mots import mots_line, read_mots
from torchtubes.masks.polygons import joined, polygons

PIXELS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)).filter(np.any)


def placed(pixels, left=0, top=0):
    return Mask.of((left, top, left + pixels.shape[1], top + pixels.shape[0]), pixels)


@given(pixels=PIXELS)
@example(pixels=np.random.default_rng(0).random((40, 50)) < 0.6)
def test_polygons_draw_the_same_pixels(pixels):
    mask = placed(pixels, 3, 2)
    for pieces in polygons(mask), [joined(polygons(mask))]:
        drawn = coco.decode(coco.merge(coco.frPyObjects([piece.ravel().tolist() for piece in pieces], 50, 60)))
        assert (drawn == mask.in_frame(50, 60)).all()


@given(pixels=PIXELS)
@example(pixels=np.ones((3, 4), bool))
def test_mots_text_has_pycocotools_code_and_reads_back(pixels, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "mots.txt"
    for mask, size in (placed(pixels), pixels.shape), (placed(pixels, 500, 7), (300, 900)):
        path.write_text(mots_line(4, 7, 2, mask, *size) + mots_line(4, 10_000, 10, mask, *size))
        code = coco.encode(np.asfortranarray(mask.in_frame(*size), np.uint8))["counts"].decode()
        assert path.read_text().splitlines()[0] == f"4 7 2 {size[0]} {size[1]} {code}"
        ((frame, read),) = read_mots(path, *size).items()
        assert (frame, list(read)) == (3, [7]) and (read[7].in_frame(*size) == mask.in_frame(*size)).all()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,1,5,5,16,24", "should be MOTS text"),
        ("0 1 2 2 2 04", "from 1"),
        ("1 1 2 3 2 06", "is 2x3, but the video is 2x2"),
        ("1 1 2 2 2 03", "does not fill"),
        ("1 1 2 2 2 04\n1 1 2 2 2 04", "second mask"),
    ],
)
def test_bad_mots_text_is_an_error_with_its_line(tmp_path, text, cause):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=rf"Line \d of .*{cause}"):
        read_mots(path, 2, 2)


def test_a_shared_pixel_goes_to_the_smaller_box_or_the_nearer():
    large, small, square = np.ones((20, 20), bool), np.ones((4, 4), bool), np.ones((10, 10), bool)
    masks = [placed(large), placed(small, 8, 8), placed(square, 30), placed(square, 36), placed(square, 36)]
    parted = np.stack([mask.in_frame(20, 50) for mask in without_overlaps(masks)])
    assert parted.sum((1, 2)).tolist() == [384, 16, 80, 80, 0]
    assert (parted.sum(0) == np.any([mask.in_frame(20, 50) for mask in masks], 0)).all()


def test_a_rim_round_another_mask_is_no_mask():
    outer, inner = placed(np.pad(np.ones((20, 21), bool), 20)), placed(np.ones((20, 20), bool), 20, 20)
    assert [mask.pixels.sum() for mask in without_overlaps([outer, inner])] == [0, 400]


def test_pose():
    assert placed(np.eye(5, dtype=bool), 10, 20).pose() == (12.5, 22.5, 5, 45)  # down to the right
    assert placed(np.ones((6, 2), bool)).pose() == (1, 3, 12, 90)
    assert placed(np.zeros((2, 2), bool)).pose() == pytest.approx((np.nan, np.nan, 0, np.nan), nan_ok=True)
