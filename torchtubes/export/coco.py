"""COCO detection, with the video and track fields of TAO and MMTracking."""

import json
from typing import Any

from torchtubes.export.format import Box, Format, Picture, boxes_by_frame, frame_stem
from torchtubes.io.labels import LabelledVideo
from torchtubes.version import __version__


class Coco(Format):
    index_files = ("annotations.json", "annotations_train.json", "annotations_val.json")

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {f"images/{frame_stem(video, frame)}.jpg": Picture(frame) for frame, _ in video.samples.by_frame()}

    def index(self, videos: list[LabelledVideo]) -> dict[str, str]:
        header = {
            "info": {"description": "Boxes found by torchtubes", "version": __version__},
            "licenses": [],
            "categories": [{"id": index + 1, "name": name} for name, index in self.class_index.items()],
        }
        tables = self._tables(videos)
        files = {"annotations.json": json.dumps(header | tables)}
        for split in {video.split for video in videos} - {None}:
            ids = {video_id for video_id, video in enumerate(videos, 1) if video.split == split}
            part = {
                name: [row for row in rows if row["id" if name == "videos" else "video_id"] in ids]
                for name, rows in tables.items()
            }
            files[f"annotations_{split}.json"] = json.dumps(header | part)
        return files

    def _tables(self, videos: list[LabelledVideo]) -> dict[str, list[dict[str, Any]]]:
        tables: dict[str, list[dict[str, Any]]] = {"videos": [], "tracks": [], "images": [], "annotations": []}

        def add(table: str, **row: Any) -> int:
            tables[table].append({"id": len(tables[table]) + 1, **row})
            return len(tables[table])

        for video in videos:
            size = {"width": video.video.width, "height": video.video.height}
            video_id = add("videos", name=video.name, fps=video.video.fps, **size)
            track_fields = {}
            for tube_id, name in video.classes.items():
                shared = {"video_id": video_id, "category_id": self.class_index[name] + 1}
                track_fields[tube_id] = shared | {"track_id": add("tracks", tube_id=tube_id, **shared)}
            for frame, boxes in boxes_by_frame(video):
                image = f"{frame_stem(video, frame)}.jpg"
                image_id = add("images", file_name=image, video_id=video_id, frame_id=frame, **size)
                for box in boxes:
                    add("annotations", image_id=image_id, **track_fields[box.tube_id], **_box_fields(box))
        return tables


def _box_fields(box: Box) -> dict[str, Any]:
    width, height = box.x2 - box.x1, box.y2 - box.y1
    return {
        "bbox": [round(value, 2) for value in (box.x1, box.y1, width, height)],
        "area": round(width * height, 2),
        "iscrowd": 0,
        "segmentation": [],
        "score": round(box.score, 4),
        "box_score": round(box.box_score, 4),
    }
