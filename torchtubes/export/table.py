"""Trajectories: a CSV file for each video, with a row for each kept box."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from torchtubes.annotations.folders import read_folders
from torchtubes.annotations.joining import join
from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.annotations.labels import Labels, with_distinct_names
from torchtubes.annotations.samples import Samples, sort_boxes
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import Annotations
from torchtubes.export.csv_text import csv_text
from torchtubes.export.format import Format, Picture
from torchtubes.sparse import SparseBoxes


class Csv(Format):
    has_images = False

    def pictures(self, video: LabelledVideo) -> dict[str, Picture]:
        return {}

    def labels(self, video: LabelledVideo) -> dict[str, str]:
        tubes, samples = video.table.tubes, video.samples
        row_of = {tube_id: row for row, tube_id in enumerate(tubes.ids.tolist())}
        rows = tubes.ids.new_tensor([row_of[tube_id] for tube_id in samples.tube_ids.tolist()])
        boxes = SparseBoxes(rows, torch.searchsorted(tubes.frames, samples.frames), samples.boxes, samples.box_scores)
        columns = video.table.with_boxes(boxes).tubes.table(video.name, video.classes)
        if self.masks is not None:
            places = zip(columns["frame"].tolist(), columns["tube"].tolist(), strict=True)
            poses = np.array([self.masks[video.name][frame][tube_id].pose() for frame, tube_id in places])
            x, y, area, angle = poses.reshape(-1, 4).round(2).T
            columns |= {"centroid_x": x, "centroid_y": y, "area": area.astype(int), "orientation": angle}
        cells = zip(*(column.tolist() for column in columns.values()), strict=True)
        return {f"{video.name}.csv": csv_text(columns, cells)}


def read_kept_boxes(folders: list[Path], selection: Selection, review: str | os.PathLike[str] | None) -> Labels:
    """As ``read_labels``, but every frame with a kept box is a sample, and a video with none is listed too."""
    found = read_folders(folders, review)
    videos = with_distinct_names([_kept(join(table, selection.min_score), selection) for table in found.videos])
    return Labels(
        videos=videos,
        classes=sorted({name for video in videos for name in video.classes.values()}),
        results=sum(len(table.results) for table in found.videos) + len(found.failures),
        processed_frames=sum(len(table.tubes.frames) for table in found.videos),
        left_out=Counter(),
        reviews=found.reviews,
        notes=list(dict.fromkeys(found.notes)),
        failures=found.failures,
    )


def _kept(table: Annotations, selection: Selection) -> LabelledVideo:
    tubes, boxes = table.tubes, sort_boxes(table, selection).labels
    for first, stop in tubes.video.damaged:
        boxes = boxes[(tubes.frames[boxes.columns] < first) | (tubes.frames[boxes.columns] >= stop)]
    frames = tubes.frames[boxes.columns]
    samples = Samples(
        images=frames.unique(),
        frames=frames,
        boxes=boxes.boxes,
        tube_ids=tubes.ids[boxes.rows],
        scores=tubes.scores[boxes.rows],
        box_scores=boxes.box_scores,
        unsure_frames=frames[:0],
        unsure_boxes=boxes.boxes[:0],
        painted=False,
        left_out=Counter(),
    )
    return LabelledVideo(name=table.name, table=table.with_boxes(boxes[:0]), samples=samples, selection=selection)
