import io

import numpy as np
from made_results import make_tubes, tube, write_result
from PIL import Image

from torchtubes import Tubes


def shown(tubes):
    return np.asarray(Image.open(io.BytesIO(tubes._repr_jpeg_()))).astype(int)


def test_a_notebook_shows_the_boxes_on_the_video_or_else_on_grey(tmp_path):
    saved = Tubes.load(write_result(tmp_path, "a", tube(), tint=200) / "a.tubes.json")
    for tubes, blue in (saved, 200), (make_tubes(tube()), 48):
        assert abs(np.median(shown(tubes)[..., 2]) - blue) < 30
        assert np.abs(shown(tubes) - shown(tubes[:0])).max() > 100
