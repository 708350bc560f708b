"""YOLO text labels: a file for each image. They are written in Ultralytics' layout, and read in those of all tools."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import NamedTuple

import torch
import yaml

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.errors import InputError
from torchtubes.export.bundle import IMAGE_SUFFIXES, SHARES, Bundle, Label, LabelledImage
from torchtubes.export.format import Box, Format, Picture, boxes_by_frame, digest, split_folder, whole_frames
from torchtubes.export.names import frame_stem
from torchtubes.masks.polygons import joined, polygons

_VAL_SHARE = 0.1  # of the images, where no video is held out
_NOT_HELD_OUT = "No video is held out, so val is drawn from the videos of train and flatters. Give --val-fraction."
_CLASS_LISTS = ("*.yaml", "*.yml", "obj.names", "classes.txt", "_darknet.labels")
_SUBSETS = {"images", "train", "val", "valid", "validation", "test", "default"}  # whose lists may be empty


class Yolo(Format):
    index_files = ("data.yaml",)
    caches = ("labels/train.cache", "labels/val.cache")  # checked by file sizes only, which a new class id keeps
    _held_out = True

    def arrange(self, videos: list[LabelledVideo]) -> list[LabelledVideo]:
        """Ultralytics needs a validation set, and CVAT doubles the boxes of an image that is in both sets."""
        self._held_out = any(video.split for video in videos)
        if self._held_out:
            return videos
        count = math.ceil(_VAL_SHARE * sum(len(video.samples.images) for video in videos))
        chosen = set(sorted(_spare_stems(videos), key=digest)[:count])  # so that an edit moves few images
        sides = []
        for video in videos:
            frames = video.samples.images
            is_val = frames.new_tensor([frame_stem(video, f) in chosen for f in frames.tolist()], dtype=torch.bool)
            sides += [replace(video.only(frames[~is_val]), split="train")]
            sides += [replace(video.only(frames[is_val]), split="val")]
        return [side for side in sides if side.samples]

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"images/{_stem(video, picture.frame)}.jpg": picture for picture in whole_frames(video)}

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        return {
            f"labels/{_stem(video, frame)}.txt": "".join(self._line(video, frame, box) for box in boxes)
            for frame, boxes in boxes_by_frame(video)
        }

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        # With no "path", the folders are relative to this file, so the dataset can move. CVAT fails on "nc".
        config = {
            "train": "images/train",
            "val": "images/val" if any(video.split == "val" for video in videos) else "images/train",
            "names": self.classes,
        }
        remarks = "".join(f"# {remark}\n" for remark in self.remarks(videos))
        return {"data.yaml": remarks + yaml.safe_dump(config, sort_keys=False)}

    def remarks(self, videos: list[LabelledVideo]) -> list[str]:
        return [] if self._held_out else [_NOT_HELD_OUT]

    def _line(self, video: LabelledVideo, frame: int, box: Box) -> str:
        width, height = video.video.width, video.video.height
        kind = self.class_index[video.classes[box.tube_id]]
        if mask := self.mask(video, frame, box.tube_id):
            if not (pieces := polygons(mask)):  # other masks cover it
                return ""
            return f"{kind} {' '.join(f'{x / width:.6f} {y / height:.6f}' for x, y in joined(pieces).tolist())}\n"
        centre = f"{(box.x1 + box.x2) / 2 / width:.6f} {(box.y1 + box.y2) / 2 / height:.6f}"
        size = f"{(box.x2 - box.x1) / width:.6f} {(box.y2 - box.y1) / height:.6f}"
        return f"{kind} {centre} {size}\n"


def _stem(video: LabelledVideo, frame: int) -> str:
    return f"{split_folder(video)}/{frame_stem(video, frame)}"


def _spare_stems(videos: list[LabelledVideo]) -> Iterator[str]:
    """The images with boxes, less the first of each class, and of each video that has background images."""
    trained: set[str] = set()
    for video in videos:
        needs_a_box = len(video.samples.images) > len(video.samples.frames.unique())
        for frame, boxes in boxes_by_frame(video):
            if names := {video.classes[box.tube_id] for box in boxes}:
                if names <= trained and not needs_a_box:
                    yield frame_stem(video, frame)
                trained, needs_a_box = trained | names, False


class _Config(NamedTuple):
    classes: dict[str, str]  # each one's name, by its number as a label file writes it
    keypoint_values: int | None = None  # how many numbers follow the box of a pose


def read_yolo(bundle: Bundle) -> list[LabelledImage]:
    if (config := _config(bundle)) is None:
        return []
    images = []
    stems = [stem for stem, file in bundle.images.items() if file.exists and file.path.suffix == ".jpg"]
    for path in bundle.matching("*.txt"):
        if path.name.casefold().partition(".")[0] in ("readme", "classes"):
            continue
        lines = bundle.lines(path)
        if listed := [line for line in lines.values() if line.lower().endswith(IMAGE_SUFFIXES)]:
            stems += [PureWindowsPath(line).stem for line in listed]
        elif lines or path.stem.casefold() not in _SUBSETS:
            images.append(image := LabelledImage(path.stem, [], SHARES, place=str(path)))
            for number, line in lines.items():
                with bundle.at_line(path, number):
                    image.labels.append(_label(line, config))
    # An image with no objects may have no label file, and be named only in the list of its subset.
    labelled = {image.stem for image in images}
    images += [LabelledImage(stem, [], SHARES) for stem in dict.fromkeys(stems) if stem not in labelled]
    return [image._replace(file=bundle.images.get(image.stem)) for image in images]


def _config(bundle: Bundle) -> _Config | None:
    for path in bundle.matching(*_CLASS_LISTS):
        if path.suffix not in (".yaml", ".yml"):
            return _Config({str(number): name for number, name in enumerate(bundle.names(path)) if name})
        try:
            config = yaml.load(bundle.read(path), yaml.BaseLoader)  # all text, so that a class may be called no
            if isinstance(config, dict) and isinstance(names := config.get("names"), list | dict):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                keypoint_values = math.prod(map(int, config["kpt_shape"])) if "kpt_shape" in config else None
                return _Config({str(number): str(name) for number, name in pairs}, keypoint_values)
        except (yaml.YAMLError, ValueError, TypeError) as error:
            raise InputError(f"{bundle.root / path} is not usable YAML: {' '.join(str(error).split())}.") from error
    return None


def _label(line: str, config: _Config) -> Label:
    kind, *values = map(float, line.split())
    if f"{kind:g}" not in config.classes:
        raise ValueError(f"class {kind:g} is not in the list of classes")
    if _starts_with_a_box(values, config.keypoint_values):
        x, y, width, height = values[:4]
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif config.keypoint_values is not None:
        raise ValueError(f"by kpt_shape, it should be a class, a box and {config.keypoint_values} more numbers")
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon or a turned box
        xs, ys = values[::2], values[1::2]
    else:
        raise ValueError("it should be a class, then a box's centre x, centre y, width and height")
    if not all(value < 2 for value in xs + ys):
        raise ValueError("its box is in pixels or is no number, and YOLO's are in shares of the image")
    return Label((min(xs), min(ys), max(xs), max(ys)), config.classes[f"{kind:g}"])


def _starts_with_a_box(values: list[float], keypoint_values: int | None) -> bool:
    # One number more is FiftyOne's confidence or CVAT's track, and nothing says which.
    if len(values) in (4, 5):
        return True
    if keypoint_values is not None:
        return len(values) - keypoint_values in (4, 5)
    # Label Studio gives poses no kpt_shape. Its key points are x y 2, or 0 0 0 where there is none.
    points = [values[start : start + 3] for start in range(4, len(values), 3)]
    return bool(points) and all(point[2:] == [2] or point == [0, 0, 0] for point in points)
