import pytest
import torch
from made_results import write_video
from small_detector import untrained_detector

from torchtubes import Detector, TubeStream
from torchtubes.errors import InputError
from torchtubes.learning.inference.detecting import VideoDetector


def test_a_detector_trains_on_the_labels_of_its_frozen_copy(tmp_path):
    untrained_detector(("fox", "owl"), heads=1).save(tmp_path)
    detector, video = Detector.load(tmp_path, classes=["owl", "hen", "fox"]), write_video(tmp_path / "a.mp4")
    tubes = VideoDetector(detector)(video, end_seconds=0.1)
    live = TubeStream(video, detector.train(), end_seconds=0.1, min_score=0, box_details=True)
    assert live.classes == ["owl", "hen", "fox"]

    for head in detector.network.head.members:  # from here on, the original finds nothing
        head.output.bias.data[0] = -20
    samples = list(live)
    for _, target in samples:
        names = [tubes.settings["group_names"][tubes.groups[tube_id]] for tube_id in target["tube_ids"].tolist()]
        assert [live.classes[label - 1] for label in target["labels"]] == names
    assert set(torch.cat([target["labels"] for _, target in samples]).tolist()) == {1, 3}
    assert sum(detector(*live.collate(samples[:1])).values()).requires_grad


def test_class_options_are_refused_beside_a_detector():
    with pytest.raises(InputError, match="Detector gives the classes"):
        TubeStream(torch.zeros(2, 3, 8, 8, dtype=torch.uint8), untrained_detector(), class_name="fox")
