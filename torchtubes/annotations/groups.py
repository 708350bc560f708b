"""What people have decided about the groups that `learn` sorts tubes into."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from torchtubes.annotations.edits import Group, NameGroup
from torchtubes.annotations.journal import History
from torchtubes.annotations.table import Annotations, Row


class GroupDecision(NamedTuple):
    name: str | None = None
    rejected: bool = False


def decide(group: Group, saved: GroupDecision, history: History) -> GroupDecision:
    """``saved`` is what a result or a detector's file says of the group. Edits win over it."""
    name, rejected = saved
    for edit, *_ in history.group_steps.get(group, ()):
        if isinstance(edit, NameGroup):
            name = edit.name
        else:
            rejected = edit.rejected
    return GroupDecision((name or "").strip() or None, rejected)


def with_group_decisions(table: Annotations, history: History) -> Annotations:
    decided = cache(lambda group, name: decide(group, GroupDecision(name), history))

    def follow(row: Row) -> Row:
        if row.group is None:
            return row
        name, rejected = decided(row.group, row.group_name)
        return replace(row, group_name=name, group_rejected=rejected)

    return table.with_rows(follow)
