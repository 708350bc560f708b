"""COCO detection, with the video and track fields of TAO and MMTracking."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import PureWindowsPath
from typing import Annotated, Any

from pydantic import BaseModel, Field

from torchtubes.annotations.labelled import LabelledVideo, Split
from torchtubes.errors import InputError
from torchtubes.export.bundle import Bundle, Label, LabelledImage
from torchtubes.export.format import Format, Picture, boxes_by_frame, frame_stem, unsure_by_frame, whole_frames
from torchtubes.schema import check_document
from torchtubes.version import __version__

_Tables = dict[str, list[tuple[Split | None, str]]]  # rows as JSON, which takes a fraction of a dictionary's memory


class Coco(Format):
    index_files = ("annotations.json", "annotations_train.json", "annotations_val.json")

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"images/{frame_stem(video, picture.frame)}.jpg": picture for picture in whole_frames(video)}

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        header = {
            "info": {"description": "Boxes found by torchtubes", "version": __version__},
            "licenses": [],
            "categories": [{"id": index + 1, "name": name} for name, index in self.class_index.items()],
        }
        tables = self._tables(videos)
        files = {"annotations.json": _document(header, tables, None)}
        for split in {video.split for video in videos} - {None}:
            files[f"annotations_{split}.json"] = _document(header, tables, split)
        return files

    def _tables(self, videos: list[LabelledVideo]) -> _Tables:
        tables: _Tables = {"videos": [], "tracks": [], "images": [], "annotations": []}

        def add(table: str, **row: Any) -> int:
            tables[table].append((video.split, json.dumps({"id": len(tables[table]) + 1, **row})))
            return len(tables[table])

        for video in videos:
            size = {"width": video.video.width, "height": video.video.height}
            video_id = add("videos", name=video.name, fps=video.video.fps, **size)
            track_fields, unsure = {}, unsure_by_frame(video)
            for tube_id, name in video.classes.items():
                shared = {"video_id": video_id, "category_id": self.class_index[name] + 1}
                result, own_id = video.origins[tube_id]
                track_fields[tube_id] = shared | {"track_id": add("tracks", result=result, tube_id=own_id, **shared)}
            for frame, boxes in boxes_by_frame(video):
                image = f"{frame_stem(video, frame)}.jpg"
                image_id = add("images", file_name=image, video_id=video_id, frame_id=frame, **size)
                for box in boxes:
                    scores = {"score": round(box.score, 4), "box_score": round(box.box_score, 4)}
                    add("annotations", image_id=image_id, **track_fields[box.tube_id], **_shape(box[:4], 0), **scores)
                # COCO's evaluation honours a crowd only for its own category.
                for region, category in product(unsure.get(frame, []), range(1, len(self.classes) + 1)):
                    add("annotations", image_id=image_id, video_id=video_id, category_id=category, **_shape(region, 1))
        return tables


def _shape(box: Sequence[float], iscrowd: int) -> dict[str, Any]:
    x1, y1, x2, y2 = box
    return {
        "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
        "area": round((x2 - x1) * (y2 - y1), 2),
        "iscrowd": iscrowd,
        "segmentation": [],
    }


def _document(header: dict[str, Any], tables: _Tables, split: Split | None) -> str:
    members = [f'"{name}": {json.dumps(value)}' for name, value in header.items()]
    for name, rows in tables.items():
        members.append(f'"{name}": [{", ".join(row for side, row in rows if split in (None, side))}]')
    return f"{{{', '.join(members)}}}"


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
