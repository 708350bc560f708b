"""YOLO text labels, in the layout that Ultralytics reads."""

import yaml

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.export.format import Box, Format, Picture, boxes_by_frame, frame_stem, split_folder, whole_frames


class Yolo(Format):
    index_files = ("data.yaml",)
    caches = ("labels/train.cache", "labels/val.cache")  # checked by file sizes only, which a new class id keeps

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"images/{_stem(video, picture.frame)}.jpg": picture for picture in whole_frames(video)}

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        return {
            f"labels/{_stem(video, frame)}.txt": "".join(self._line(video, box) for box in boxes)
            for frame, boxes in boxes_by_frame(video)
        }

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        held_out = any(video.split == "val" for video in videos)
        # With no "path", the folders are relative to this file, so the dataset can move.
        config = {
            "train": "images/train",
            "val": "images/val" if held_out else "images/train",
            "nc": len(self.classes),
            "names": self.classes,
        }
        remark = "" if held_out else "# Nothing is held out: val repeats train. Export with --val-fraction to split.\n"
        return {"data.yaml": remark + yaml.safe_dump(config, sort_keys=False)}

    def _line(self, video: LabelledVideo, box: Box) -> str:
        width, height = video.video.width, video.video.height
        centre = f"{(box.x1 + box.x2) / 2 / width:.6f} {(box.y1 + box.y2) / 2 / height:.6f}"
        size = f"{(box.x2 - box.x1) / width:.6f} {(box.y2 - box.y1) / height:.6f}"
        return f"{self.class_index[video.classes[box.tube_id]]} {centre} {size}\n"


def _stem(video: LabelledVideo, frame: int) -> str:
    return f"{split_folder(video)}/{frame_stem(video, frame)}"
