"""COCO detection files. CVAT puts a box's track among its ``attributes``."""

import json
from pathlib import PureWindowsPath
from typing import Annotated, Any

from pydantic import BaseModel, Field

from torchtubes.errors import InputError
from torchtubes.review.importing.bundle import Bundle, Label, LabelledImage
from torchtubes.schema import check_document


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(BaseModel):
    id: int | str
    name: str


class _Attributes(BaseModel):
    track_id: int | None = None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: Annotated[list[float], Field(min_length=4, max_length=4)]
    iscrowd: bool = False
    track_id: int | None = None
    attributes: _Attributes = _Attributes()


class _File(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(bundle: Bundle) -> list[LabelledImage]:
    """The images of every COCO file in the bundle. Other JSON files are passed over."""
    images = []
    for path in bundle.matching("*.json", "*.JSON"):
        try:
            document = json.loads(bundle.read(path))
            if isinstance(document, dict) and "images" in document:
                images += _images(document)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{bundle.root / path} is not a usable COCO file: {error}.") from error
    return images


def _images(document: dict[str, Any]) -> list[LabelledImage]:
    file = check_document(document, _File)
    names = {category.id: category.name for category in file.categories}
    images = {
        # Label Studio writes the whole path, on Windows with backslashes.
        image.id: LabelledImage(
            PureWindowsPath(image.file_name).stem,
            [],
            (image.width, image.height) if image.width and image.height else None,
        )
        for image in file.images
    }
    if len(images) < len(file.images):
        raise ValueError("two images have one id")
    for place, annotation in enumerate(file.annotations):
        if annotation.image_id not in images or annotation.category_id not in names:
            raise ValueError(f"annotations[{place}] has an image_id or a category_id that the file does not list")
        left, top, width, height = annotation.bbox
        track = annotation.track_id if annotation.attributes.track_id is None else annotation.attributes.track_id
        label = Label((left, top, left + width, top + height), names[annotation.category_id], track, annotation.iscrowd)
        images[annotation.image_id].labels.append(label)
    return list(images.values())
