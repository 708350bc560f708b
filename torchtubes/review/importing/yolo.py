"""YOLO labels: a text file for each image, beside a list of classes in one of the tools' three forms."""

import yaml

from torchtubes.errors import InputError
from torchtubes.review.importing.bundle import Bundle, Label, LabelledImage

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
