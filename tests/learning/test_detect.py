"""`detect` on pictures with no clock, with a network that boxes each red or blue square as surely as it is bright."""

from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
import torch
from PIL import Image
from scipy import ndimage
from small_detector import InProcess, untrained_detector

from torchtubes import Tubes
from torchtubes.annotations.folders import list_videos
from torchtubes.annotations.samples import select_samples
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.batch.detect import DetectTask
from torchtubes.batch.run import run_batch
from torchtubes.export import export_dataset
from torchtubes.io import video
from torchtubes.learning.inference.detecting import SEPARATE_PICTURES, VideoDetector
from torchtubes.learning.inference.relabelling import relabel
from torchtubes.learning.model.network import Found
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.streaming.feed import Reading

WIDTH, HEIGHT = 210, 140  # as the detector scales them, to 150 patches
RED, BLUE, CLEAR, FAINT = 0, 2, 230, 70


def find_squares(frames):
    boxes, scores = torch.zeros(len(frames), 4, 4), torch.zeros(len(frames), 4)
    for row, levels in enumerate(frames[:, [RED, BLUE]].amax(1)):
        for place, (down, across) in enumerate(ndimage.find_objects(ndimage.label(levels > 40)[0])):
            boxes[row, place] = torch.tensor([across.start, down.start, across.stop, down.stop])
            scores[row, place] = levels[down, across].max() / 255
    return Found(boxes, scores, frames.float())


def colours_in(pixels, boxes):
    x, y = ((boxes[..., :2] + boxes[..., 2:]) / 2).long().unbind(2)
    return (pixels[torch.arange(len(pixels))[:, None], :, y, x] > 40).float()


@pytest.fixture
def detector():
    detector = untrained_detector(names=("red", "blue"))
    detector.network.forward, detector.network.embed = find_squares, colours_in
    detector.network.groups.likeness = lambda embeddings: embeddings[..., [RED, BLUE]]
    return detector


@pytest.fixture
def detect(tmp_path, monkeypatch, detector):
    monkeypatch.setattr("torchtubes.batch.run.Worker", InProcess)

    def run(source, out="found", **options):
        task = DetectTask(build=lambda: VideoDetector(detector, 150), out=tmp_path / out, **options)
        assert not run_batch([str(source)], task, torch.device("cpu")).failures
        return {path.name.split(".")[0]: Tubes.load(path) for path in sorted(task.out.rglob("*.tubes.json"))}

    return run


def picture(*squares):
    """Each square is its left edge, its side, its channel and its level."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for left, side, channel, level in squares:
        pixels[40 : 40 + side, left : left + side, channel] = level
    return Image.fromarray(pixels)


def write_folder(folder, pictures):
    folder.mkdir()
    for number, squares in enumerate(pictures):
        picture(*squares).save(folder / f"IMAG{number:04d}.png")
    return folder


def labels(tubes):
    """For each processed frame, what an export holds: the boxes with their groups, and the unsure regions."""
    samples = select_samples(Annotations.of(tubes), Selection())
    groups = [tubes.groups[tube_id] for tube_id in samples.tube_ids.tolist()]
    boxes = list(zip(samples.frames.tolist(), samples.boxes.tolist(), groups, strict=True))
    regions = list(zip(samples.unsure_frames.tolist(), samples.unsure_boxes.tolist(), strict=True))
    return [
        [sorted(row[1:] for row in rows if row[0] == frame) for rows in (boxes, regions)]
        for frame in tubes.frames.tolist()
    ]


ROCK = (160, 30, RED, CLEAR)
STILLS = {
    "far apart": [[(left, 40, RED, CLEAR)] if left else [] for left in (10, 50, 0, 90, 130, 0, 100, 60)],
    # These pass for a video's frames, and have an absence, a change of size, a doubt and a change of class.
    "much alike": [
        [(10, 40, RED, CLEAR), ROCK],
        [(12, 46, RED, CLEAR), ROCK],
        [(14, 40, RED, CLEAR), ROCK],
        [ROCK],
        [(18, 40, RED, CLEAR), ROCK],
        [(20, 40, RED, FAINT), ROCK],
        [(22, 40, RED, CLEAR), ROCK],
        [(24, 40, BLUE, CLEAR), ROCK],
    ],
    "all but the same": [[(10, 40, RED, level)] for level in (CLEAR, CLEAR, CLEAR - 1, CLEAR)],
}


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kind", STILLS)
def test_numbered_stills_give_just_what_each_gives_alone(tmp_path, detect, kind, stride):
    folder = write_folder(tmp_path / "trap", STILLS[kind])
    (together,) = detect(folder, selection=video.Selection(stride=stride)).values()
    alone = list(detect(folder, "alone", photos=True).values())[::stride]
    assert labels(together) == [labels(tubes)[0] for tubes in alone]
    clear = [[square for square in squares if square[3] > FAINT] for squares in STILLS[kind][::stride]]
    assert [len(boxes) for boxes, _ in labels(together)] == list(map(len, clear))


def test_objects_that_do_not_overlap_from_one_picture_to_the_next_are_not_linked(tmp_path, detect):
    tubes = detect(write_folder(tmp_path / "trap", STILLS["far apart"]))["trap"]
    assert tubes.visible.sum(1).tolist() == [1] * 6


def test_consecutive_frames_get_tracks_in_a_folder_and_in_a_stack(tmp_path, detect):
    frames = [[(10 + 8 * number, 30, RED, CLEAR), (170 - 5 * number, 30, RED, CLEAR)] for number in range(8)]
    folder, (first, *rest) = write_folder(tmp_path / "frames", frames), (picture(*squares) for squares in frames)
    (folder / "more").mkdir()
    first.save(folder / "more" / "stack.tif", save_all=True, append_images=rest)
    found = detect(folder)
    assert found.keys() == {"frames", "stack"}
    for tubes in found.values():
        assert sorted(tubes.boxes[..., 0].tolist()) == [list(range(10, 74, 8)), list(range(170, 130, -5))]


def test_one_turned_picture_among_many_makes_them_photographs(tmp_path, detect):
    folder, exif = write_folder(tmp_path / "card", [[ROCK]] * 40), Image.Exif()
    exif[0x0112] = 6
    picture(ROCK).save(folder / "IMAG0003.png", exif=exif)
    jobs = DetectTask(build=dict, out=tmp_path / "found").plan([str(folder)], pytest.fail, None)
    assert len(jobs) == 40
    assert detect(jobs[3].video)["IMAG0003"].video.width == HEIGHT


def test_a_heic_in_a_folder_is_searched_and_exported(tmp_path, detect):
    folder = write_folder(tmp_path / "card", STILLS["far apart"][:2])
    pillow_heif.from_pillow(picture(ROCK)).save(folder / "IMAG0002.HEIC", tile_size=64, quality=-1, chroma=444)
    assert [int(tubes.keep.sum()) for tubes in detect(folder).values()] == [1, 1, 1]
    assert export_dataset(tmp_path / "found", tmp_path / "dataset", "yolo").boxes == 3
    assert {Image.open(path).size for path in (tmp_path / "dataset").rglob("*.jpg")} == {(WIDTH, HEIGHT)}


def test_a_rerun_replaces_a_result_whose_gaps_were_filled(tmp_path, detect):
    folder = write_folder(tmp_path / "trap", STILLS["far apart"])
    tubes = detect(folder)["trap"]
    settings = {name: value for name, value in tubes.settings.items() if name != SEPARATE_PICTURES}
    replace(tubes[:1], settings=settings).save(tmp_path / "found" / "trap.tubes.json")
    assert len(detect(folder)["trap"]) == len(tubes)


def test_learn_invents_no_box_between_the_pictures_either(tmp_path, detect, detector):
    folder = write_folder(tmp_path / "trap", STILLS["much alike"])
    found = detect(folder)["trap"]
    (stored,) = list_videos(tmp_path / "found")
    reading, settings = Reading(video.open_video(folder)), {"patches": 150, "group_names": ["red", "blue"]}
    with torch.no_grad():
        tubes = relabel(PseudoLabels.of(stored.load()), reading, detector.network, settings, lambda _: None)
    assert tubes.visible.sum(0).tolist() == found.visible.sum(0).tolist()
    assert tubes.settings[SEPARATE_PICTURES]


def test_a_number_of_objects_holds_through_misses_and_a_persons_rejection_holds_too(tmp_path, detector):
    squares = [[(10 + 4 * n, 30, RED, CLEAR)] * (n != 3) + [(150, 30, BLUE, 150)] for n in range(8)]
    folder = write_folder(tmp_path / "tank", squares)
    tubes = VideoDetector(detector, 150, objects=1)(folder)
    assert tubes.boxes[:, :, 0].tolist() == [[10 + 4 * n for n in range(8)]]

    table = Annotations.of(tubes)
    labels = PseudoLabels.of(replace(table, rows=[replace(table.rows[0], own_verdict="reject")]))
    settings = {"patches": 150, "group_names": ["red", "blue"], "objects": 1}
    again = relabel(labels, Reading(video.open_video(folder)), detector.network, settings, lambda _: None)
    assert again.keep.tolist() == [True, False]
    assert again.boxes[0, :, 0].tolist() == [150] * 8
