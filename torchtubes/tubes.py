"""The result type and its file format."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """The video that tubes belong to. Sizes are those of the upright, full-size frame."""

    path: str | None = None  # absolute; None for frames that came from memory
    frames: int = 0  # up to the last one decoded, so all of them unless a time range ends earlier
    width: int = 0
    height: int = 0
    fps: float | None = None
    fingerprint: str | None = None  # changes when the video's content does


@dataclass(frozen=True, kw_only=True, eq=False)
class Tubes:
    """``K`` tubes over ``T`` processed frames, best first. Indexing selects tubes.

    Attributes:
        boxes (Tensor[K, T, 4]): xyxy in source pixels; zero where the object is not visible.
        visible (Tensor[K, T]): whether the tube has a box in the frame.
        box_scores (Tensor[K, T]): confidence in each box, in 0..1.
        scores (Tensor[K]): confidence in each tube, in 0..1.
        keep (Tensor[K]): whether the tube is good enough to train on.
        ids (Tensor[K]): the tubes' ids, from 1. They survive indexing.
        frames (Tensor[T]): the processed frames, ascending, counted from 0.
        timestamps (Tensor[T]): their times in seconds, or None when the source has no clock.
        notes: for a tube's id, why it ended or is not kept.
        settings: all that is needed to repeat the run.
    """

    boxes: Tensor
    visible: Tensor
    box_scores: Tensor
    scores: Tensor
    keep: Tensor
    ids: Tensor
    frames: Tensor
    timestamps: Tensor | None = None
    notes: dict[int, str] = field(default_factory=dict)
    video: VideoInfo = field(default_factory=VideoInfo)
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        count, length = len(self.scores), len(self.frames)
        expected = {
            "boxes": (count, length, 4),
            "visible": (count, length),
            "box_scores": (count, length),
            "keep": (count,),
            "ids": (count,),
            "timestamps": (length,),
        }
        for name, shape in expected.items():
            value = getattr(self, name)
            if value is not None and value.shape != shape:
                raise InputError(
                    f"{count} tubes over {length} frames need {name} of shape {list(shape)}, got {list(value.shape)}."
                )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> Self:
        rows = torch.arange(len(self), device=self.scores.device)[index].reshape(-1)
        names = ("boxes", "visible", "box_scores", "scores", "keep", "ids")
        selected: dict[str, Any] = {name: getattr(self, name)[rows] for name in names}
        return replace(self, **selected)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Tubes({len(self)} tubes, {int(self.keep.sum())} kept, {len(self.frames)} frames, {self.boxes.device})"

    def to(self, device: torch.device | str) -> Self:
        moved: dict[str, Any] = {name: v.to(device) for name, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result file atomically."""
        host = self.to("cpu")
        document = {
            "format": FORMAT,
            "video": asdict(host.video),
            "settings": host.settings,
            "frames": host.frames.tolist(),
            "timestamps": None if host.timestamps is None else _rounded(host.timestamps, 6),
            "tubes": [host._describe(row) for row in range(len(host))],
        }
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps(document, allow_nan=False), encoding="utf-8")

    def _describe(self, row: int) -> dict[str, Any]:
        visible, tube_id = self.visible[row], int(self.ids[row])
        return {
            "id": tube_id,
            "score": _rounded(self.scores[row], 4),
            "keep": bool(self.keep[row]),
            **({"note": self.notes[tube_id]} if tube_id in self.notes else {}),
            "frames": self.frames[visible].tolist(),
            "boxes": _rounded(self.boxes[row, visible], 2),
            "box_scores": _rounded(self.box_scores[row, visible], 4),
        }

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a result file onto the CPU."""
        try:
            document = json.loads(Path(path).read_bytes())
            if document["format"] != FORMAT:
                raise ValueError(f"it has format {document['format']} and this version reads format {FORMAT}")
            return cls._from_document(document)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except KeyError as error:
            raise InputError(f"{path} is not a usable result file: it lacks {error}.") from error
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"{path} is not a usable result file: {error}.") from error

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        known = {item.name for item in fields(VideoInfo)}
        video = VideoInfo(**{name: value for name, value in document["video"].items() if name in known})
        frames, tubes = document.get("frames", range(video.frames)), document["tubes"]
        column_of = {frame: column for column, frame in enumerate(frames)}
        boxes = torch.zeros(len(tubes), len(frames), 4, dtype=torch.float32, device="cpu")
        box_scores = boxes.new_zeros(boxes.shape[:2])
        visible = torch.zeros_like(box_scores, dtype=torch.bool)
        for row, tube in enumerate(tubes):
            if unprocessed := set(tube["frames"]) - column_of.keys():
                raise ValueError(f"tube {tube['id']} has a box in frame {min(unprocessed)}, which was not processed")
            columns = [column_of[frame] for frame in tube["frames"]]
            boxes[row, columns] = boxes.new_tensor(tube["boxes"]).reshape(len(columns), 4)
            box_scores[row, columns] = boxes.new_tensor(tube["box_scores"])
            visible[row, columns] = True
        timestamps = document.get("timestamps")
        return cls(
            boxes=boxes,
            visible=visible,
            box_scores=box_scores,
            scores=boxes.new_tensor([tube["score"] for tube in tubes]),
            keep=visible.new_tensor([tube["keep"] for tube in tubes]),
            ids=boxes.new_tensor([tube["id"] for tube in tubes], dtype=torch.int64),
            frames=boxes.new_tensor(list(frames), dtype=torch.int64),
            timestamps=None if timestamps is None else boxes.new_tensor(timestamps, dtype=torch.float64),
            notes={tube["id"]: tube["note"] for tube in tubes if "note" in tube},
            video=video,
            settings=document.get("settings", {}),
        )


def _rounded(values: Tensor, decimals: int) -> Any:
    return values.double().round(decimals=decimals).tolist()
