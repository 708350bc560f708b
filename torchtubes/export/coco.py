"""COCO detection, with the video and track fields of TAO and MMTracking, and those of CVAT."""

import json
import math
from collections.abc import Sequence
from itertools import product
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat

from torchtubes.annotations.labelled import LabelledVideo, Split
from torchtubes.errors import InputError
from torchtubes.export.bundle import Bundle, Label, LabelledImage
from torchtubes.export.format import Format, Picture, boxes_by_frame, digest, unsure_by_frame, whole_frames
from torchtubes.export.names import frame_stem
from torchtubes.masks.mask import Mask
from torchtubes.masks.polygons import polygons
from torchtubes.schema import check_document
from torchtubes.version import __version__

_COMPLETE_FILES: dict[Split, str] = {"train": "train/_annotations.coco.json", "val": "valid/_annotations.coco.json"}
_DATUMARO_LICENSES = [{"name": "", "id": 0, "url": ""}]  # by which its files, and so CVAT's, are known


class _Row(NamedTuple):
    text: str  # JSON, which takes a fraction of a dictionary's memory
    split: Split | None


_Tables = dict[str, list[_Row]]


class Coco(Format):
    """Two sets of files share the images and ids.

    ``annotations*.json`` hold only objects, since torchvision and CVAT take a crowd for one, and torchvision gives an
    image with no annotation no ``boxes``. RF-DETR's files also hold the unsure regions and the background images.
    """

    index_files = ("annotations.json", "annotations_train.json", "annotations_val.json", *_COMPLETE_FILES.values())

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"images/{frame_stem(video, picture.frame)}.jpg": picture for picture in whole_frames(video)}

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        header = {
            "info": {"description": "Boxes found by torchtubes", "version": __version__},
            "licenses": [],
            "categories": [{"id": i + 1, "name": name, "supercategory": ""} for name, i in self.class_index.items()],
        }
        (plain, complete), splits = self._tables(videos), {video.split for video in videos} - {None}
        files = {"annotations.json": _document(header, plain, None)}
        files |= {f"annotations_{split}.json": _document(header, plain, split) for split in splits}
        for split, name in _COMPLETE_FILES.items():  # RF-DETR needs both, so with no split each holds everything
            files[name] = _document(header, complete, split if splits else None)
        return files

    def remarks(self, videos: list[LabelledVideo]) -> list[str]:
        if all(len(video.samples.images) == len(video.samples.frames.unique()) for video in videos):
            return []
        return [f"Background images are listed in {' and '.join(_COMPLETE_FILES.values())}, not in annotations.json."]

    def _tables(self, videos: list[LabelledVideo]) -> tuple[_Tables, _Tables]:
        """Those of ``annotations.json``, and the complete ones."""
        plain: _Tables = {"videos": [], "tracks": [], "images": [], "annotations": []}
        complete: _Tables = {name: [] for name in plain}

        def add(table: str, is_plain: bool = True, /, **fields: Any) -> int:
            complete[table].append(row := _Row(json.dumps({"id": len(complete[table]) + 1, **fields}), video.split))
            if is_plain:
                plain[table].append(row)
            return len(complete[table])

        for video in videos:
            size = {"width": video.video.width, "height": video.video.height}
            video_id = add("videos", name=video.name, fps=video.video.fps, **size)
            track_fields, unsure = {}, unsure_by_frame(video)
            for tube_id, name in video.classes.items():
                shared = {"video_id": video_id, "category_id": self.class_index[name] + 1}
                result, own_id = video.origins[tube_id]
                track = {"track_id": add("tracks", result=result, tube_id=own_id, **shared)}
                # CVAT would replace a box that is no key frame by one between its neighbours.
                track_fields[tube_id] = shared | track | {"attributes": track | {"keyframe": True}}
            for frame, boxes in boxes_by_frame(video):
                file, place = f"{frame_stem(video, frame)}.jpg", {"video_id": video_id, "frame_id": frame, **size}
                image_id = add("images", False, file_name=f"../images/{file}", **place)
                if boxes:
                    plain["images"].append(_Row(json.dumps({"id": image_id, "file_name": file, **place}), video.split))
                for box in boxes:
                    scores = {"score": round(box.score, 4), "box_score": round(box.box_score, 4)}
                    mask = self.mask(video, frame, box.tube_id)
                    shape = _shape(box[:4], 0) | (_segmentation(mask) if mask else {})
                    add("annotations", image_id=image_id, **track_fields[box.tube_id], **shape, **scores)
                # COCO's evaluation honours a crowd only for its own category.
                for region, category in product(unsure.get(frame, []), range(1, len(self.classes) + 1)):
                    ids = {"image_id": image_id, "video_id": video_id, "category_id": category}
                    add(
                        "annotations",
                        False,
                        **ids,
                        **_shape(region, 1) | ({} if self.masks is None else _filled(region)),
                    )
        return plain, complete


def _document(header: dict[str, Any], tables: _Tables, split: Split | None) -> str:
    members = [f'"{name}": {json.dumps(value)}' for name, value in header.items()]
    for name, rows in tables.items():
        members.append(f'"{name}": [{", ".join(row.text for row in rows if split in (None, row.split))}]')
    return f"{{{', '.join(members)}}}"


def _shape(box: Sequence[float], iscrowd: int) -> dict[str, Any]:
    x1, y1, x2, y2 = box
    return {
        "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), 2),
        "iscrowd": iscrowd,
        "segmentation": [],
    }


def _segmentation(mask: Mask) -> dict[str, Any]:
    """pycocotools cannot draw an empty list, so a mask that others have covered is a polygon of no area."""
    pieces = [piece.ravel().tolist() for piece in polygons(mask)] or [[*mask.window[:2]] * 3]
    return {"segmentation": pieces, "area": int(mask.pixels.sum())}


def _filled(box: Sequence[float]) -> dict[str, Any]:
    x1, y1, x2, y2 = (round(value, 2) for value in box)
    return {"segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]]}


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
    rotation: FiniteFloat = 0  # in degrees, about the box's centre


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    bbox: Annotated[list[float], Field(min_length=4, max_length=4)]
    segmentation: Any = None
    iscrowd: bool = False
    track_id: int | None = None
    attributes: _Attributes | None = None


class _File(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(bundle: Bundle) -> list[LabelledImage]:
    """The images of the bundle's COCO files. Other JSON files are passed over."""
    paths = bundle.matching("*.json", "*.JSON")
    # An export's files repeat each other, so where a person has corrected one, the others are out of date.
    edited = [path for path in paths if bundle.recorded.get(path) != digest(bundle.read(path))]
    return _read_files(bundle, edited) or _read_files(bundle, [path for path in paths if path not in edited])


def _read_files(bundle: Bundle, paths: list[PurePosixPath]) -> list[LabelledImage]:
    images = []
    for path in paths:
        try:
            document = json.loads(bundle.read(path))
            if isinstance(document, dict) and "images" in document:
                images += _images(document, path)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{bundle.root / path} is not a usable COCO file: {error}.") from error
    return [image._replace(file=bundle.images.get(image.stem)) for image in images]


def _images(document: dict[str, Any], path: PurePosixPath) -> list[LabelledImage]:
    file = check_document(document, _File)
    names = {category.id: category.name for category in file.categories}
    images = {
        # Label Studio writes the whole path, on Windows with backslashes.
        image.id: LabelledImage(
            PureWindowsPath(image.file_name).stem,
            [],
            (image.width, image.height) if image.width and image.height else None,
            place=f"{path} {image.file_name}",
        )
        for image in file.images
    }
    if len(images) < len(file.images):
        raise ValueError("two images have one id")
    by_datumaro = document.get("licenses") == _DATUMARO_LICENSES
    for place, annotation in enumerate(file.annotations):
        if annotation.image_id not in images or annotation.category_id not in names:
            raise ValueError(f"annotations[{place}] has an image_id or a category_id that the file does not list")
        images[annotation.image_id].labels.append(_label(annotation, names[annotation.category_id], by_datumaro))
    return list(images.values())


def _label(annotation: _Annotation, name: str, by_datumaro: bool) -> Label:
    attributes = annotation.attributes or _Attributes()
    left, top, width, height = annotation.bbox
    # The box of a polygon or mask already lies around it. That of a turned rectangle is the one before it was turned.
    if attributes.rotation and not annotation.segmentation:
        cos, sin = (abs(part(math.radians(attributes.rotation))) for part in (math.cos, math.sin))
        across, down = width * cos + height * sin, width * sin + height * cos
        left, top, width, height = left + (width - across) / 2, top + (height - down) / 2, across, down
    # CVAT sets iscrowd on every mask, and on nothing else.
    is_cvat_mask = isinstance(annotation.segmentation, dict) and (by_datumaro or annotation.attributes is not None)
    track = annotation.track_id if attributes.track_id is None else attributes.track_id
    return Label((left, top, left + width, top + height), name, track, annotation.iscrowd and not is_cvat_mask)
