"""Labels as another tool exported them, whatever their format."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from torchtubes.errors import InputError
from torchtubes.export.bundle import Bundle, LabelledImage, open_bundle
from torchtubes.export.coco import read_coco
from torchtubes.export.label_studio import is_from_label_studio
from torchtubes.export.mot import read_mot
from torchtubes.export.roboflow import undo_roboflow
from torchtubes.export.yolo import read_yolo


class Dataset(NamedTuple):
    images: list[LabelledImage]
    unseen: list[str]  # the stems of further images, which have no box and which perhaps nobody looked at


@contextmanager
def open_dataset(path: Path, sequence: Path | None = None, trust_empty: bool = False) -> Iterator[Dataset]:
    """The images' files can be read within the block. ``sequence`` is the export that MOT labels are of."""
    with open_bundle(path) as bundle, open_bundle(sequence) if sequence else nullcontext() as exported:
        if not (images := read_mot(bundle, exported) or read_yolo(bundle) or read_coco(bundle)):
            raise InputError(
                f"{path} holds no labels that can be imported. Give a COCO file, a YOLO dataset with its list of "
                "classes, or a MOT sequence, as a folder or a ZIP file."
            )
        images = undo_roboflow(bundle, images)
        yield Dataset(images, []) if trust_empty else without_unseen(bundle, images)


def without_unseen(bundle: Bundle, images: list[LabelledImage]) -> Dataset:
    unseen = {image.stem for image in images} - {image.stem for image in images if image.labels}
    if not unseen or not is_from_label_studio(bundle, images):
        unseen = set()
    return Dataset([image for image in images if image.stem not in unseen], sorted(unseen))
