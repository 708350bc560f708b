"""The options that say what to train on."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from torchtubes.annotations.ignoring import Ignored
from torchtubes.annotations.table import Annotations, Row
from torchtubes.errors import InputError

# What becomes of a frame with an unsure region: it is painted out, or the frame is left out.
Unsure = Literal["paint", "skip"]

DEFAULT_CLASS = "object"
BACKGROUND_FRACTION = 0.1


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to train on, and under which class.

    Attributes:
        min_score: use the tubes that score at least this, in place of those marked ``keep``.
        skip_duplicates: leave out frames whose boxes have hardly moved since the last sample.
        class_name: the class of every tube; "object" when not given.
        class_from_folder: the class is the name of the folder that holds the video.
        ignored: boxes that lie mostly here are no labels, and cost no frame.
        min_size: nor are those with a side of fewer pixels than this.
        unsure: "paint" hides unsure regions. "skip" paints nothing, and leaves out frames with a doubtful box or a gap.
        background_fraction: the share of a video's samples that are surely empty frames, where it has enough.
    """

    min_score: float | None = None
    skip_duplicates: bool = False
    class_name: str | None = None
    class_from_folder: bool = False
    ignored: Ignored = field(default_factory=Ignored)
    min_size: float = 0.0
    unsure: Unsure = "paint"
    background_fraction: float = BACKGROUND_FRACTION

    def __post_init__(self) -> None:
        if not 0 <= self.min_size < math.inf:
            raise InputError(f"The minimum size must be 0 pixels or more, got {self.min_size}.")
        if self.unsure not in get_args(Unsure):
            raise InputError(f"Unknown treatment of unsure regions {self.unsure!r}. Choose from paint, skip.")
        if not 0 <= self.background_fraction < 1:
            raise InputError(f"The background fraction must be at least 0 and under 1, got {self.background_fraction}.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise InputError(f"The score threshold must lie in 0..1, got {self.min_score}.")
        if self.class_name is not None and self.class_from_folder:
            raise InputError("Give a class name or take the class from the folder, not both.")
        if self.class_name is not None and not self.class_name.strip():
            raise InputError(f"The class name {self.class_name!r} is blank. Give a word, such as 'person'.")

    def class_of(self, video_path: str | None) -> str:
        if not self.class_from_folder:
            return (self.class_name or DEFAULT_CLASS).strip()
        if video_path is None:
            raise InputError("Frames from memory have no folder to take a class from. Give a class name instead.")
        return Path(video_path).parent.name or DEFAULT_CLASS

    def class_in(self, table: Annotations, row: Row) -> str:
        return row.name or self.class_of(table.results[row.result].head.video.path)
