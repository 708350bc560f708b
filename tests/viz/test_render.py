import shutil

import pytest
import torch
from made_results import FRAMES, make_tubes, tube, walker, write_result
from numbered_clips import pictures
from PIL import Image, ImageColor
from red_segmenter import use_red_segmenter, write_rings

from torchtubes import TubeExtractor, Tubes
from torchtubes.cli import main
from torchtubes.demo.scene import SceneObject, make_scene
from torchtubes.errors import InputError
from torchtubes.io.results import locate_video
from torchtubes.io.video import open_video
from torchtubes.viz.draw import Extras, draw_tubes, tube_colour
from torchtubes.viz.explain import render_explanation
from torchtubes.viz.render import render_folder, render_overlay


def edge_colour(frame, box):
    return frame[:, box[3] - 2, box[0] + 8].tolist()


@pytest.mark.parametrize("all_tubes", [False, True])
def test_boxes_are_drawn_on_their_own_frames(tmp_path, all_tubes):
    results = write_result(tmp_path, "day/a", tube(), tube(lane=1, score=0.1), frames=range(1, FRAMES, 2))
    overlay, sheet = render_folder(results, tmp_path / "seen", all_tubes=all_tubes)
    assert overlay == tmp_path / "seen" / "day" / "a.tubes.mp4"
    (chunk,) = open_video(overlay).chunks(FRAMES)
    assert chunk.timestamps == pytest.approx([0, 0.08, 0.16, 0.24, 0.32])
    for index, frame in zip(range(1, FRAMES, 2), chunk.frames, strict=True):
        assert edge_colour(frame, walker(index)) == pytest.approx(ImageColor.getrgb(tube_colour(1)), abs=60)
        assert int(frame[1, 62, 1]) == pytest.approx(20 * index, abs=9)  # the background tells the frame
        assert (frame[2, 24:36, 4 + 6 * index : 30 + 6 * index].float().mean() > 50) == all_tubes  # its grey label
    with Image.open(sheet) as image:
        assert image.size == (4 * 100 + 4, 2 * 68 + 4)


def test_a_trail_is_as_long_as_asked_and_does_not_cross_a_gap():
    tubes, black = make_tubes(tube([0, 1, 2, 3, 6, 7, 8, 9])), torch.zeros(3, 64, 96, dtype=torch.uint8)
    image = draw_tubes(black, tubes, 9, (96, 64), Extras(trail_seconds=0.3))
    halfway_after = [image.getpixel((15 + 6 * frame, 16)) != (0, 0, 0) for frame in range(7)]
    assert halfway_after == [False, False, True, False, False, False, True]
    with pytest.raises(InputError, match="0 seconds or more"):
        Extras(trail_seconds=-1)


def test_a_mask_is_tinted_and_its_hole_is_not(tmp_path, monkeypatch):
    use_red_segmenter(monkeypatch)
    with pytest.raises(SystemExit, match="0"):
        main(["render", str(results := write_rings(tmp_path)), "--masks", "--trails", "1"])
    first = next(open_video(results / "a.tubes.mp4").chunks(1)).frames[0]
    assert first[1, 56, 12] > 80 and first[1, 48, 12] < 40  # the lower tube is cyan, on a red ring


def test_odd_size_from_memory(tmp_path, device):
    frames = pictures(range(FRAMES))[..., :63, :95].to(device)
    render_overlay(make_tubes(tube(), video=open_video(frames).info).to(device), frames, tmp_path / "a.mp4")
    assert next(open_video(tmp_path / "a.mp4").chunks(99)).frames.shape == (FRAMES, 3, 64, 96)


def test_a_missing_video_does_not_stop_the_others(tmp_path):
    write_result(tmp_path, "a", tube())
    results = write_result(tmp_path, "b")
    (tmp_path / "videos" / "a.mp4").unlink()
    with pytest.raises(InputError, match=r"1 of 2 results.*\n.*a\.mp4 is missing.*--video-root"):
        render_folder(results, results)
    assert [path.name for path in results.glob("*.mp4")] == ["b.tubes.mp4"]


def test_moved_and_changed_videos(tmp_path):
    tubes = Tubes.load(write_result(tmp_path, "day/a", tube()) / "day" / "a.tubes.json")
    moved = shutil.move(tmp_path / "videos", tmp_path / "moved")
    assert locate_video(tubes, moved) == locate_video(tubes, moved / "day") == moved / "day" / "a.mp4"
    write_result(tmp_path, "day/a", tube(), tint=99)
    assert locate_video(tubes, moved) == moved / "day" / "a.mp4"
    with pytest.raises(InputError, match="has changed"):
        locate_video(tubes)


def test_scene_boxes_enclose_exactly_the_object():
    options = {"length": 5, "width": 96, "height": 64, "zoom": 1.2}
    frames, truth = make_scene([SceneObject(path=[(0.2, 0.5), (1.4, 0.5)])], **options)
    changed = (frames != make_scene([], **options).frames).any(1)
    assert truth.visible.tolist() == [[True, True, True, False, False]]
    for box, mask in zip(truth.boxes[0, :3], changed, strict=False):
        rows, columns = mask.nonzero().unbind(1)
        expected = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        assert box.tolist() == pytest.approx(expected.tolist(), abs=1.5)


def test_scene_is_seeded_and_pans_as_told():
    first, again, other = (make_scene([], length=2, pan=(3, 0), seed=seed).frames for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    torch.testing.assert_close(first[1, ..., :-3], first[0, ..., 3:], atol=1, rtol=0)


def test_an_explanation_is_drawn_for_each_frame_and_refused_for_another_method(tmp_path):
    frames = make_scene(length=12, width=128, height=72, pan=(0, 0)).frames
    tubes = TubeExtractor("offline")(frames)
    render_explanation(tubes, frames, tmp_path / "why.mp4")
    (chunk,) = open_video(tmp_path / "why.mp4").chunks(99)
    assert len(chunk.frames) == 12
    # The right half shows the foreground in white, at four times the clip's size.
    x, y = (tubes.boxes[0, 6].view(2, 2).mean(0) * 4).long().tolist()
    assert chunk.frames[6, :, y, 512 + x].min() > 150 > chunk.frames[6, :, 30, 1000].max()
    tubes.settings["method"] = {"name": "PaperMethod"}
    with pytest.raises(InputError, match="default method"):
        render_explanation(tubes, frames, tmp_path / "why.mp4")
