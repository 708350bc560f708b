"""Whether an action can be undone by itself. Redoing is the undoing of an undo."""

from torchtubes.annotations import edits as ops
from torchtubes.annotations.edits import Edit
from torchtubes.annotations.journal import History, Step
from torchtubes.annotations.replay import correct
from torchtubes.errors import InputError
from torchtubes.review.collection import Collection


def check_undo(collection: Collection, action_id: str) -> bool:
    """Says whether undoing the action would change anything, and refuses if it would leave an edit without its tube."""
    if not collection.is_saved(action_id):
        raise InputError("There is no such edit to undo.")
    before, after = collection.history, collection.history_undoing(action_id)
    changed = before.group_steps != after.group_steps
    for video in before.steps.keys() | after.steps.keys():
        old, new = before.steps.get(video, []), after.steps.get(video, [])
        if not (toggled := {step.action.id for step in old} ^ {step.action.id for step in new}):
            continue
        changed = True
        steps = max(old, new, key=len)
        for step in _regions_set_again(steps, toggled) or _left_without_tube(collection, steps, toggled, after):
            if step.action.id in toggled:
                raise InputError("Its tube is gone.")
            raise InputError(f"The later edit “{step.action.title}” needs things as they are. Undo that first.")
    return changed


def _regions_set_again(steps: list[Step[Edit]], toggled: set[str]) -> list[Step[Edit]]:
    """The later edits of the same regions, newest first. Each holds all of its region, so the undo would not show."""
    regions, later = set(), []
    for step in steps:
        if isinstance(step.edit, ops.Ignore):
            if step.action.id in toggled:
                regions.add(step.edit.target)
            elif step.edit.target in regions:
                later.append(step)
    return later[::-1]


def _left_without_tube(
    collection: Collection, steps: list[Step[Edit]], toggled: set[str], after: History
) -> list[Step[Edit]]:
    """Of one video's ``steps``, those that fit now and would not ``after``, newest first."""
    if any(isinstance(step.edit, ops.Reassign) for step in steps if step.action.id in toggled):
        return []  # which is undone to have the old edits listed again
    video = steps[0].edit.video
    if (summary := collection.summaries.get(video)) is None:
        return []
    # Replaying is slow, and a bulk edit has thousands of videos.
    redone = [step.edit for step in after.steps.get(video, []) if step.action.id in toggled]
    others_stay = any(step.action.id not in toggled for step in steps)
    reshapes = any(isinstance(step.edit, ops.Draw | ops.Split | ops.Join | ops.Relabel) for step in steps)
    if not (reshapes and (others_stay or redone)) and all(edit.target in summary.tubes for edit in redone):
        return []
    reviewed = collection.video(video)
    unfit = [edit for own in reviewed.table.misfits.values() for edit in own]
    new = [edit for own in correct(reviewed.source, after).misfits.values() for edit in own if edit not in unfit]
    return [step for step in reversed(steps) if step.edit in new]
