"""One video as the page's player takes it. A run is a half-open span of columns: places among its processed frames."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import Edit
from torchtubes.annotations.journal import Action
from torchtubes.errors import InputError
from torchtubes.review.collection import Collection
from torchtubes.review.identities import likely_faults
from torchtubes.review.video import ReviewedVideo
from torchtubes.sparse import SparseBoxes

MAX_HISTORY = 100
MAX_COLUMNS_AT_ONCE = 1024

_PAST_TENSE = {
    "erase": "trimmed",
    "split": "split",
    "join": "joined",
    "place": "given boxes",
    "draw": "drawn",
    "relabel": "imported",
    "keep": "kept",
    "doubtful": "marked doubtful",
    "reject": "rejected",
}


def video(collection: Collection, video: str) -> dict[str, Any]:
    reviewed, summary = collection.video(video), collection.summary(video)
    runs, frames = defaultdict(list), reviewed.tubes.frames
    for row, *run in _runs_by_row(reviewed.tubes.sparse, len(frames)):
        runs[reviewed.keys[row]].append(run)
    actions = {step.action.id: step.action for step in reversed(collection.history.steps.get(video, []))}
    return summary.identity | {
        "name": summary.name,
        "version": collection.version(video),
        "images": summary.images,
        "tubes": [tube._asdict() | {"video": video, "runs": runs[tube.key]} for tube in summary.tubes.values()],
        "exported": _runs(reviewed.exported),
        "unsure": _unsure_starts(reviewed),
        "painted": _runs(reviewed.unsure & reviewed.exported),
        "blocked": _runs(reviewed.blocked),
        "damaged": [torch.searchsorted(frames, torch.tensor(span)).tolist() for span in reviewed.tubes.video.damaged],
        "regions": [{"key": key, **region._asdict()} for key, region in reviewed.table.regions.items()],
        "misfits": [_misfit(reviewed, key, edits) for key, edits in reviewed.table.misfits.items()],
        "faults": likely_faults(reviewed),
        "history": [_history_row(action, video) for action in list(actions.values())[:MAX_HISTORY]],
    }


def clock(collection: Collection, video: str) -> dict[str, Any]:
    tubes = collection.video(video).tubes
    times = (
        tubes.frames.double() / tubes.video.fps if tubes.timestamps is None and tubes.video.fps else tubes.timestamps
    )
    return {
        "frames": tubes.frames.tolist(),
        "timestamps": None if times is None else times.tolist(),
    }


def boxes(collection: Collection, video: str, start: int, stop: int) -> list[list[dict[str, Any]]]:
    return collection.video(video).boxes(range(start, min(stop, start + MAX_COLUMNS_AT_ONCE)))


def frame_boxes(collection: Collection, video: str, frame: int) -> list[dict[str, Any]]:
    reviewed = collection.video(video)
    if (column := reviewed.column_of(frame)) is None:
        raise InputError(f"Frame {frame} of {reviewed.name} was not processed.")
    return reviewed.boxes(range(column, column + 1))[0]


def _runs(marked: Tensor) -> list[list[int]]:
    return torch.nn.functional.pad(marked, (1, 1)).diff().nonzero().reshape(-1, 2).tolist()


def _runs_by_row(boxes: SparseBoxes, length: int) -> list[list[int]]:
    """The row, start and stop of each run of boxes. ``length`` is the number of columns."""
    places = (boxes.rows * (length + 1) + boxes.columns).unique()
    lengths = (places - torch.arange(len(places))).unique_consecutive(return_counts=True)[1]
    firsts = places[lengths.cumsum(0) - lengths]
    starts = firsts % (length + 1)
    return torch.stack([firsts // (length + 1), starts, starts + lengths], 1).tolist()


def _unsure_starts(video: ReviewedVideo) -> list[dict[str, Any]]:
    """Where each run of unsure boxes starts, in order, with its tube if that can be edited."""
    runs = _runs_by_row(video.unsure_boxes, len(video.tubes.frames))
    return [
        {"column": start, "row": row, "key": video.keys[row] if row < len(video.keys) else None}
        for start, row in sorted({(start, min(row, len(video.keys))) for row, start, _ in runs})
    ]


def _history_row(action: Action, video: str) -> dict[str, Any]:
    edits = [edit for edit in action.edits if isinstance(edit, Edit)]
    frames = [frame for edit in edits if edit.video == video for frame in _frames_named(edit)]
    return {
        "id": action.id,
        "title": action.title,
        "videos": len({edit.video for edit in edits}),
        "frames": [min(frames), max(frames)] if frames else None,
    }


def _frames_named(edit: Edit) -> list[int]:
    match edit:
        case ops.Erase():
            return [edit.first, edit.last]
        case ops.Ignore():
            return [frame for frame in (edit.first or None, edit.last) if frame is not None]
        case ops.Split() | ops.Dismiss():
            return [edit.frame]
        case ops.Place() | ops.Draw() | ops.Relabel():
            return edit.frames
    return []


def _misfit(video: ReviewedVideo, key: str, edits: list[Edit]) -> dict[str, Any]:
    seen = next((edit.seen for edit in edits if edit.seen and edit.target == key), None)
    deeds = ", ".join(dict.fromkeys(map(_deed, edits)))
    tube_is_gone = key not in video.keys and not any(isinstance(edit, ops.Draw | ops.Relabel) for edit in edits)
    if tube_is_gone:
        summary = f"{f'Tube {seen.id}' if seen else 'A tube'} was {deeds}, and the result no longer has it."
    else:
        summary = f"A tube was {deeds} in frames that the result no longer has."
    where = seen.model_dump() if seen and seen.box else None
    return {"key": key, "summary": summary, "seen": where, "movable": tube_is_gone}


def _deed(edit: Edit) -> str:
    match edit:
        case ops.Judge():
            return _PAST_TENSE[edit.verdict] if edit.verdict else "listed"
        case ops.Name():
            return f"named {edit.name or 'by default'}"
    return _PAST_TENSE[edit.op]
