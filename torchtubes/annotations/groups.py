"""What people have decided about the groups that `learn` sorts tubes into."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchtubes.annotations.edits import Group, NameGroup
from torchtubes.annotations.journal import FILE_NAME, History, covering_journals


class GroupDecision(NamedTuple):
    name: str | None = None
    rejected: bool = False


def group_decisions(
    folder: str | os.PathLike[str], detector: str, names: Sequence[str | None] = ()
) -> dict[int, GroupDecision]:
    """By number, the groups of ``detector`` that have a name in ``names`` or an edit, which wins over that name.

    The edits are those of the journals in, above and below ``folder``. No result is read.
    """
    history = History(covering_journals([Path(folder, FILE_NAME), *Path(folder).rglob(FILE_NAME)]))
    saved = {number: name for number, name in enumerate(names) if name}
    edited = {group.number for group in history.group_steps if group.detector == detector}
    return {n: decide(Group(detector, n), saved.get(n), history) for n in sorted(saved.keys() | edited)}


def decide(group: Group, saved_name: str | None, history: History) -> GroupDecision:
    """``saved_name`` is the one that a result gives the group."""
    name, rejected = saved_name, False
    for edit, *_ in history.group_steps.get(group, ()):
        if isinstance(edit, NameGroup):
            name = edit.name
        else:
            rejected = edit.rejected
    return GroupDecision((name or "").strip() or None, rejected)
