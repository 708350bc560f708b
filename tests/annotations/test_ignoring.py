import pytest
import torch
from PIL import Image

from torchtubes.annotations.ignoring import Ignored
from torchtubes.errors import InputError
from torchtubes.tubes import VideoInfo

VIDEO = VideoInfo(width=96, height=64)
BOXES = torch.tensor([[0.0, 0, 10, 10], [42, 5, 52, 15], [44, 5, 54, 15], [0, 54, 10, 64]])
HIDDEN = [True, True, False, False]  # by the top left quarter


@pytest.mark.parametrize(
    ("mode", "ground", "paint", "suffix"),
    [
        ("1", 0, 1, "png"),
        ("L", 0, 1, "png"),
        ("I;16", 0, 65535, "png"),
        ("RGB", (0, 0, 0), (128, 0, 0), "png"),
        ("RGB", (0, 0, 0), (255, 255, 255), "jpg"),
        ("RGBA", (255, 255, 255, 0), (0, 0, 0, 100), "png"),
    ],
)
@pytest.mark.parametrize("scale", [1, 2])
def test_masks_as_people_save_them(tmp_path, mode, ground, paint, suffix, scale):
    mask = Image.new(mode, (96 * scale, 64 * scale), ground)
    mask.paste(Image.new(mode, (48 * scale, 32 * scale), paint))
    mask.save(path := tmp_path / f"1,2.{suffix}")
    assert Ignored.read(str(path)).hides(BOXES, VIDEO).tolist() == HIDDEN


@pytest.mark.parametrize("area", ["0,0,48,32", "[-5, 0, 48.0, 32]", (0, 0, 48, 32), [[0, 0, 48, 32]]])
def test_boxes_as_people_type_them(area):
    assert Ignored.read(area).hides(BOXES, VIDEO).tolist() == HIDDEN


def test_an_area_that_cannot_be_meant_is_refused(tmp_path):
    Image.new("L", (96, 64)).save(tmp_path / "black.png")
    Image.linear_gradient("L").save(tmp_path / "square.png")
    causes = {
        "1,2,3": "X1,Y1,X2,Y2",
        "50,50,10,10": "holds no pixel",
        "0.1,0.1,0.5,0.5": "holds no pixel",
        tmp_path / "absent.png": "No such file",
        tmp_path / "black.png": "one colour",
        tmp_path / "square.png": "is 256x256",
    }
    for area, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            Ignored.read(area).hides(BOXES, VIDEO)
