"""The result type."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError
from torchtubes.ops.boxes import centres
from torchtubes.result_file import FORMAT, ResultFile
from torchtubes.runtime import display
from torchtubes.schema import check_document, read_document
from torchtubes.sparse import SparseBoxes, expand_ranges

if TYPE_CHECKING:
    import pandas

_SPANS_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class VideoInfo:
    """The video that tubes belong to. Sizes are those of the upright, full-size frame."""

    path: str | None = None  # absolute; None for frames that came from memory
    frames: int = 0  # up to the last one decoded, so all of them unless a time range ends earlier
    width: int = 0
    height: int = 0
    fps: float | None = None
    fingerprint: str | None = None  # changes when the video's content does
    damaged: tuple[tuple[int, int], ...] = ()  # half-open spans of frame numbers that could not be decoded intact


@dataclass(frozen=True, init=False, eq=False)
class Tubes:
    """``K`` tubes over ``T`` processed frames, best first. Indexing selects tubes.

    Build it with :meth:`from_boxes`, or from dense ``boxes``, ``visible`` and ``box_scores``. Only ``sparse`` is
    stored: those three are copies, made on first use. ``dataclasses.replace`` takes new ones.

    Attributes:
        sparse: every box, ordered by tube and then by frame.
        scores (Tensor[K]): confidence in each tube, in 0..1.
        keep (Tensor[K]): whether the tube is good enough to train on.
        ids (Tensor[K]): the tubes' ids, from 1. They survive indexing.
        frames (Tensor[T]): the processed frames, ascending, counted from 0.
        timestamps (Tensor[T]): their times in seconds, or None when the source has no clock.
        notes: for a tube's id, why it ended or is not kept.
        groups: for a tube's id, the group of look-alikes that `learn` or `detect` put it in, from 0.
        settings: all that is needed to repeat the run.
    """

    sparse: SparseBoxes
    scores: Tensor
    keep: Tensor
    ids: Tensor
    frames: Tensor
    timestamps: Tensor | None
    notes: dict[int, str]
    groups: dict[int, int]
    video: VideoInfo
    settings: dict[str, Any]

    def __init__(
        self,
        *,
        boxes: Tensor | None = None,
        visible: Tensor | None = None,
        box_scores: Tensor | None = None,
        sparse: SparseBoxes | None = None,
        scores: Tensor,
        keep: Tensor,
        ids: Tensor,
        frames: Tensor,
        timestamps: Tensor | None = None,
        notes: dict[int, str] | None = None,
        groups: dict[int, int] | None = None,
        video: VideoInfo | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        members = vars(self)  # a frozen class refuses assignment
        members.update(sparse=sparse, scores=scores, keep=keep, ids=ids, frames=frames, timestamps=timestamps)
        members.update(notes=notes or {}, groups=groups or {}, video=video or VideoInfo(), settings=settings or {})
        count, length = self._shape
        self._check_shapes(keep=(keep, (count,)), ids=(ids, (count,)), timestamps=(timestamps, (length,)))
        dense = {"boxes": boxes, "visible": visible, "box_scores": box_scores}
        missing = [name for name, values in dense.items() if values is None]
        if sparse is None and missing:
            raise InputError(f"Tubes needs {' and '.join(missing)} too. Or use Tubes.from_boxes.")
        if len(missing) < len(dense):
            table = (count, length)
            self._check_shapes(boxes=(boxes, (*table, 4)), visible=(visible, table), box_scores=(box_scores, table))
            dense |= {name: getattr(self, name) for name in missing}
            members["sparse"] = SparseBoxes.from_dense(**dense)  # type: ignore[arg-type]
            for name in missing:
                del members[name]  # made from the old boxes

    @classmethod
    def from_boxes(cls, rows: Tensor, columns: Tensor, boxes: Tensor, box_scores: Tensor, **fields: Any) -> Self:
        """Tubes from ``N`` boxes in any order, with no table of tubes by frames made on the way.

        Args:
            rows (Tensor[N]): each box's tube, as a place in ``scores``.
            columns (Tensor[N]): each box's frame, as a place in ``frames``. A tube has at most one box in a frame.
            boxes (Tensor[N, 4]): xyxy in source pixels.
            box_scores (Tensor[N]): confidence in each box.
            fields: ``scores``, ``keep``, ``ids`` and ``frames``, and any of the other attributes.
        """
        count, length = len(fields["scores"]), len(fields["frames"])
        if not (rows.shape == columns.shape == box_scores.shape == (len(boxes),) and boxes.shape[1:] == (4,)):
            shapes = ", ".join(str(list(values.shape)) for values in (rows, columns, boxes, box_scores))
            raise InputError(f"rows, columns, boxes and box_scores need shapes [N], [N], [N, 4] and [N], got {shapes}.")
        if ((rows < 0) | (rows >= count) | (columns < 0) | (columns >= length)).any():
            raise InputError(f"{count} tubes over {length} frames need rows under {count} and columns under {length}.")
        places, order = (rows.long() * length + columns).sort()
        if (places.diff() == 0).any():
            raise InputError("A tube has two boxes in one frame. Give each pair of row and column once.")
        return cls(sparse=SparseBoxes(rows.long(), columns.long(), boxes, box_scores)[order], **fields)

    def _check_shapes(self, **expected: tuple[Tensor | None, tuple[int, ...]]) -> None:
        count, length = self._shape
        for name, (value, shape) in expected.items():
            if value is not None and value.shape != shape:
                raise InputError(
                    f"{count} tubes over {length} frames need {name} of shape {list(shape)}, got {list(value.shape)}."
                )

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self.scores), len(self.frames)

    @cached_property
    def boxes(self) -> Tensor:
        """Tensor[K, T, 4]: xyxy in source pixels; zero where the object is not visible."""
        return self.sparse.spread(self.sparse.boxes, self._shape)

    @cached_property
    def visible(self) -> Tensor:
        """Tensor[K, T]: whether the tube has a box in the frame."""
        return self.sparse.spread(torch.ones_like(self.sparse.rows, dtype=torch.bool), self._shape)

    @cached_property
    def box_scores(self) -> Tensor:
        """Tensor[K, T]: confidence in each box, in 0..1."""
        return self.sparse.spread(self.sparse.box_scores, self._shape)

    def in_frame(self, column: int) -> SparseBoxes:
        """The boxes in the frame ``self.frames[column]``, best tube first."""
        order, starts = self._by_frame
        column = range(len(self.frames))[column]
        return self.sparse[order[starts[column] : starts[column + 1]]]

    def of_tube(self, row: int) -> SparseBoxes:
        """The boxes of the tube ``self[row]``, in order of time."""
        row = range(len(self))[row]
        return self.sparse[self._tube_starts[row] : self._tube_starts[row + 1]]

    @cached_property
    def _by_frame(self) -> tuple[Tensor, Tensor]:
        columns, order = self.sparse.columns.sort(stable=True)
        return order, _starts(columns, len(self.frames))

    @cached_property
    def _tube_starts(self) -> Tensor:
        return _starts(self.sparse.rows, len(self))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> Self:
        rows = torch.arange(len(self), device=self.scores.device)[index].reshape(-1)
        new_rows, chosen = expand_ranges(self._tube_starts[rows], self._tube_starts[rows + 1])
        sparse = replace(self.sparse[chosen], rows=new_rows)
        return replace(self, sparse=sparse, scores=self.scores[rows], keep=self.keep[rows], ids=self.ids[rows])

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Tubes({len(self)} tubes, {int(self.keep.sum())} kept, {len(self.frames)} frames, {self.scores.device})"

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows: a contact sheet."""
        return display.renderers["image/jpeg"](self)

    def to(self, device: torch.device | str) -> Self:
        names = ("sparse", "scores", "keep", "ids", "frames", "timestamps")
        return replace(self, **{name: v.to(device) for name in names if (v := getattr(self, name)) is not None})

    def summary(self) -> str:
        """One line for the user."""
        line = f"{int(self.keep.sum())} kept of {len(self)} tubes in {len(self.frames)} frames"
        if spans := [f"{start}" if end == start + 1 else f"{start}-{end - 1}" for start, end in self.video.damaged]:
            shown = ", ".join(spans[:_SPANS_SHOWN]) + (", ..." if len(spans) > _SPANS_SHOWN else "")
            line += f"; damaged frames left out: {sum(end - start for start, end in self.video.damaged)} ({shown})"
        return line

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each box of a kept tube, as `torchtubes export --format csv` writes them, but with no review."""
        import pandas

        names = dict(enumerate(self.settings.get("group_names", ())))
        classes = {tube_id: names.get(self.groups.get(tube_id, -1)) or "object" for tube_id in self.ids.tolist()}
        return pandas.DataFrame(self[self.keep].table(Path(self.video.path or "").stem, classes))

    def table(self, video: str, classes: Mapping[int, str]) -> dict[str, np.ndarray]:
        """Named columns with a row for each box, by frame and then by tube. ``classes`` are by the tubes' ids."""
        host = self.to("cpu")
        boxes = host.sparse[host.ids[host.sparse.rows].argsort(stable=True)]
        boxes = boxes[boxes.columns.argsort(stable=True)]
        ids, places = host.ids[boxes.rows], torch.cat([boxes.boxes, centres(boxes.boxes)], 1).double().numpy().round(2)
        times = host.frames.double() / (host.video.fps or torch.nan) if host.timestamps is None else host.timestamps
        return {
            "video": np.full(len(ids), video, dtype=object),
            "tube": ids.numpy(),
            "class": np.array([classes[tube_id] for tube_id in ids.tolist()], dtype=object),
            "frame": host.frames[boxes.columns].numpy(),
            "seconds": times[boxes.columns].double().numpy().round(6),
            **dict(zip(("x1", "y1", "x2", "y2", "x", "y"), places.T, strict=True)),
            "score": host.scores[boxes.rows].double().numpy().round(4),
            "box_score": boxes.box_scores.double().numpy().round(4),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result file atomically, unless :meth:`load` would refuse it."""
        host = self.to("cpu")
        video = asdict(host.video)
        if damaged := video.pop("damaged"):
            video["damaged"] = [list(span) for span in damaged]
        document = {
            "format": FORMAT,
            "video": video,
            "settings": host.settings,
            "frames": host.frames.tolist(),
            "timestamps": None if host.timestamps is None else _rounded(host.timestamps, 6),
            "tubes": [host._describe(row) for row in range(len(host))],
        }
        try:
            check_document(document, ResultFile)
        except ValueError as error:
            raise InputError(f"Cannot save {path}: {error}.") from error
        with atomic_path(path) as temporary:
            temporary.write_text(json.dumps(document), encoding="utf-8")

    def _describe(self, row: int) -> dict[str, Any]:
        own, tube_id = self.of_tube(row), int(self.ids[row])
        return {
            "id": tube_id,
            "score": _rounded(self.scores[row], 4),
            "keep": bool(self.keep[row]),
            **({"note": self.notes[tube_id]} if tube_id in self.notes else {}),
            **({"group": self.groups[tube_id]} if tube_id in self.groups else {}),
            "frames": self.frames[own.columns].tolist(),
            "boxes": _rounded(own.boxes, 2),
            "box_scores": _rounded(own.box_scores, 4),
        }

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a result file onto the CPU."""
        file = read_document(Path(path), ResultFile, "result")
        floats = partial(torch.tensor, dtype=torch.float32, device="cpu")
        integers = partial(torch.tensor, dtype=torch.int64, device="cpu")
        frames = torch.arange(file.video.frames, device="cpu") if file.frames is None else integers(file.frames)
        video: dict[str, Any] = dict(file.video) | {"damaged": tuple(map(tuple, file.video.damaged))}
        return cls.from_boxes(
            torch.repeat_interleave(integers([len(tube.frames) for tube in file.tubes])),
            torch.searchsorted(frames, integers([frame for tube in file.tubes for frame in tube.frames])),
            floats([box for tube in file.tubes for box in tube.boxes]).reshape(-1, 4),
            floats([score for tube in file.tubes for score in tube.box_scores]),
            scores=floats([tube.score for tube in file.tubes]),
            keep=integers([tube.keep for tube in file.tubes]).bool(),
            ids=integers([tube.id for tube in file.tubes]),
            frames=frames,
            timestamps=None if file.timestamps is None else floats(file.timestamps, dtype=torch.float64),
            notes={tube.id: tube.note for tube in file.tubes if tube.note is not None},
            groups={tube.id: tube.group for tube in file.tubes if tube.group is not None},
            video=VideoInfo(**video),
            settings={name: value for name, value in file.settings if name in file.settings.model_fields_set},
        )


def _starts(ascending: Tensor, count: int) -> Tensor:
    """Tensor[count + 1]: where each number from 0 to ``count`` first stands in ``ascending``, or would."""
    return torch.searchsorted(ascending.contiguous(), torch.arange(count + 1, device=ascending.device))


def _rounded(values: Tensor, decimals: int) -> Any:
    return values.double().round(decimals=decimals).tolist()
