"""YOLO text labels, in the layout that Ultralytics reads."""

import yaml

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.errors import InputError
from torchtubes.export.bundle import Bundle, Label, LabelledImage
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


_CLASS_LISTS = ("*.yaml", "*.yml", "obj.names", "classes.txt")
_NOT_LABELS = {"classes", "images", "train", "val", "valid", "validation", "test", "default", "readme"}


def read_yolo(bundle: Bundle) -> list[LabelledImage]:
    if not (classes := _classes(bundle)):
        return []
    images = []
    for path in bundle.matching("*.txt"):
        if path.stem.casefold() in _NOT_LABELS:
            continue
        images.append(image := LabelledImage(path.stem, [], size=(1, 1)))
        for number, line in enumerate(bundle.lines(path), 1):
            if line:
                with bundle.at_line(path, number):
                    image.labels.append(_label(line, classes))
    # An image with no objects may have no label file.
    labelled = {image.stem for image in images}
    return images + [LabelledImage(path.stem, []) for path in bundle.matching("*.jpg") if path.stem not in labelled]


def _classes(bundle: Bundle) -> dict[str, str]:
    """Each class's name, by its number as a label file writes it."""
    for path in bundle.matching(*_CLASS_LISTS):
        names: object = bundle.lines(path)
        if path.suffix in (".yaml", ".yml"):
            try:
                config = yaml.load(bundle.read(path), yaml.BaseLoader)  # all text, so that a class may be called no
            except yaml.YAMLError as error:
                raise InputError(f"{bundle.root / path} is not usable YAML: {' '.join(str(error).split())}.") from error
            names = config.get("names") if isinstance(config, dict) else None
        if isinstance(names, list | dict):
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return {str(number): str(name) for number, name in pairs}
    return {}


def _label(line: str, classes: dict[str, str]) -> Label:
    kind, *values = map(float, line.split())
    if f"{kind:g}" not in classes:
        raise ValueError(f"class {kind:g} is not in the list of classes")
    if len(values) in (4, 5):  # the fifth is FiftyOne's confidence or CVAT's track, and nothing says which
        x, y, width, height = values[:4]
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:  # a polygon or a turned box
        xs, ys = values[::2], values[1::2]
    else:
        raise ValueError("it should be a class, then a box's centre x, centre y, width and height")
    if max(xs + ys) > 2:
        raise ValueError("its box is in pixels, and YOLO's are in shares of the image")
    return Label((min(xs), min(ys), max(xs), max(ys)), classes[f"{kind:g}"])
