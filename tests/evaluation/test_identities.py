"""IDF1 and HOTA against TrackEval, which reads the same boxes from MOTChallenge files."""

import numpy as np
import pytest
from made_results import make_tubes, tube

from torchtubes.evaluation import Scores, score_tubes
from torchtubes.io.truth import read_truth

trackeval = pytest.importorskip("trackeval")
LENGTH = 30


def crowd(random, objects):
    """Objects that overlap one another, and tubes that follow them loosely, swap, pause and duplicate."""
    corners = random.uniform(20, 60, (objects, 1, 2)) + random.normal(0, 2, (objects, LENGTH, 2)).cumsum(1)
    paths = np.concatenate([corners, corners + 24], 2)

    def some(boxes):
        return tube([]) | {"boxes": {t: boxes[t].round(2).tolist() for t in range(LENGTH) if random.random() < 0.8}}

    followed = random.integers(objects, size=(objects + 2, 3)).repeat(LENGTH // 3, 1)
    found = paths[followed, np.arange(LENGTH)] + random.normal(0, 2.5, (objects + 2, LENGTH, 4))
    return list(map(some, paths)), list(map(some, found))


def write_mot(path, tubes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        for number, item in enumerate(tubes, 1):
            for frame, (left, top, right, bottom) in item["boxes"].items():
                print(frame + 1, number, left + 1, top + 1, right - left, bottom - top, 1, 1, 1, sep=",", file=file)


@pytest.mark.parametrize("iou", [0.5, 0.25])
def test_each_clip_and_the_pool_agree_with_trackeval(tmp_path, iou):
    random, ours = np.random.default_rng(0), {}
    for name, objects in {"one": 1, "few": 3, "many": 8, "missed": 2}.items():
        true, found = crowd(random, objects)
        found = [] if name == "missed" else found
        write_mot(tmp_path / "truth" / name / "gt" / "gt.txt", true)
        write_mot(tmp_path / "found" / "tubes" / "data" / f"{name}.txt", found)
        tubes = make_tubes(*found, tube(range(LENGTH), score=0.1), frames=range(LENGTH))
        truth = read_truth(tmp_path / "truth" / name / "gt" / "gt.txt")
        ours[name] = score_tubes(tubes, truth, iou=iou, every_frame=True)

    folders = {"GT_FOLDER": str(tmp_path / "truth"), "TRACKERS_FOLDER": str(tmp_path / "found"), "SKIP_SPLIT_FOL": True}
    dataset = trackeval.datasets.MotChallenge2DBox(folders | {"SEQ_INFO": dict.fromkeys(ours, LENGTH)})
    clips = {
        name: dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("tubes", name), "pedestrian") for name in ours
    }
    for metric, key in ((trackeval.metrics.HOTA(), "HOTA"), (trackeval.metrics.Identity({"THRESHOLD": iou}), "IDF1")):
        theirs = {name: metric.eval_sequence(clip) for name, clip in clips.items()}
        for name, scores in ours.items():
            assert getattr(scores, key.lower()) == pytest.approx(np.mean(theirs[name][key]), abs=1e-6)
        pooled = getattr(Scores.pool(ours.values()), key.lower())
        assert 0.1 < pooled < 0.9
        assert pooled == pytest.approx(np.mean(metric.combine_sequences(theirs)[key]), abs=1e-6)
