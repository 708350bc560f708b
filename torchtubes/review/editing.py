"""Taking an action from the page: checking that it fits what is there now, and saving it if it changes anything."""

from typing import TypedDict

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import AnyEdit, Edit, Group, Key
from torchtubes.annotations.journal import Action
from torchtubes.annotations.replay import numbered
from torchtubes.errors import InputError
from torchtubes.review.collection import Collection
from torchtubes.review.groups import decisions_on
from torchtubes.review.summary import SIGHTINGS, VideoSummary
from torchtubes.review.undoing import check_undo


class Outcome(TypedDict):
    saved: bool
    note: str  # for the person: why nothing was saved, or what else to know


def act(
    collection: Collection, id: Key, title: str = "", edits: list[AnyEdit] | None = None, undoes: Key | None = None
) -> Outcome:
    """Saves all of the edits or none. An ``id`` that is saved already is a second try, and changes nothing."""
    collection.read_journals()
    if collection.is_saved(id):
        return Outcome(saved=True, note="")
    if undoes is not None and not check_undo(collection, undoes):
        return Outcome(saved=False, note="Another window has undone it")
    made: set[str] = set()
    edits = [_checked(collection, edit, made) for edit in edits or []]
    if undoes is None and all(_changes_nothing(collection, edit) for edit in edits):
        return Outcome(saved=False, note=_why_unchanged(collection, edits))
    collection.save(Action(id=id, title=title, edits=_with_numbers(collection, edits), undoes=undoes))
    return Outcome(saved=True, note="")


def _checked(collection: Collection, edit: AnyEdit, made: set[str]) -> AnyEdit:
    """The edit, with a note of where its tube is, for the day when a new extraction replaces that tube.

    ``made`` gathers the keys of the tubes that the action has made so far.
    """
    if isinstance(edit, ops.GroupEdit):
        if not any(Group(edit.detector, edit.group) in video.groups for video in collection.summaries.values()):
            raise InputError("The groups have changed, by a new run of learn.")
        return edit
    if isinstance(edit, ops.Ignore):
        return _with_current_limits(collection, edit)
    # A bulk edit need not wait while the one before it is worked into thousands of summaries.
    at_hand = collection.summaries.get(edit.video) if isinstance(edit, ops.Judge | ops.Name) else None
    video = at_hand or collection.summary(edit.video)
    if not _fits(edit, video, made):
        raise InputError(f"The tubes of {video.name} have changed, in another window or by a new extraction.")
    if isinstance(edit, ops.Boxes) and (unprocessed := set(edit.frames) - set(video.frames.tolist())):
        raise InputError(f"Frame {min(unprocessed)} of {video.name} was not processed.")
    if (tube := video.tubes.get(edit.target)) is None:
        return edit
    seen = ops.Sighting(id=tube.id, **video.sightings(tube)[SIGHTINGS // 2])
    return edit.model_copy(update={"result": tube.result, "seen": seen})


def _fits(edit: Edit, video: VideoSummary, made: set[str]) -> bool:
    needed, new = [edit.target], []
    match edit:
        case ops.Relabel() | ops.Complete() | ops.Dismiss():
            needed = []
        case ops.Draw():
            needed, new = [], [edit.target]
        case ops.Reassign():
            needed = [edit.to] if edit.to else []
        case ops.Split():
            if (tube := video.tubes.get(edit.target)) and not tube.first < edit.frame <= tube.last:
                return False
            new = [edit.new]
        case ops.Join():
            needed.append(edit.other)
    exists = [key in video.tubes or key in made for key in (*needed, *new)]
    made.update(new)
    return all(exists[: len(needed)]) and not any(exists[len(needed) :])


def _with_current_limits(collection: Collection, edit: ops.Ignore) -> ops.Ignore:
    """The page sends only what it changes, since another window may have changed the rest of the region."""
    region, given = collection.video(edit.video).table.regions.get(edit.target), edit.model_fields_set
    if region is None:
        if "box" not in given or (edit.box and edit.target in _regions_ever(collection, edit.video)):
            raise InputError("That region was removed in another window.")
        return edit
    edit = edit.model_copy(update={name: value for name, value in region._asdict().items() if name not in given})
    if edit.last is not None and edit.last < edit.first:  # the limit that was not given gives way
        return edit.model_copy(update={"last": None} if "first" in given else {"first": 0})
    return edit


def _regions_ever(collection: Collection, video: str) -> set[str]:
    return {edit.target for edit in collection.history.edits(video) if isinstance(edit, ops.Ignore)}


def _changes_nothing(collection: Collection, edit: AnyEdit) -> bool:
    match edit:
        case ops.NameGroup() | ops.JudgeGroup():
            now = decisions_on(Group(edit.detector, edit.group), collection.summaries.values(), collection.history)
            if isinstance(edit, ops.JudgeGroup):
                return all(own.rejected == edit.rejected for own in now)
            return collection.is_read and all(own.name == edit.name for own in now)
        case ops.Judge() | ops.Name():
            if not collection.is_current(edit.video):
                return False
            tube = collection.summary(edit.video).tubes[edit.target]
            if isinstance(edit, ops.Judge):
                return tube.own_verdict == edit.verdict
            if edit.suggested:
                return tube.accepted_name == edit.name
            return tube.own_name == edit.name and not tube.accepted_name
        case ops.Erase():
            frames = collection.video(edit.video).boxes_by_frame(edit.target)
            return not any(edit.first <= frame <= edit.last for frame in frames)
        case ops.Place():
            own = collection.video(edit.video).boxes_by_frame(edit.target)
            return [own.get(frame) for frame in edit.frames] == edit.boxes
        case ops.Ignore():
            region = collection.video(edit.video).table.regions.get(edit.target)
            return region == (edit.box and (edit.box, edit.first, edit.last))
        case ops.Reassign():
            return edit.target not in collection.summary(edit.video).misfits
        case ops.Dismiss():
            return edit in collection.history.edits(edit.video)
    return False


def _why_unchanged(collection: Collection, edits: list[AnyEdit]) -> str:
    """A tube shows its group's verdict and name, which cannot be taken back on the tube."""
    for edit in edits:
        match edit:
            case ops.Judge(verdict=None) if collection.summary(edit.video).tubes[edit.target].reviewed:
                return "Its group is rejected: keep the tube, or restore the group"
            case ops.Name(name=None) if collection.summary(edit.video).tubes[edit.target].named:
                return "It has the class of its group"
    return "It was so already"


def _with_numbers(collection: Collection, edits: list[AnyEdit]) -> list[AnyEdit]:
    for video in {edit.video for edit in edits if isinstance(edit, ops.Draw | ops.Split | ops.Relabel)}:
        own = {place: edit for place, edit in enumerate(edits) if isinstance(edit, Edit) and edit.video == video}
        with_numbers = numbered([*own.values()], collection.video(video).source, collection.history)
        changed = dict(zip(own, with_numbers, strict=True))
        edits = [changed.get(place, edit) for place, edit in enumerate(edits)]
    return edits
