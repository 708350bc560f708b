import json
import weakref

import pytest
import torch
from device_check import strict_devices
from look_alike_scenes import follow, squares
from small_dino import small_network
from torchvision.transforms.v2.functional import to_pil_image
from torchvision.tv_tensors import BoundingBoxes

import torchtubes
from torchtubes.annotations.samples import select_samples
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.cli import main
from torchtubes.demo.scene import SceneObject, make_scene
from torchtubes.discovery import shots
from torchtubes.errors import InputError
from torchtubes.io.video import open_video
from torchtubes.io.video.writer import write_mp4
from torchtubes.ops.boxes import iou

both_methods = pytest.mark.parametrize("preset", ["offline", "paper"])
TEXTURE = {"offline": 80, "paper": 0}  # the paper takes a few patches of a textured background for look-alikes
FLOCK = [(x, y, 2, 0) for x in (14, 70) for y in (12, 66, 122)]
STRAYS = [(186, 12, -2, 0), (160, 56, 0, 2), (186, 124, 0, 0)]


@pytest.fixture(autouse=True)
def small_weights(monkeypatch):
    network = small_network()
    monkeypatch.setattr("torchtubes.api.load_dino", lambda _: (network, "small"))


@both_methods
def test_those_that_move_with_the_marked_one_are_kept_and_the_rest_pruned(device, preset):
    frames, boxes = squares(FLOCK + STRAYS, 14, texture=TEXTURE[preset])
    tubes = torchtubes.discover(frames.to(device), boxes[0, 0], preset=preset)
    assert tubes.boxes.device.type == device.type
    objects, overlaps = follow(tubes, boxes)
    assert objects[0] == 0
    assert sorted(objects[:6]) == [0, 1, 2, 3, 4, 5]
    assert sorted(objects[6:]) == [6, 7, 8]
    assert tubes.keep.tolist() == [True] * 6 + [False] * 3
    assert tubes.visible.all()
    samples = select_samples(Annotations.of(tubes), Selection())
    assert (samples.frames == 13).sum() == 6
    assert (samples.unsure_frames == 13).sum() == 3
    assert all("pruned at frame 6" in tubes.notes[tube_id] for tube_id in (7, 8, 9))
    assert overlaps.min() > (0.4 if preset == "paper" else 0.8)  # the paper pads boxes


@both_methods
def test_without_pruning_two_that_cross_keep_their_identities(preset):
    frames, boxes = squares([(30, 56, 4, 0), (150, 76, -4, 0)], 30, texture=TEXTURE[preset])
    tubes = torchtubes.discover(frames, boxes[0, 0], preset=preset, prune=False)
    assert tubes.keep.tolist() == [True, True]
    assert follow(tubes, boxes)[0] == [0, 1]
    assert iou(tubes.boxes[:, -1, None], boxes[:, -1]).gt(0.25).tolist() == [[True, False], [False, True]]


def test_identities_survive_one_passing_right_behind_the_other():
    frames, boxes = squares([(30, 60, 4, 0), (150, 60, -4, 0)], 30)
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline", prune=False)
    objects, overlaps = follow(tubes, boxes)
    assert objects == [0, 1]
    assert overlaps.min() > 0.8
    assert tubes.visible[:, -1].all()


def test_springs_carry_a_hidden_object_along_with_its_flock():
    frames, boxes = squares(
        [(10, y, 4, 0) for y in (8, 52, 96)], 20, size=(128, 128), wall=(40, 88, 84, 128), texture=0
    )
    with_springs, without = (
        torchtubes.discover(frames, boxes[0, 0], preset="paper", prune=False, spring=spring) for spring in (0.1, 0.0)
    )
    assert iou(with_springs.boxes[:, -1], boxes[2, -1]).max() > 0.4
    assert iou(without.boxes[:, -1], boxes[2, -1]).max() < 0.1


def test_directions_are_compared_after_removing_the_cameras_motion():
    # The camera follows the first two, so they stand still in the picture and the parked one seems to move.
    frames, boxes = squares([(40, 20, 3, 0), (40, 100, 3, 0), (170, 60, 0, 0)], 14, pan=3)
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline")
    assert follow(tubes, boxes)[0] == [0, 1, 2]
    assert tubes.keep.tolist() == [True, True, False]


def test_a_hidden_object_has_no_box_and_returns_to_its_own_tube():
    frames, boxes = squares([(20, 60, 4, 0)], 42, wall=(80, 30, 140, 120))
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline")
    assert len(tubes) == 1
    assert not tubes.visible[0, 16:24].any()
    assert iou(tubes.boxes[0, 36:], boxes[0, 36:]).min() > 0.7


def test_the_limit_on_objects_holds_in_every_frame():
    frames, boxes = squares([(10, 10, 2, 0), (10, 60, 2, 0), (60, 35, 2, 0)], 8, size=(96, 128))
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline", max_objects=2)
    assert tubes.visible.sum(0).tolist() == [2] * 8
    assert tubes.visible[0].all()


def test_pruning_holds_before_the_marked_frame_too():
    frames, boxes = squares([(40, 10, 3, 0), (40, 60, 3, 0), (120, 35, 0, 0)], 8, size=(96, 160), pan=3)
    tubes = torchtubes.discover(frames, boxes[0, 7], frame=7, preset="offline")
    assert follow(tubes, boxes)[0] == [0, 1, 2]
    assert tubes.keep.tolist() == [True, True, False]


def test_a_tube_ends_when_its_object_leaves_and_a_later_arrival_gets_a_new_one():
    frames, boxes = squares([(150, 20, 5, 0), (-130, 100, 5, 0)], 43)
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline")
    objects, overlaps = follow(tubes, boxes)
    assert objects == [0, 1]
    assert overlaps.min() > 0.7
    assert not tubes.visible[0, 15:].any()
    assert "leaves the frame" in tubes.notes[1]
    assert not tubes.visible[1, :22].any()
    assert tubes.visible[1, 30:].all()


def test_the_next_to_enter_is_not_taken_for_a_marked_object_that_left():
    frames, boxes = squares([(50, 20, 6, 0), (160, 20, -5, 0)], 25, size=(64, 80))
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline", max_objects=1)
    assert tubes.visible[0, :3].all()
    assert not tubes.visible[0, 8:].any()
    assert "leaves the frame" in tubes.notes[1]


def test_the_box_follows_a_change_of_scale():
    frames, boxes = squares([(100, 68, 0, 0)], 1)
    zooms = torch.linspace(1, 1.6, 24)
    views = [
        frames[..., round(80 - 80 / z) : round(80 + 80 / z), round(112 - 112 / z) : round(112 + 112 / z)]
        for z in zooms.tolist()
    ]
    clip = torch.cat([torch.nn.functional.interpolate(view, (160, 224), mode="bilinear") for view in views])
    left, top, right, bottom = torchtubes.discover(clip, boxes[0, 0], preset="offline").boxes[0, -1].tolist()
    assert (right - left, bottom - top) == pytest.approx((24 * 1.6, 24 * 1.6), rel=0.12)


@both_methods
@pytest.mark.parametrize("frame", [4, 13])
def test_a_later_mark_is_followed_both_ways(preset, frame, monkeypatch):
    monkeypatch.setattr(shots, "_PIXELS_AT_ONCE", 1)
    frames, boxes = squares([(20, 30, 3, 1)], 14)
    counts = []
    tubes = torchtubes.discover(frames, boxes[0, frame], frame=frame, preset=preset, progress=counts.append)
    assert torch.equal(tubes.boxes[0, frame], boxes[0, frame])
    assert iou(tubes.boxes[0], boxes[0]).min() > 0.7
    assert sum(counts) == 14


@pytest.mark.parametrize("frame", [2, 10])
def test_no_tube_crosses_a_cut_and_look_alikes_are_found_beyond_it(frame):
    frames, boxes = squares([(20, 30, 3, 0)], 14, size=(96, 128))
    frames[7:], boxes[:, 7:] = squares([(90, 60, -3, 0)], 7, size=(96, 128), world_seed=1)
    tubes = torchtubes.discover(frames, boxes[0, frame], frame=frame, preset="offline")
    own_shot = (torch.arange(14) < 7) == (frame < 7)
    assert torch.equal(tubes.visible, torch.stack([own_shot, ~own_shot]))
    assert follow(tubes, boxes)[1].min() > 0.7
    assert "at a cut" in tubes.notes[1]


@both_methods
def test_a_time_range_and_a_stride_choose_the_frames(preset, tmp_path):
    frames, boxes = squares([(10, 30, 2, 0)], 24, size=(96, 128))
    write_mp4(tmp_path / "clip.mp4", ((t / 10, f.permute(1, 2, 0).numpy()) for t, f in enumerate(frames)), fps=10)
    span = {"preset": preset, "start_seconds": 0.5, "end_seconds": 2.0, "stride": 3}
    tubes = torchtubes.discover(tmp_path / "clip.mp4", boxes[0, 11], frame=11, **span)
    assert tubes.frames.tolist() == [5, 8, 11, 14, 17]
    assert tubes.timestamps.tolist() == pytest.approx([0.5, 0.8, 1.1, 1.4, 1.7])
    assert iou(tubes.boxes[0], boxes[0, tubes.frames]).min() > 0.7
    for frame, message in [(2, "frames are 5 on"), (23, "frames are 5 to 17"), (12, "such as 11")]:
        with pytest.raises(InputError, match=message):
            torchtubes.discover(tmp_path / "clip.mp4", boxes[0, 11], frame=frame, **span)


def test_an_object_that_the_camera_follows_in_a_fast_pan_is_held():
    frames, boxes = squares([(60, 40, 20, 0)], 8, size=(96, 160), pan=20)
    tubes = torchtubes.discover(frames, boxes[0, 0], preset="offline", max_objects=1)
    assert iou(tubes.boxes[0], boxes[0]).min() > 0.7


@pytest.mark.parametrize("preset", ["offline", "default"])
def test_an_object_that_fades_away_is_known_as_lost(preset):
    frames, boxes = squares([(40, 30, 1, 0)], 31, size=(96, 128))
    gone = ((torch.arange(31) - 6) / 12).clamp(0, 1)[:, None, None, None]
    frames = frames.float().lerp(squares([], 31, size=(96, 128))[0].float(), gone).byte()
    tubes = torchtubes.discover(frames, boxes[0, 0], preset=preset, max_objects=1)
    assert tubes.visible[0, :7].all()
    assert not tubes.visible[0, 19:].any()
    assert "lost from sight" in tubes.notes[1]


def test_the_default_preset_finds_look_alikes_and_records_its_weights(device):
    frames, boxes = squares([(20, 10, 2, 0), (70, 60, 2, 0)], 13, size=(96, 128))
    with strict_devices():
        tubes = torchtubes.discover(frames.to(device), boxes[0, 0])
    objects, overlaps = follow(tubes, boxes)
    assert objects[:2] == [0, 1]
    assert overlaps[:2].min() > 0.4  # random tokens draw rough outlines
    assert tubes.settings["weights"] == {"dinov2_small": "small"}


def test_frames_are_let_go(monkeypatch):
    frames, boxes = squares([(20, 20, 0, 0)], 1, size=(64, 64))
    alive, counts, blocks = weakref.WeakValueDictionary(), [], shots._blocks

    def watched(source):
        for number, block in enumerate(blocks(source)):
            alive[number] = block.frames
            counts.append(len(alive))
            yield block

    monkeypatch.setattr(shots, "_blocks", watched)
    torchtubes.discover(frames.expand(102, -1, -1, -1), boxes[0, 0], preset="offline")
    assert 1 < max(counts) <= 14 < len(counts)


def test_auto_starts_from_the_extracted_tube():
    movers = [SceneObject(path=((0.2, y), (0.6, y)), size=(0.28, 0.28), look=0) for y in (0.27, 0.73)]
    frames, truth = make_scene(movers, length=13, width=224, height=128, pan=(0, 0))
    tubes = torchtubes.discover(frames, "auto", preset="offline")
    objects, overlaps = follow(tubes[:2], truth.boxes)
    assert sorted(objects) == [0, 1]
    assert overlaps.min() > 0.5
    assert tubes.settings["extraction"]["preset"] == "offline"


def test_auto_says_so_when_nothing_moves():
    frames, _ = squares([], 3)
    with pytest.raises(InputError, match="no moving object"):
        torchtubes.discover(frames, "auto", preset="offline")


@both_methods
def test_results_repeat_whatever_the_callers_state(preset):
    frames, boxes = squares([(20, 20, 2, 0), (20, 60, 2, 0)], 8, size=(100, 100))
    expected = torchtubes.discover(frames, boxes[0, 0], preset=preset)
    state = torch.get_rng_state()
    with strict_devices(), torch.autocast("cpu"):
        again = torchtubes.discover(frames, boxes[0, 0], preset=preset)
    assert torch.equal(again.boxes, expected.boxes)
    assert torch.equal(torch.get_rng_state(), state)


@both_methods
@pytest.mark.parametrize(
    ("shape", "box"),
    [
        ((1, 40, 40), (5, 5, 25, 25)),
        ((8, 17, 33), (0, 0, 33, 17)),
        ((8, 61, 201), (2, 50, 200, 58)),
        ((3, 32, 32), (-1, 0, 12, 8)),
    ],
)
@pytest.mark.parametrize("contrast", [1, 256])
def test_awkward_clips_give_finite_boxes_in_the_frame(preset, shape, box, contrast):
    length, height, width = shape
    frames = torch.randint(contrast, (length, 3, height, width), dtype=torch.uint8)
    tubes = torchtubes.discover(frames, box, preset=preset, max_objects=3)
    assert tubes.boxes[0, 0].tolist() == [max(0, value) for value in box]
    assert ((tubes.boxes >= 0) & (tubes.boxes <= torch.tensor([width, height] * 2))).all()
    assert ((tubes.box_scores >= 0) & (tubes.box_scores <= 1)).all()


@pytest.mark.parametrize(
    ("box", "fault"),
    [
        ("10,10,10,40", "is empty"),
        ("40,30,20,16", "you mean 40,30,60,46"),
        ("10,10,13,40", "too small"),
        ("60,10,120,40", "outside the frame"),
        ("200,200,240,240", "outside the frame"),
        ("0.1,0.2,0.5,0.6", "shares of the frame"),
        ("1,2,3", "not four numbers"),
        (None, "not four numbers"),
        ("1,2,nan,40", "not four finite numbers"),
        (BoundingBoxes([[10, 10, 20, 20]], format="XYWH", canvas_size=(60, 80)), "format XYWH"),
    ],
)
def test_a_bad_box_is_explained(box, fault):
    with pytest.raises(InputError, match=f"{fault}.*X1,Y1,X2,Y2.*80x60"):
        torchtubes.discover(torch.zeros(2, 3, 60, 80, dtype=torch.uint8), box)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame": 2}, "frames are 0 to 1"),
        ({"frame": -1}, "counted from 0"),
        ({"preset": "best"}, "Unknown preset"),
        ({"threshold": 0}, "above 0"),
        ({"max_objects": 0}, "at least 1"),
        ({"spring": 0}, "paper preset"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        torchtubes.discover(torch.zeros(2, 3, 60, 80, dtype=torch.uint8), (10, 10, 30, 30), **options)


def test_the_command_writes_tubes_that_export_takes_and_spares_a_namesake(tmp_path):
    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        assert stopped.value.code == 0

    for seed, folder in enumerate([tmp_path / "a" / "clip", tmp_path / "b" / "clip"]):
        folder.mkdir(parents=True)
        for number, frame in enumerate(squares([(10, 10, 2, 0), (60, 60, -2, 0)], 8, size=(96, 96), seed=seed)[0]):
            to_pil_image(frame).save(folder / f"{number}.png")
        run(
            "discover",
            folder,
            "--box",
            "14,10,38,34",
            "--frame",
            2,
            "--no-prune",
            "--preset",
            "offline",
            "--out",
            tmp_path / "out",
        )

    assert len(list((tmp_path / "out").iterdir())) == 2
    tubes = torchtubes.Tubes.load(tmp_path / "out" / "clip.tubes.json")
    assert tubes.video == open_video(tmp_path / "a" / "clip").info
    assert (tubes.settings["box"], tubes.settings["frame"]) == ([14, 10, 38, 34], 2)
    run("export", tmp_path / "out", "--format", "coco", "--out", tmp_path / "coco")
    assert json.loads((tmp_path / "coco" / "annotations.json").read_text())["annotations"]
