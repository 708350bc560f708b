import json
import math
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_results import FRAMES, HEIGHT, WIDTH, make_tubes, tube, walker
from PIL import Image
from scipy.optimize import linear_sum_assignment

from torchtubes.errors import InputError
from torchtubes.evaluation import Scores, evaluate_folder, score_tubes
from torchtubes.evaluation.output import as_json, as_svg, as_table, save_evaluation
from torchtubes.io.truth import Truth, read_truth

MOT = "1,7,11,21,30,40,1,-1,-1,-1\n3,7,12.5,21,30,40,1,-1,-1,-1\n3,2,1,1,5,5,1,-1,-1,-1\n"


def truth_of(*tubes, frames=range(FRAMES)):
    made = make_tubes(*tubes, frames=frames)
    return Truth(boxes=made.boxes, visible=made.visible, ids=made.ids, frames=made.frames)


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.mark.parametrize(
    "text",
    [
        MOT,
        "\ufeff" + MOT.replace("\n", "\r\n"),
        MOT.replace(",", "\t"),
        MOT.replace(",", "  ").replace("\n", " \n\n"),
        MOT.replace(",", ", ").rstrip(),
        MOT.replace(",", ";").replace(".", ",") + ";;;;\n",
        MOT.replace(",1,-1,-1,-1", ""),
        "# exported today\nframe,id,left,top,width,height,conf,x,y,z\n" + MOT,
        "\n".join(reversed(MOT.splitlines())),
        MOT + "3,9,50,50,5,5,0,-1,-1,-1\n",
    ],
)
def test_mot_text_as_people_save_it(tmp_path, text):
    truth = read_truth(saved(tmp_path / "a.txt", text))
    assert (truth.frames.tolist(), truth.ids.tolist()) == ([0, 2], [2, 7])
    assert truth.boxes.tolist() == [[[0, 0, 0, 0], [0, 0, 5, 5]], [[10, 20, 40, 60], [11.5, 20, 41.5, 60]]]
    assert truth.visible.tolist() == [[False, True], [True, True]]


def test_one_line_per_frame(tmp_path):
    truth = read_truth(saved(tmp_path / "a.txt", "NaN,NaN,NaN,NaN\n1,2,3,4\n0,0,0,0\n5\t6\t7\t8\n"))
    assert truth.visible.tolist() == [[False, True, False, True]]
    assert truth.boxes[0, [1, 3]].tolist() == [[1, 2, 4, 6], [5, 6, 12, 14]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MOT + "4,7,1,1\n", "line 4 has 4 numbers, and line 1 has 10"),
        (MOT + "4,7,one,1,5,5\n", "line 4.*one"),
        ("0,1,1,1,5,5\n", "count from 1"),
        ("1,1,1,1,-5,5\n", "line 1.*-5x5"),
        (MOT + MOT, "line 4 gives id 7 a second box"),
        ("x1,y1,x2,y2\n1,2,3,4\n", "other columns"),
        ("id,frame,x,y,w,h\n1,2,3,4,5,6\n", "other columns"),
        ("1\t1\t10,5\t20,5\t30,5\t40,5\n", "line 1"),
        ("#DIV/0!,2,3,4\n1,2,3,4\n", "line 1"),
        ("NaN,2,3,4\n1,2,3,4\n", "line 1"),
    ],
)
def test_bad_truth_names_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_truth(saved(tmp_path / "a.txt", text))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("kind", ["palette", "grey", "colour"])
def test_masks(tmp_path, first, kind):
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    labels[10:20, 30:50], labels[40:44, 2:5] = 1, 2
    image = Image.fromarray(np.array([[0, 0, 0], [0, 128, 0], [255, 0, 0]], np.uint8)[labels])
    if kind != "colour":
        labels[0, 0] = 255 * (kind == "palette")
        image = Image.fromarray(labels)
    if kind == "palette":
        image.putpalette(bytes(range(256)) * 3)
    image.save(tmp_path / f"{first:05}.png")
    Image.new("L", image.size).save(tmp_path / f"{first + 4:05}.png")
    truth = read_truth(tmp_path)
    assert truth.frames.tolist() == [0, 4]
    assert truth.boxes[:, 0].tolist() == [[30, 10, 50, 20], [2, 40, 5, 44]]
    assert not truth.visible[:, 1].any()


def test_measures_by_hand():
    shifted = tube(lane=1, score=0.8)
    shifted["boxes"] = {frame: np.add(box, [4, 0, 4, 0]).tolist() for frame, box in shifted["boxes"].items()}
    tubes = make_tubes(tube(range(4)), shifted, tube(range(2), score=0.7), tube(score=0.1))
    scores = score_tubes(tubes, truth_of(tube(), tube(lane=1)))
    assert scores.baos(1) == pytest.approx([0.4, 0])
    assert scores.baos(2) == pytest.approx([0.4, 0.6])
    assert (scores.mbao(), scores.corloc(2), scores.corloc()) == pytest.approx((0.8, 0.5, 1))
    assert (scores.precision, scores.recall) == (14 / 16, 14 / 20)  # the duplicate's two boxes are false
    assert (scores.tracked, scores.centre_error) == pytest.approx((14 / 20, 40 / 14))


def test_only_annotated_frames_count_and_unprocessed_ones_are_misses():
    scores = score_tubes(make_tubes(tube(), frames=[0, 2, 4, 6]), truth_of(tube(), frames=[1, 2, 4, 9]))
    assert (scores.mbao(), scores.precision, scores.recall) == (0.5, 1, 0.5)


def test_an_identity_switch_costs_tracking_but_not_recall():
    swapped = [tube(), tube()]
    for lane, item in enumerate(swapped):
        item["boxes"] = {frame: walker(frame, lane if frame < 6 else 1 - lane) for frame in range(FRAMES)}
    scores = score_tubes(make_tubes(*swapped), truth_of(tube(), tube(lane=1)))
    assert (scores.recall, scores.tracked, scores.centre_error) == pytest.approx((1, 0.6, 0.4 * 32))


def test_no_tubes():
    scores = score_tubes(make_tubes(), truth_of(tube()))
    assert (scores.mbao(1), scores.corloc(), scores.recall, scores.tracked) == (0, 0, 0, 0)
    assert math.isnan(scores.precision) and math.isnan(scores.centre_error)


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=6)] * 2)
def test_matching_is_the_largest_one_to_one(found, true):
    found_tubes, true_tubes = ([tube([0], box=[x, 1, x + 10, 9]) for x in lefts] for lefts in (found, true))
    allowed = np.abs(np.subtract.outer(found, true)) <= 3  # IoU 7/13
    scores = score_tubes(make_tubes(*found_tubes), truth_of(*true_tubes))
    assert scores.found_boxes == allowed[linear_sum_assignment(allowed, maximize=True)].sum()


def test_pooling_weighs_objects_and_boxes():
    whole = score_tubes(make_tubes(tube(), tube(lane=1)), truth_of(tube(), tube(lane=1)))
    wrong = score_tubes(make_tubes(tube(lane=1)), truth_of(tube()))
    assert (Scores.pool([whole, wrong]).mbao(), Scores.pool([whole, wrong]).precision) == (2 / 3, 2 / 3)
    partly = Scores.pool([whole, wrong.without_precision()])
    assert (partly.precision, partly.recall) == (1, 2 / 3)


def test_tubes_on_any_device(device):
    assert score_tubes(make_tubes(tube()).to(device), truth_of(tube())).mbao() == 1


@pytest.fixture
def folders(tmp_path):
    lines = "".join(f"{walker(frame)[0]},4,16,24\n" for frame in range(FRAMES))
    for name in ("day/[b]a", "seq/img1", "unlabelled"):
        make_tubes(tube(lane=1), tube()).save(tmp_path / "out" / f"{name}.tubes.json")
    saved(tmp_path / "truth" / "[b]a.txt", lines)
    saved(tmp_path / "truth" / "seq" / "gt" / "gt.txt", "1,1,5,37,16,24,1,1,1\n")
    saved(tmp_path / "out" / "broken.failed.json", "{}")
    return tmp_path / "out", tmp_path / "truth"


def test_folder_as_table_json_and_curve(folders):
    evaluation = evaluate_folder(*folders, no_precision=["seq/img1"])
    document = json.loads(as_json(evaluation))
    assert document["clips"]["seq/img1"]["precision"] is None
    assert [document["overall"][key] for key in ("mbao@1", "mbao@4", "precision", "objects")] == [0.5, 1, 0.5, 2]
    assert document["curve"]["corloc"][:3] == [0.5, 1, 1]
    lines = as_table(evaluation).splitlines()
    assert lines[2].split()[:3] == ["day/[b]a", "0.000", "1.000"]
    assert lines[-2:] == [
        "unlabelled has no truth and is not scored.",
        "broken failed in extraction and is not scored.",
    ]
    curves = ElementTree.fromstring(as_svg(evaluation)).findall("{*}polyline")
    assert [curve.get("points").split()[0] for curve in curves] == ["60.0,195.0"] * 2


def test_calibration_and_the_mean_over_clips(folders):
    out, truth = folders
    make_tubes(tube(score=0.25)).save(out / "still.tubes.json")
    saved(truth / "still.txt", "")
    evaluation = evaluate_folder(out, truth)
    save_evaluation(evaluation, out)
    document = json.loads((out / "evaluation.json").read_text())
    assert document["clips"]["still"]["tubes"] == [{"id": 1, "score": 0.25, "keep": False, "right": 0, "counted": 10}]
    assert document["calibration"] == [
        {"score": 0.25, "share_right": 0, "boxes": 10},
        {"score": 0.9, "share_right": 0.5, "boxes": 22},
    ]
    dots = ElementTree.parse(out / "calibration.svg").findall("{*}circle")
    assert [(float(dot.get("cx")), float(dot.get("cy"))) for dot in dots] == [(197.5, 350), (555, 195)]
    assert "still: still.txt has no rows, so every box counts as false." in evaluation.notes

    document = json.loads(as_json(evaluate_folder(out, truth, every_frame=True)))
    assert document["mean"]["f1"] == round((20 / 30 + 2 / 21) / 2, 4)
    assert document["overall"]["f1"] == round(22 / 51, 4)


def test_truth_without_any_object(tmp_path):
    make_tubes(tube()).save(tmp_path / "a.tubes.json")
    saved(tmp_path / "a.txt", "frame,id,left,top,width,height\n")
    evaluation = evaluate_folder(tmp_path, tmp_path)
    save_evaluation(evaluation, tmp_path)
    assert as_table(evaluation).splitlines()[2].split() == [
        "a",
        *"-" * 8,
        "0.000",
        "-",
        "0.000",
        "-",
        "-",
        *["0.000"] * 2,
    ]


def test_truth_of_another_video_is_refused(folders):
    out, truth = folders
    saved(truth / "[b]a.txt", "1,2,3,4\n" * 9)
    with pytest.raises(InputError, match=r"describes 9 frames.*has 10"):
        evaluate_folder(out, truth)
    (truth / "masks").mkdir()
    Image.new("L", (48, 32), 255).save(truth / "masks" / "0.png")
    with pytest.raises(InputError, match=r"48x32.*96x64"):
        evaluate_folder(out / "unlabelled.tubes.json", truth / "masks")
    with pytest.raises(InputError, match="No result has truth"):
        evaluate_folder(out, truth / "masks")


def test_a_time_range_is_scored_against_the_whole_truth(folders):
    out, truth = folders
    replace(make_tubes(tube(), frames=range(5)), settings={"end_seconds": 0.2}).save(out / "day" / "[b]a.tubes.json")
    evaluation = evaluate_folder(out / "day", truth)
    assert evaluation.overall.recall == 0.5
    assert evaluation.notes == ["[b]a: 5 annotated frames were not processed, and count as misses."]
