"""MOTChallenge and MOTS sequences, as TrackEval reads them. Frames and pixels count from 1."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from statistics import median_low

import numpy as np

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.selection import DEFAULT_CLASS
from torchtubes.errors import InputError
from torchtubes.export.bundle import Bundle, ImageFile, Label, LabelledImage
from torchtubes.export.csv_text import csv_text
from torchtubes.export.format import (
    Format,
    Picture,
    boxes_by_frame,
    split_folder,
    unsure_by_frame,
    whole_frames,
)
from torchtubes.export.names import video_stem
from torchtubes.io.text import parse_rows
from torchtubes.masks.mask import Mask, VideoMasks, slices, window_of
from torchtubes.masks.mots import IGNORED_CLASS, IGNORED_ID, OBJECT_CLASS, mots_line

# Columns 7 to 9: whether the row counts, its class and its visibility. TrackEval scores class 1 alone, and passes
# over a tracker's boxes that match class 2.
_LABEL, _IGNORED = (1, 1, 1), (0, 2, 1)
_IGNORED_CLASS = "ignore"
_COLUMNS = "frame,id,left,top,width,height,..."


class Mot(Format):
    """A sequence is a video's samples, numbered with no gap, since a frame with no row reads as empty."""

    index_files = ("seqmaps/train.txt", "seqmaps/val.txt")

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"{_sequence(video)}/img1/{n:06d}.jpg": picture for n, picture in enumerate(whole_frames(video), 1)}

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        frames, unsure = video.samples.images.tolist(), unsure_by_frame(video)
        rows = _box_rows(video) if self.masks is None else _mask_rows(video, self.masks[video.name])
        step = median_low([after - before for before, after in pairwise(frames)] or [1])
        info = {
            "name": video_stem(video),
            "imDir": "img1",
            "frameRate": max(round((video.video.fps or 25) / step), 1),  # trackers parse it as an integer
            "seqLength": len(frames),
            "imWidth": video.video.width,
            "imHeight": video.video.height,
            "imExt": ".jpg",
        }
        names = set(video.classes.values())
        label = " ".join(names.pop().splitlines()) if len(names) == 1 else DEFAULT_CLASS
        files = {
            "gt/gt.txt": "".join(rows),
            "gt/labels.txt": f"{label}\n" + (f"{_IGNORED_CLASS}\n" if unsure else ""),
            "gt/classes.csv": csv_text(("id", "class"), video.classes.items(), "\n"),
            "frames.csv": csv_text(("frame", "video_frame"), enumerate(frames, 1), "\n"),
            "seqinfo.ini": "[Sequence]\n" + "".join(f"{key}={value}\n" for key, value in info.items()),
        }
        if self.masks is not None:
            del files["gt/labels.txt"]  # CVAT's, for boxes
        return {f"{_sequence(video)}/{name}": text for name, text in files.items()}

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        return {
            f"seqmaps/{split}.txt": "name\n" + "".join(f"{video_stem(v)}\n" for v in videos if split_folder(v) == split)
            for split in set(map(split_folder, videos))
        }


def _sequence(video: LabelledVideo) -> str:
    return f"{split_folder(video)}/{video_stem(video)}"


def _box_rows(video: LabelledVideo) -> Iterator[str]:
    unsure, spare_id = unsure_by_frame(video), max(video.classes) + 1
    for number, (frame, boxes) in enumerate(boxes_by_frame(video), 1):
        yield from (_row(number, box.tube_id, box[:4], _LABEL) for box in boxes)
        yield from (_row(number, i, box, _IGNORED) for i, box in enumerate(unsure.get(frame, []), spare_id))


def _mask_rows(video: LabelledVideo, masks: VideoMasks) -> Iterator[str]:
    """MOTS has one region to ignore in a frame, which may not overlap a mask."""
    unsure, height, width = unsure_by_frame(video), video.video.height, video.video.width
    for number, frame in enumerate(video.samples.images.tolist(), 1):
        own = {tube_id: mask for tube_id, mask in masks.get(frame, {}).items() if mask.pixels.any()}
        yield from (mots_line(number, tube_id, OBJECT_CLASS, mask, height, width) for tube_id, mask in own.items())
        if frame in unsure:
            ignored = np.zeros((height, width), bool)
            for box in unsure[frame]:
                ignored[slices(window_of(box))] = True
            for mask in own.values():
                ignored[slices(mask.window)] &= ~mask.pixels
            yield mots_line(number, IGNORED_ID, IGNORED_CLASS, Mask.of((0, 0, width, height), ignored), height, width)


def _row(number: int, track: int, box: Sequence[float], flags: tuple[int, ...]) -> str:
    x1, y1, x2, y2 = box
    return f"{number},{track},{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{','.join(map(str, flags))}\n"


def read_mot(bundle: Bundle, exported: Bundle | None) -> list[LabelledImage]:
    """CVAT writes only ``gt/``, so there the sequence that was ``exported`` says which frames these are."""
    paths = bundle.matching("gt/gt.txt")
    if exported is None:
        return [image for path in paths for image in _labelled(bundle, path, _images(bundle, path.parents[1]))]
    if len(paths) != 1:
        raise InputError(f"--sequence goes with one gt/gt.txt, and {bundle.root} holds {len(paths)}.")
    return _labelled(bundle, paths[0], _images(exported, PurePosixPath()))


def _images(bundle: Bundle, folder: PurePosixPath) -> dict[int, LabelledImage]:
    """By the sequence's frame numbers, its images with no labels yet, called as a COCO export would call them."""
    lines = bundle.lines(folder / "seqinfo.ini") if folder / "seqinfo.ini" in bundle else {}
    info = {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines.values())}
    if not (name := info.get("name")):
        raise InputError(
            f"{bundle.root / folder} has no seqinfo.ini to say which video it shows. "
            "Give the exported sequence's folder, in dataset/train/, as --sequence."
        )
    width, height = info.get("imWidth", ""), info.get("imHeight", "")
    size = (int(width), int(height)) if width.isdecimal() and height.isdecimal() and int(width) * int(height) else None
    return {
        number: LabelledImage(f"{name}_{frame:06d}", [], size, ImageFile(bundle, folder / f"img1/{number:06d}.jpg"))
        for number, frame in _video_frames(bundle, folder).items()
    }


def _video_frames(bundle: Bundle, folder: PurePosixPath) -> dict[int, int]:
    if (table := folder / "frames.csv") not in bundle:  # then frames have their place in the video
        numbers = [path.stem for path in bundle.matching("img1/*.jpg") if path.parents[1] == folder]
        return {int(number): int(number) - 1 for number in numbers if number.isdecimal()}
    frames = {}
    for line, row in parse_rows(bundle.lines(table), bundle.root / table, "frame,video_frame").items():
        with bundle.at_line(table, line):
            if len(row) != 2 or not all(value.is_integer() for value in row):
                raise ValueError("it should be two whole numbers, frame and video_frame")
        frames[int(row[0])] = int(row[1])
    return frames


def _labelled(bundle: Bundle, path: PurePosixPath, images: dict[int, LabelledImage]) -> list[LabelledImage]:
    names = dict(enumerate(bundle.names(listed), 1)) if (listed := path.with_name("labels.txt")) in bundle else {}
    for line, row in parse_rows(bundle.lines(path), bundle.root / path, _COLUMNS).items():
        with bundle.at_line(path, line):
            if len(row) < 6:
                raise ValueError(f"it should be {_COLUMNS}")
            number, track, left, top, width, height, *rest = row
            if number not in images:
                raise ValueError(f"the sequence has no frame {number:g}")
            counts, kind = [*rest, 1, 1][:2]
            name = names.get(int(kind)) or DEFAULT_CLASS
            box = left - 1, top - 1, left - 1 + width, top - 1 + height
            label = Label(box, name, int(track) if track > 0 else None, not counts or name == _IGNORED_CLASS)
        images[int(number)].labels.append(label)
    return list(images.values())
