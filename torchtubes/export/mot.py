"""MOTChallenge sequences, as TrackEval reads them. Frames and pixels count from 1."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_low

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.samples import DEFAULT_CLASS
from torchtubes.export.format import (
    Format,
    Picture,
    boxes_by_frame,
    file_name,
    split_folder,
    unsure_by_frame,
    whole_frames,
)

# Columns 7 to 9: whether the row counts, its class and its visibility. TrackEval scores class 1 alone, and passes
# over a tracker's boxes that match class 2.
_LABEL, _IGNORED = (1, 1, 1), (0, 2, 1)


class Mot(Format):
    """A sequence is a video's samples, numbered with no gap, since a frame with no row reads as empty."""

    index_files = ("seqmaps/train.txt", "seqmaps/val.txt")

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"{_sequence(video)}/img1/{n:06d}.jpg": picture for n, picture in enumerate(whole_frames(video), 1)}

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        frames, unsure, rows = video.samples.images.tolist(), unsure_by_frame(video), []
        spare_id = max(video.classes) + 1
        for number, (frame, boxes) in enumerate(boxes_by_frame(video), 1):
            rows += [_row(number, box.tube_id, box[:4], _LABEL) for box in boxes]
            rows += [_row(number, i, box, _IGNORED) for i, box in enumerate(unsure.get(frame, []), spare_id)]
        step = median_low([after - before for before, after in pairwise(frames)] or [1])
        info = {
            "name": file_name(video.name),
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
            "gt/labels.txt": f"{label}\n" + ("ignore\n" if unsure else ""),
            "gt/classes.csv": _table(("id", "class"), video.classes.items()),
            "frames.csv": _table(("frame", "video_frame"), enumerate(frames, 1)),
            "seqinfo.ini": "[Sequence]\n" + "".join(f"{key}={value}\n" for key, value in info.items()),
        }
        return {f"{_sequence(video)}/{name}": text for name, text in files.items()}

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        return {
            f"seqmaps/{split}.txt": _table(["name"], ([file_name(v.name)] for v in videos if split_folder(v) == split))
            for split in set(map(split_folder, videos))
        }


def _sequence(video: LabelledVideo) -> str:
    return f"{split_folder(video)}/{file_name(video.name)}"


def _row(number: int, track: int, box: Sequence[float], flags: tuple[int, ...]) -> str:
    x1, y1, x2, y2 = box
    return f"{number},{track},{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{','.join(map(str, flags))}\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
