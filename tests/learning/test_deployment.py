import numpy as np
import pytest
import torch
from doc_examples import python_examples
from made_results import FRAMES, HEIGHT, WIDTH, walker, write_video
from small_detector import untrained_detector
from torchvision.ops import masks_to_boxes

from torchtubes import Detector
from torchtubes.errors import InputError
from torchtubes.runtime.precision import set_precision

WRITE, RUN, TRACK = python_examples("deployment.md")


def test_onnx_runtime_gives_pytorchs_boxes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    detector, images = untrained_detector(("fox", "héron", None), heads=1), torch.rand(3, 3, 180, 240)
    detector.group_labels[2], detector.score_threshold = 0, 0.45  # as if that group were rejected
    set_precision(detector, torch.bfloat16).train()  # neither may reach the file
    monkeypatch.setattr(Detector, "load", lambda path: detector)
    names = {"frame": (255 * images[0]).byte().permute(1, 2, 0).numpy()}
    exec(WRITE.replace("720, 1280", "180, 240") + RUN, names)
    assert detector.training and detector.network.backbone.precision == torch.bfloat16
    assert [path.name for path in tmp_path.iterdir()] == ["detector.onnx"]
    assert b"onnx_file.py" not in (tmp_path / "detector.onnx").read_bytes()
    assert names["classes"] == detector.classes and {name for name, _ in names["found"]} == {"fox", "héron"}

    outputs = names["session"].run(["boxes", "scores", "labels"], {"images": images.numpy()})
    with torch.no_grad():
        expected = set_precision(detector, torch.float32).eval()(images)
    for boxes, scores, labels, wanted in zip(*outputs, expected, strict=True):
        count = len(wanted["scores"])
        assert 0 < count < len(scores) and not (boxes[count:].any() or scores[count:].any() or labels[count:].any())
        np.testing.assert_allclose(scores[:count], wanted["scores"], atol=1e-5)
        # Boxes whose scores all but tie may change places.
        distances, same = torch.cdist(wanted["boxes"], torch.from_numpy(boxes), p=torch.inf).min(1)
        assert distances.max() < 0.01 and labels[same].tolist() == wanted["labels"].tolist()


@pytest.mark.parametrize("size", [720, (720,), (0, 8), (7.5, 8), "ab"])
def test_a_bad_image_size_is_refused(tmp_path, size):
    with pytest.raises(InputError, match="height, width"):
        untrained_detector().to_onnx(tmp_path / "detector.onnx", image_size=size)


def test_the_live_example_keeps_each_walkers_id(tmp_path, monkeypatch):
    pytest.importorskip("trackers")

    def detect_red(self, scaled):
        """An untrained network finds nothing to follow. The rest of the detector is real."""
        red = torch.nn.functional.interpolate(scaled[0][0], (HEIGHT, WIDTH))[0, 0] > 128
        upper = torch.arange(HEIGHT)[:, None] < HEIGHT // 2
        boxes = masks_to_boxes(torch.stack([red & upper, red & ~upper]))
        return [{"boxes": boxes, "scores": torch.tensor([0.5, 0.4]), "labels": torch.tensor([1, 2])}]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Detector, "_detect", detect_red)
    untrained_detector().save("learned")
    printed, names = [], {"camera": write_video(tmp_path / "camera.mp4")}
    exec(TRACK.replace("source(0)", "source(camera)"), names | {"print": lambda *line: printed.append(line)})
    assert len(printed) == FRAMES
    for frame, (_, ids, boxes) in list(enumerate(printed))[2:]:
        np.testing.assert_allclose(boxes[ids.argsort()], [walker(frame, 0), walker(frame, 1)], atol=2)
