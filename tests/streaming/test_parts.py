"""A video's parts add up to the video, whoever reads them, and its objects keep their tubes across the cuts."""

import os
import warnings
from contextlib import suppress
from itertools import chain

import pytest
import torch
from numbered_clips import number_on, pictures, read_all, write_clip

from torchtubes import TubeExtractor
from torchtubes.errors import InputError
from torchtubes.extraction import windowed
from torchtubes.extraction.default.method import DefaultMethod
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.io.video import numbering, open_video
from torchtubes.io.video.parts import Cutter, Part
from torchtubes.ops.boxes import iou
from torchtubes.streaming.checkpoint import Checkpoint, Role, Unfinished
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.parts import FinishedPart, PartWork

KEYFRAMES = {"g": "5"}


def read_part(part, memory, progress):
    """Finds the number that each frame shows."""
    chunks = list(part.video.chunks(3))
    part.indices += chain.from_iterable(chunk.indices for chunk in chunks)
    part.timestamps += chain.from_iterable(chunk.timestamps or [] for chunk in chunks)
    return FinishedPart.of(part, [number_on(frame) for chunk in chunks for frame in chunk.frames], {})


WORK = PartWork(do=read_part, length=6, overlap=2, named_tuples=[])


def source_of(kind, folder):
    if kind == "tensor":
        return pictures(range(40))
    muxer = {"movflags": "faststart"} if kind == "cut.mp4" else None
    path = write_clip(folder / kind, range(40), options=KEYFRAMES, muxer=muxer)
    if kind == "cut.mp4":
        os.truncate(path, path.stat().st_size - 400)
    if kind == "holed.ts":
        data = path.read_bytes()
        middle = len(data) // 376 * 188
        path.write_bytes(data[:middle] + data[middle + 6 * 188 :])
    return path


@pytest.mark.filterwarnings("ignore:.* is damaged")
@pytest.mark.parametrize("span", [{}, {"start_seconds": 0.65, "end_seconds": 3.3, "stride": 2}])
@pytest.mark.parametrize("kind", ["a.mp4", "a.ts", "raw.h264", "cut.mp4", "holed.ts"])
def test_the_parts_add_up_to_the_video_whoever_reads_them(kind, span, tmp_path, monkeypatch):
    source = source_of(kind, tmp_path)
    whole, frames, indices, timestamps = read_all(source, **span)
    assert span or bool(whole.info.damaged) == (kind in ("cut.mp4", "holed.ts"))
    for turn in range(2):  # each helper gets every other part
        claims = iter(range(turn, 99))
        monkeypatch.setattr(Checkpoint, "claim", lambda *_, claims=claims, turn=turn: turn or next(claims) % 2)
        with pytest.raises(Unfinished):
            list(WORK.run(Reading(open_video(source, **span)), print, Checkpoint(tmp_path / "c", {}, Role(team="a"))))
    for checkpoint in None, Checkpoint(tmp_path / "c", {}):
        reading, counts, shown = Reading(open_video(source, **span)), [], {}
        with warnings.catch_warnings(record=True, action="always") as warned:
            for row, found in WORK.run(reading, counts.append, checkpoint):
                assert all(shown.setdefault(place, number) == number for place, number in enumerate(found, row))
        assert (reading.indices, reading.timestamps, reading.video.info) == (indices, timestamps, whole.info)
        assert list(shown.values()) == [number_on(frame) for frame in frames]
        assert (sum(counts), len(warned)) == (len(indices), bool(whole.info.damaged))


@pytest.mark.parametrize("promised", [None, 3, 4000])
def test_the_header_need_not_know_the_length(promised, tmp_path):
    def run(role):
        reading = Reading(open_video(pictures(range(40))))
        reading.video.expected_frames = promised
        list(WORK.run(reading, print, Checkpoint(tmp_path, {}, role)))
        return reading.indices

    for role in Role(offers=True), Role(team="a"):
        with pytest.raises(Unfinished):
            run(role)
    assert run(Role()) == list(range(40))


def test_a_short_video_is_not_offered_and_saves_nothing(tmp_path):
    reading = Reading(open_video(pictures(range(8))))
    assert len(list(WORK.run(reading, print, Checkpoint(tmp_path / "c", {}, Role(offers=True))))) == 1
    assert not (tmp_path / "c").exists()


def test_an_empty_range_is_refused(tmp_path):
    with pytest.raises(InputError, match="no frame in the time range"):
        list(WORK.run(Reading(open_video(source_of("a.ts", tmp_path), start_seconds=9)), print, None))


@pytest.mark.parametrize(("kind", "numbers", "most"), [("a.mp4", [5], 15), ("a.ts", [1, 2, 5], 40)])
def test_a_worker_seeks_where_it_can_and_decodes_nothing_twice(kind, numbers, most, tmp_path, monkeypatch):
    cutter, decoded, decode = Cutter(open_video(source_of(kind, tmp_path)), 6, 2), [], numbering.decode_pictures
    monkeypatch.setattr(numbering, "decode_pictures", lambda *how: (decoded.append(p) or p for p in decode(*how)))
    for number in numbers:
        (chunk,) = Part(cutter, number).chunks(99)
        assert [number_on(frame) for frame in chunk.frames] == list(range(6 * number, 6 * number + 8))
    assert len(decoded) <= most


def square_at(lefts):
    """A fixed camera, and a patterned square. Returns the frames and its boxes."""
    generator = torch.Generator().manual_seed(0)
    scene = torch.randint(60, 140, (3, 16, 24), generator=generator).repeat_interleave(4, 1).repeat_interleave(4, 2)
    frames, square = scene.byte().repeat(len(lefts), 1, 1, 1), torch.randint(200, 255, (3, 12, 12), generator=generator)
    for frame, left in zip(frames, lefts, strict=True):
        frame[:, 20:32, left : left + 12] = square
    return frames, torch.tensor([[left, 20, left + 12, 32] for left in lefts]).float()


@pytest.mark.parametrize(
    ("lefts", "length"),
    [
        ([*range(0, 84, 4)], 12),
        ([*range(0, 40, 2), *[40] * 440, *range(40, 80, 2)], 160),
        ([*[10] * 330, *range(10, 80, 2)], 160),
    ],
    ids=["crosses", "rests", "wakes"],
)
def test_an_object_keeps_one_tube_over_the_cuts(lefts, length, tmp_path, monkeypatch):
    monkeypatch.setattr(windowed, "PART_FRAMES", length)
    settings = DefaultSettings(window_frames=length, overlap_frames=6)
    extractor, (frames, boxes) = TubeExtractor("offline", method=DefaultMethod(settings)), square_at(lefts)
    with suppress(Unfinished):  # a helper does the later parts, with no memory
        claims = iter(range(99))
        monkeypatch.setattr(Checkpoint, "claim", lambda *_: next(claims))
        extractor(frames, checkpoint=Checkpoint(tmp_path, {}, Role(team="a")))
    tubes = extractor(frames, checkpoint=Checkpoint(tmp_path, {}))
    assert tubes.keep.sum() == 1
    assert tubes.visible[0].all() and iou(tubes.boxes[0], boxes).min() > 0.5
