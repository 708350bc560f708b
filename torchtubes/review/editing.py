"""Taking an action from the page: checking that it fits what is there now, and saving it."""

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import AnyEdit, Group, Key
from torchtubes.annotations.journal import Action
from torchtubes.errors import InputError
from torchtubes.review.collection import Collection
from torchtubes.review.summary import SIGHTINGS


def act(
    collection: Collection, id: Key, title: str = "", edits: list[AnyEdit] | None = None, undoes: Key | None = None
) -> None:
    """Saves all of the edits or none. An ``id`` that is saved already is a second try, and changes nothing."""
    collection.read_journals()
    if collection.is_saved(id):
        return
    if undoes is not None and not collection.is_saved(undoes):
        raise InputError("There is no such edit to undo.")
    collection.save(Action(id=id, title=title, edits=[_checked(collection, e) for e in edits or []], undoes=undoes))


def _checked(collection: Collection, edit: AnyEdit) -> AnyEdit:
    """The edit, with a note of where its tube is, for the day when a new extraction replaces that tube."""
    if isinstance(edit, ops.GroupEdit):
        if not any(Group(edit.detector, edit.group) in video.groups for video in collection.summaries.values()):
            raise InputError("The groups have changed, by a new run of learn.")
        return edit
    # A bulk edit need not wait while the one before it is worked into thousands of summaries.
    at_hand = collection.summaries.get(edit.video) if isinstance(edit, ops.Judge | ops.Name) else None
    video = at_hand or collection.summary(edit.video)
    needed, made = [edit.target], []
    match edit:
        case ops.Ignore() | ops.Relabel() | ops.Complete():
            needed = []
        case ops.Draw():
            needed, made = [], [edit.target]
        case ops.Reassign():
            needed = [edit.to] if edit.to else []
        case ops.Split():
            made = [edit.new]
        case ops.Join():
            needed.append(edit.other)
    if any(key not in video.tubes for key in needed) or any(key in video.tubes for key in made):
        raise InputError(f"The tubes of {video.name} have changed, in another window or by a new extraction.")
    if isinstance(edit, ops.Boxes) and (unprocessed := set(edit.frames) - set(video.frames.tolist())):
        raise InputError(f"Frame {min(unprocessed)} of {video.name} was not processed.")
    if (tube := video.tubes.get(edit.target)) is None:
        return edit
    seen = ops.Sighting(id=tube.id, **video.sightings(tube)[SIGHTINGS // 2])
    return edit.model_copy(update={"result": tube.result, "seen": seen})
