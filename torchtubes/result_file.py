"""What a result file may hold. docs/results.md explains the fields."""

import json
from collections import Counter
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

FORMAT = 1
MAX_FRAMES = 20_000_000  # a week at 30 frames a second
MAX_PIXELS = 65_535  # of a side, and of a box's distance from the corner
MAX_ID = 2**31 - 1
MAX_SETTINGS_DEPTH = 16
STILL_TUBES = "still_tubes"  # in the settings: the ids of the tubes that appearance alone has found


def _ordered_corners(box: list[float]) -> list[float]:
    if box[2] < box[0] or box[3] < box[1]:
        raise ValueError(f"{box} ends before it starts, but a box is x1, y1, x2, y2")
    return box


def _ordered_ends(span: list[int]) -> list[int]:
    if span[1] < span[0]:
        raise ValueError(f"{span} ends before it starts")
    return span


Frame = Annotated[int, Field(ge=0, le=MAX_FRAMES)]
GroupNumber = Annotated[int, Field(ge=0, le=MAX_ID)]
Side = Annotated[int, Field(ge=0, le=MAX_PIXELS)]
Score = Annotated[float, Field(ge=0, le=1)]
Coordinate = Annotated[float, Field(ge=-MAX_PIXELS, le=MAX_PIXELS)]
Box = Annotated[list[Coordinate], Field(min_length=4, max_length=4), AfterValidator(_ordered_corners)]
Span = Annotated[list[Frame], Field(min_length=2, max_length=2), AfterValidator(_ordered_ends)]


class _Entry(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)  # unknown fields pass, as later versions may add some


class VideoEntry(_Entry):
    path: str | None = None
    frames: Frame = 0
    width: Side
    height: Side
    fps: Annotated[float, Field(gt=0)] | None = None
    fingerprint: str | None = None
    damaged: list[Span] = []

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, path: str | None) -> str | None:
        if path is not None and (not path or "\0" in path):
            raise ValueError(f"{path!r} is not a path")
        return path


class SettingsEntry(_Entry):
    """Only the settings that readers of a result compute with have a type."""

    model_config = ConfigDict(extra="allow")

    start_seconds: float | None = None
    end_seconds: float | None = None
    stride: Annotated[int, Field(ge=1)] = 1
    still_tubes: list[int] = []

    @model_validator(mode="after")
    def _can_be_saved_again(self) -> Self:
        level: list[Any] = [self.model_extra]
        for _ in range(MAX_SETTINGS_DEPTH):
            nested = (item.values() if isinstance(item, dict) else item for item in level)
            level = [inner for item in nested for inner in item if isinstance(inner, dict | list)]
        if level:
            raise ValueError(f"they are nested more than {MAX_SETTINGS_DEPTH} deep")
        json.dumps(self.model_extra, allow_nan=False)
        return self


class TubeEntry(_Entry):
    id: Annotated[int, Field(ge=0, le=MAX_ID)]
    score: Score
    keep: bool
    note: str | None = None
    group: GroupNumber | None = None
    frames: list[Frame]
    boxes: list[Box]
    box_scores: list[Score]

    @model_validator(mode="after")
    def _has_one_box_a_frame(self) -> Self:
        if not len(self.frames) == len(self.boxes) == len(self.box_scores):
            raise ValueError(
                f"it has {len(self.frames)} frames, {len(self.boxes)} boxes and {len(self.box_scores)} box_scores"
            )
        if (frame := _repeated(self.frames)) is not None:
            raise ValueError(f"its frames hold {frame} twice")
        return self


class ResultFile(_Entry):
    format: Literal[1]
    video: VideoEntry
    settings: SettingsEntry = SettingsEntry()
    frames: list[Frame] | None = None  # None: all of the video's
    timestamps: list[float] | None = None
    tubes: list[TubeEntry]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if any(after <= before for before, after in pairwise(self.frames or [])):
            raise ValueError("frames must ascend, with none repeated")
        processed = range(self.video.frames) if self.frames is None else set(self.frames)
        if self.timestamps is not None and len(self.timestamps) != len(processed):
            raise ValueError(f"it has {len(self.timestamps)} timestamps for {len(processed)} frames")
        if (tube_id := _repeated([tube.id for tube in self.tubes])) is not None:
            raise ValueError(f"two tubes have the id {tube_id}")
        for tube in self.tubes:
            if unprocessed := [frame for frame in tube.frames if frame not in processed]:
                raise ValueError(f"tube {tube.id} has a box in frame {unprocessed[0]}, which is not among frames")
        return self

    @model_validator(mode="after")
    def _says_whose_its_groups_are(self) -> Self:
        if any(tube.group is not None for tube in self.tubes):
            settings = self.settings.model_extra or {}
            detector, names = settings.get("detector"), settings.get("group_names", [])
            if not (isinstance(detector, str) and detector):
                raise ValueError("its tubes have groups, so settings.detector must be text that says whose they are")
            if not (isinstance(names, list) and all(isinstance(name, str | None) for name in names)):
                raise ValueError("settings.group_names must be a list with a name or null for each group")
        return self


class ResultHead(_Entry):
    """Enough to tell which video a result is of."""

    video: VideoEntry


def _repeated(numbers: list[int]) -> int | None:
    return Counter(numbers).most_common(1)[0][0] if len(set(numbers)) < len(numbers) else None
