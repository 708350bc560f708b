"""What a person can do to a video's tubes, and to a group of tubes across videos.

An edit names a tube by a key: the digest of an extracted tube, or the key that an earlier edit gave a new one.
"""

from itertools import pairwise
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from torchtubes.result_file import MAX_ID, Box, Frame, GroupNumber

# "keep" gives boxes, "doubtful" may be an object and so is unsure, "reject" is background.
Verdict = Literal["keep", "doubtful", "reject"]
Key = Annotated[str, Field(min_length=1)]
ClassName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
# The id of a tube that an edit makes, so that undoing another does not shift it. Without one, it takes the next id.
TubeNumber = Annotated[int, Field(ge=0, le=MAX_ID)]


class Entry(BaseModel):
    # An unknown field is refused: skipping it could train on something that a person took out.
    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="forbid")


class Sighting(Entry):
    """One box of a tube, by which a person can recognise it after a new extraction has replaced it."""

    id: int
    frame: Frame | None = None
    box: Box | None = None


class Boxes(Entry):
    frames: list[Frame]
    boxes: list[Box]

    @model_validator(mode="after")
    def _has_one_box_a_frame(self) -> Self:
        if len(self.frames) != len(self.boxes) or any(after <= before for before, after in pairwise(self.frames)):
            raise ValueError("it needs ascending frames, and one box for each")
        return self


class _Edit(Entry):
    video: str  # its fingerprint, so that an edit outlives renamed results and moved videos
    result: str = ""  # the name of the result that held the tube, from the journal's folder
    target: Key
    seen: Sighting | None = None


class Judge(_Edit):
    op: Literal["judge"] = "judge"
    verdict: Verdict | None = None  # None returns to the verdict that the score gives


class Name(_Edit):
    """With ``suggested``, a person only accepted the name, along with many others."""

    op: Literal["name"] = "name"
    name: ClassName | None = None
    suggested: Literal[True] | None = None


class Erase(_Edit):
    """Removes the tube's boxes from frame ``first`` to frame ``last``."""

    op: Literal["erase"] = "erase"
    first: Frame
    last: Frame


class Split(_Edit):
    """The boxes from ``frame`` on become the tube ``new``."""

    op: Literal["split"] = "split"
    frame: Frame
    new: Key
    number: TubeNumber | None = None


class Join(_Edit):
    """The tube takes over the boxes of ``other``, in the frames where it has none."""

    op: Literal["join"] = "join"
    other: Key


class Place(_Edit, Boxes):
    """Moves or adds boxes of the tube."""

    op: Literal["place"] = "place"


class Draw(_Edit, Boxes):
    """A new tube."""

    op: Literal["draw"] = "draw"
    name: ClassName | None = None
    number: TubeNumber | None = None


class Ignore(_Edit):
    """Sets the region ``target``, from frame ``first`` to frame ``last`` or to the end. With no box, removes it."""

    op: Literal["ignore"] = "ignore"
    box: Box | None = None
    first: Frame = 0
    last: Frame | None = None


class LabelledTube(Boxes):
    key: Key  # of the tube that these boxes belong to, which is made if there is none
    name: ClassName | None = None
    number: TubeNumber | None = None


class Relabel(_Edit):
    """In ``frames``, these boxes are all the objects that there are, but for the tubes in ``spared``."""

    op: Literal["relabel"] = "relabel"
    frames: list[Frame]
    tubes: list[LabelledTube]
    spared: list[Key] = []  # doubtful tubes, which were painted out of the images that the person saw


class Complete(_Edit):
    """In ``frames``, the tubes are all the objects that there are: what is left of an import after `learn`.

    If ``target`` is a tube, its gaps in those frames hide no object.
    """

    op: Literal["complete"] = "complete"
    frames: list[Frame]


class Reassign(_Edit):
    """Hands the edits of a tube that is gone to the tube ``to``, or with none, sets them aside."""

    op: Literal["reassign"] = "reassign"
    to: Key | None = None


class Dismiss(_Edit):
    """Takes the likely identity fault ``target``, at ``frame``, off the review app's list. It changes no tube."""

    op: Literal["dismiss"] = "dismiss"
    frame: Frame


class Group(NamedTuple):
    """Groups of different detectors are unrelated."""

    detector: str
    number: int


class _GroupEdit(Entry):
    detector: Key
    group: GroupNumber


class NameGroup(_GroupEdit):
    op: Literal["name-group"] = "name-group"
    name: ClassName | None = None  # None leaves it unnamed, whatever name its results give it


class JudgeGroup(_GroupEdit):
    op: Literal["judge-group"] = "judge-group"
    rejected: bool


Edit = Judge | Name | Erase | Split | Join | Place | Draw | Ignore | Relabel | Complete | Reassign | Dismiss
GroupEdit = NameGroup | JudgeGroup
AnyEdit = Annotated[Edit | GroupEdit, Field(discriminator="op")]
