"""A COCO or YOLO set with its images, as `learn` trains on it. Whatever is wrong with it shows here, at once."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from random import Random
from tempfile import TemporaryDirectory

from torchtubes.errors import InputError
from torchtubes.export.bundle import SHARES, Bundle, LabelledImage, open_bundle
from torchtubes.export.coco import read_coco
from torchtubes.export.reading import without_unseen
from torchtubes.export.yolo import read_yolo
from torchtubes.io.video import open_video
from torchtubes.learning.training.labelled import Box, TrueImage
from torchtubes.progress import progress_bar

_MAX_IMAGES = 4096
_BOXED_TO_EMPTY = 3  # at least so many images with boxes are taken for each without
_SAME_SHAPE = 0.02  # the share by which resizing may change the ratio of the sides

_Entries = dict[PurePosixPath, list[LabelledImage]]  # by image file, all that the label files say of it


@contextmanager
def open_image_set(path: Path) -> Iterator[list[TrueImage]]:
    """Shuffled, but every class is in the first few. A ZIP file's images are on disk within the block."""
    with open_bundle(path, all_images=True) as bundle, TemporaryDirectory() as unpacked:
        if not (listed := read_yolo(bundle) or read_coco(bundle)):
            raise InputError(
                f"{path} holds no labels. Give a COCO file or a YOLO dataset with its list of classes, "
                "as a folder or a ZIP file with the images."
            )
        entries = _by_file(bundle, without_unseen(bundle, listed).images)
        chosen, images = _choose(entries), []
        with progress_bar("Reading labelled images", len(chosen)) as progress:
            for number, member in enumerate(chosen):
                named = file = bundle.root / member
                if not bundle.root.is_dir():
                    (file := Path(unpacked, f"{number}{member.suffix}")).write_bytes(bundle.read(member))
                try:
                    images.append(_checked(file, entries[member]))
                except InputError as error:
                    raise InputError(str(error).replace(str(file), str(named))) from error
                progress(1)
            if not (classes := sorted({name for image in images for name in image.names})):
                raise InputError(f"{path} holds no box of a pixel or more. COCO's boxes must be in pixels.")
            boxes, empty = sum(len(image.boxes) for image in images), sum(not image.boxes for image in images)
            progress.print(
                f"Labelled images: {len(images):,} of {len(entries):,}, of which {empty:,} have no box. "
                f"Boxes: {boxes:,}. Classes: {', '.join(classes)}."
            )
        yield images


def _by_file(bundle: Bundle, listed: list[LabelledImage]) -> _Entries:
    entries: _Entries = {}
    for image in listed:
        files = bundle.likeliest_images(image)
        if len(files) == 1:
            entries.setdefault(files[0], []).append(image)
        elif image.labels and files:
            raise InputError(
                f"The labels of {image.stem} in {bundle.root} may be of {files[0]} or of {files[1]}. "
                "Give the images different names."
            )
        elif image.labels:
            raise InputError(
                f"{bundle.root} has labels for {image.stem}, but no JPEG or PNG image of that name. "
                "Give a folder or a ZIP file that holds both the labels and the images."
            )
    return entries


def _choose(entries: _Entries) -> list[PurePosixPath]:
    files = Random(0).sample(sorted(entries), len(entries))
    names = {file: [own.name for image in entries[file] for own in image.labels if not own.ignored] for file in files}
    firsts = {name: file for file in files for name in names[file]}.values()
    boxed = [file for file in files if names[file]]
    rest = boxed + [file for file in files if not names[file]][: math.ceil(len(boxed) / _BOXED_TO_EMPTY)]
    return list(dict.fromkeys([*firsts, *Random(0).sample(rest, len(rest))]))[:_MAX_IMAGES]


def _checked(file: Path, entries: list[LabelledImage]) -> TrueImage:
    info = open_video(file, or_photograph=True).info
    width, height = info.width, info.height
    objects: dict[tuple[Box, str], None] = {}  # a set may list an image twice, as in all.json and train.json
    ignored: dict[Box, None] = {}
    for entry in entries:
        size = entry.size or SHARES
        if size != SHARES and not math.isclose(size[0] * height, size[1] * width, rel_tol=_SAME_SHAPE):
            raise InputError(
                f"{file} is {width}x{height} when upright, but its labels are for {size[0]:g}x{size[1]:g}. "
                "Give the images as they were labelled."
            )
        for label in entry.resized(width, height).labels:
            x1, y1, x2, y2 = label.box
            box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if not math.isfinite(sum(label.box)) or box[2] < box[0] or box[3] < box[1]:
                raise InputError(
                    f"{file} is {width}x{height}, and its box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) "
                    "lies outside it or has a negative size. Correct or remove that label."
                )
            if not label.name.strip():
                raise InputError(f"{file} has a box of a class with no name. Name the class.")
            if label.ignored:
                ignored[box] = None
            elif min(box[2] - box[0], box[3] - box[1]) >= 1:
                objects[box, label.name.strip()] = None
    boxes, names = [box for box, _ in objects], [name for _, name in objects]
    return TrueImage(file, str(info.fingerprint), (width, height), boxes, names, list(ignored))
