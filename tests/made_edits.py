"""Edits written straight into a journal, and what a dataset then holds."""

import uuid

from torchtubes.annotations.journal import FILE_NAME, Action, Journal
from torchtubes.annotations.labels import read_labels
from torchtubes.annotations.selection import Selection
from torchtubes.annotations.table import tube_digests
from torchtubes.tubes import Tubes


def keys_of(results, name="a"):
    """The video's key, and then those of its tubes."""
    tubes = Tubes.load(results / f"{name}.tubes.json")
    return tubes.video.fingerprint, *tube_digests(tubes)


def save(results, *edits, undoes=None):
    action = Action(id=uuid.uuid4().hex, edits=list(edits), undoes=undoes)
    Journal(results / FILE_NAME).append(action)
    return action.id


def exported(results):
    """By video name and tube id: the tube's class, and its boxes by frame."""
    found = {}
    for video in read_labels(results, Selection()).videos:
        samples = video.samples
        for frame, tube_id, box in zip(samples.frames.tolist(), samples.tube_ids.tolist(), samples.boxes, strict=True):
            boxes = found.setdefault((video.name, tube_id), (video.classes[tube_id], {}))[1]
            boxes[frame] = [round(value, 2) for value in box.tolist()]
    return found


def spans(results):
    return {key: (name, list(boxes)) for key, (name, boxes) in exported(results).items()}


def painted(results):
    """By frame, the unsure regions of the first video."""
    samples, regions = read_labels(results, Selection()).videos[0].samples, {}
    for frame, box in zip(samples.unsure_frames.tolist(), samples.unsure_boxes.tolist(), strict=True):
        regions.setdefault(frame, []).append([round(value, 2) for value in box])
    return regions
