"""A learned detector's classes: the review of its folder gives them, and its file keeps a copy to travel with."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filelock import Timeout
from pydantic import BaseModel

from torchtubes.annotations.classes import single_classes
from torchtubes.annotations.edits import Group
from torchtubes.annotations.groups import GroupDecision, decide
from torchtubes.annotations.journal import FILE_NAME as JOURNAL
from torchtubes.annotations.journal import History, Journal, covering_files
from torchtubes.annotations.review_file import Review
from torchtubes.annotations.selection import DEFAULT_CLASS
from torchtubes.errors import InputError
from torchtubes.io.results import RESULT_SUFFIX, result_name
from torchtubes.learning.model.storage import Description, Names, folder_lock, read_description, save_description
from torchtubes.result_file import SettingsEntry
from torchtubes.schema import read_document


class _Settings(BaseModel):
    settings: SettingsEntry


def current_names(path: Path, description: Description) -> Names:
    """Those of the detector at ``path``, which is its folder or its file."""
    if not description.lesson:  # one that a user saved has no review
        return description
    if path.is_dir() and (names := _from_review(path, description, {})):
        return names
    # Only a journal that speaks of this detector can matter to a file, wherever that has been put.
    files = covering_files([path / JOURNAL if path.is_dir() else path], JOURNAL)
    history = History([Journal(file) for file in files if description.id.encode() in file.read_bytes()])
    saved = description.reviewed or description
    return _decided(description.id, saved, history, [name for name in saved.classes if name not in classes_of(saved)])


def record_names(file: Path, journals: Mapping[Path, Journal]) -> None:
    """Brings the copy in the file up to date. ``journals`` are any that are open already."""
    description = read_description(file)
    names = _from_review(file.parent, description, journals) if description.lesson else None
    if names and _listed(names) != _listed(description.reviewed or description):
        with suppress(Timeout), folder_lock(file.parent):  # a `learn` that is still running does it when it ends
            if read_description(file).id == description.id:
                save_description(description.changed(reviewed=names), file)


def classes_of(names: Names) -> list[str]:
    """Those that the groups give."""
    groups = zip(names.group_names, names.rejected, strict=True)
    return sorted({name or DEFAULT_CLASS for name, rejected in groups if not rejected})


def _listed(names: Names) -> tuple[object, ...]:
    return names.group_names, names.rejected, names.classes or classes_of(names)


def _from_review(folder: Path, description: Description, journals: Mapping[Path, Journal]) -> Names | None:
    """None unless ``folder`` holds the results that were written with the detector."""
    results = list(folder.rglob(f"[!.]*{RESULT_SUFFIX}"))
    if not any(_is_relabelled(path, description.id) for path in results):
        return None
    history = History([journals.get(file) or Journal(file) for file in covering_files(results, JOURNAL)])
    review = Review.load(folder, [result_name(path, folder) for path in results])
    return _decided(description.id, description, history, single_classes(folder, history, review))


def _is_relabelled(result: Path, detector: str) -> bool:
    with suppress(InputError):
        settings = dict(read_document(result, _Settings, "result").settings)
        return (settings.get("command"), settings.get("detector")) == ("learn", detector)
    return False


def _decided(detector: str, saved: Names, history: History, singles: list[str]) -> Names:
    groups = enumerate(map(GroupDecision, saved.group_names, saved.rejected))
    decided = [decide(Group(detector, number), own, history) for number, own in groups]
    names = Names(group_names=[own.name for own in decided], rejected=[own.rejected for own in decided])
    return names.model_copy(update={"classes": sorted({*classes_of(names), *singles})})
