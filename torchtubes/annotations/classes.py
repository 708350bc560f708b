"""The classes that people have given in a folder. They are read from its review alone, without opening a result."""

from collections.abc import Iterator
from pathlib import Path

from torchtubes.annotations import edits as ops
from torchtubes.annotations.journal import History
from torchtubes.annotations.review_file import Review


def single_classes(folder: Path, history: History, review: Review) -> list[str]:
    """The names in force on single tubes of the results in ``folder``, but for tubes that were rejected."""
    names: dict[object, str | None] = {}
    verdicts: dict[object, ops.Verdict | None] = {}
    for result, decisions in review.videos.items():
        for decision in decisions:
            key = decision.digest or (result, decision.tube_id)
            names[key], verdicts[key] = decision.class_name or names.get(key), decision.verdict or verdicts.get(key)
    for edit in _edits_within(folder.resolve(), history):
        match edit:
            case ops.Name() | ops.Draw():
                names[edit.target] = edit.name
            case ops.Judge():
                verdicts[edit.target] = edit.verdict
            case ops.Split():
                names[edit.new], verdicts[edit.new] = names.get(edit.target), verdicts.get(edit.target)
            case ops.Join():
                other = names.pop(edit.other, None)
                names[edit.target] = names.get(edit.target) or other
            case ops.Relabel():
                for tube in edit.tubes:
                    names[tube.key], verdicts[tube.key] = tube.name, "keep"
    return sorted({name for key, name in names.items() if name and verdicts.get(key) != "reject"})


def _edits_within(folder: Path, history: History) -> Iterator[ops.Edit]:
    """A journal above ``folder`` also speaks of other results."""
    for steps in history.steps.values():
        if any((home / edit.result).is_relative_to(folder) for edit, _, home in steps):
            yield from (step.edit for step in steps)
