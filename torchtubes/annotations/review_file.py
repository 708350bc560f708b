"""The review file: verdicts and class names for tubes, such as a script writes. The review app only reads it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from torchtubes.annotations.edits import Edit, Judge, Name, Sighting, Verdict
from torchtubes.annotations.table import Annotations, tube_digests
from torchtubes.errors import InputError
from torchtubes.io.results import RESULT_SUFFIX, folder_of
from torchtubes.result_file import MAX_ID
from torchtubes.schema import read_document
from torchtubes.tubes import Tubes

FILE_NAME = "review.json"

Key = TypeVar("Key")


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt field would be a decision lost

    id: Annotated[int, Field(ge=0, le=MAX_ID)]
    digest: str | None = None
    verdict: Verdict | None = None
    class_name: Annotated[str, StringConstraints(strip_whitespace=True)] | None = Field(None, alias="class")


class _ReviewFile(BaseModel):
    format: Literal[1]
    videos: dict[str, list[_Entry]]


@dataclass(frozen=True, kw_only=True)
class Decision:
    tube_id: int
    digest: str | None = None  # of the tube that the reader saw; None, in a scripted file, trusts the id
    verdict: Verdict | None = None
    class_name: str | None = None


@dataclass(frozen=True)
class Review:
    """Decisions by result name, and the files that they came from."""

    paths: list[Path]
    videos: dict[str, list[Decision]] = field(default_factory=dict)
    sources: dict[str, Path] = field(default_factory=dict)  # by result name, the file that its decisions are from
    unplaced: dict[str, Decision] = field(default_factory=dict)  # by digest: of results renamed or removed since
    notes: list[str] = field(default_factory=list)  # on what was passed over

    @classmethod
    def load(cls, results: Path, names: Collection[str], path: str | os.PathLike[str] | None = None) -> Self:
        """Reads ``path``, or else every ``review.json`` that covers the results ``names`` in ``results``."""
        files, notes = (
            _covering(folder_of(results).resolve(), names) if path is None else ({Path(path): _read(Path(path))}, [])
        )
        review = cls(list(files), notes=notes)
        for source, videos in files.items():
            for name, decisions in videos.items():
                if not set(review.videos.get(name, [])) <= set(decisions):
                    notes.append(f"The decisions on {name} in {review.sources[name]} give way to the newer {source}.")
                review.videos[name], review.sources[name] = decisions, source
        for name in sorted(review.videos.keys() - set(names)):
            review.unplaced.update(review._merged(name, ((d.digest, d) for d in review.videos[name] if d.digest)))
        return review

    def only(self, names: Collection[str]) -> Self:
        """Without the decisions that name other results."""
        own = [name for name in names if name in self.videos]
        return replace(self, videos={n: self.videos[n] for n in own}, sources={n: self.sources[n] for n in own})

    def apply(self, table: Annotations) -> Annotations:
        """One result's table with its decisions. Those whose tubes are gone become edits, to be settled as such."""
        decisions, stale = self.match(table.name, table.tubes)
        rows = [
            replace(row, own_verdict=own.verdict, own_name=own.class_name) if (own := decisions.get(tube_id)) else row
            for tube_id, row in zip(table.tubes.ids.tolist(), table.rows, strict=True)
        ]
        misfits: dict[str, list[Edit]] = defaultdict(list)
        for decision in stale:
            key, seen = decision.digest or f"id-{decision.tube_id}", Sighting(id=decision.tube_id)
            if decision.verdict or not decision.class_name:
                misfits[key].append(Judge(video=table.key, target=key, seen=seen, verdict=decision.verdict))
            if decision.class_name:
                misfits[key].append(Name(video=table.key, target=key, seen=seen, name=decision.class_name))
        return replace(table, rows=rows, misfits=dict(misfits))

    def match(self, name: str, tubes: Tubes) -> tuple[dict[int, Decision], list[Decision]]:
        """The decisions that apply to a result, by its tube ids, and those whose tubes it no longer has."""
        if name not in self.videos and not self.unplaced:
            return {}, []
        ids, digests = tubes.ids.tolist(), tube_digests(tubes)
        id_of, digest_of = dict(zip(digests, ids, strict=True)), dict(zip(ids, digests, strict=True))
        renamed = [(tube_id, self.unplaced[digest]) for digest, tube_id in id_of.items() if digest in self.unplaced]
        named, stale = [], []
        for decision in self.videos.get(name, []):
            if decision.tube_id in digest_of and decision.digest in (None, digest_of[decision.tube_id]):
                named.append((decision.tube_id, decision))
            elif decision.digest in id_of:
                named.append((id_of[decision.digest], decision))
            else:
                stale.append(decision)
        return dict(renamed) | self._merged(name, named), stale

    def check_absent(self, folders: Iterable[Path], found: Collection[str | None], names: Collection[str]) -> list[str]:
        """Notes on the decisions whose result is in none of ``folders``, and whose digest is not among ``found``.

        One with no digest is refused: it is as likely to be misspelt as to belong to a deleted result.
        """
        notes, folders = [], list(folders)
        for name in sorted(self.videos.keys() - set(names)):
            lost = [d for d in self.videos[name] if d.digest is None or d.digest not in found]
            files = [folder / f"{name}{RESULT_SUFFIX}" for folder in folders]
            # Listed, not looked up, as some file systems take Car for car.
            if not lost or any(os.path.lexists(file) and file in file.parent.iterdir() for file in files):
                continue
            if any(decision.digest is None for decision in lost):
                alike = {other.casefold(): other for other in names}
                guesses = get_close_matches(name.casefold(), alike, n=1, cutoff=0.3)
                hint = f"Did you mean {alike[guesses[0]]!r}? " if guesses else ""
                raise InputError(
                    f"{self.sources[name]} judges {name!r}, and no result has that name. {hint}Correct it or remove it."
                )
            notes.append(f"{self.sources[name]} judges {name!r}, and that result is gone.")
        return notes

    def _merged(self, name: str, entries: Iterable[tuple[Key, Decision]]) -> dict[Key, Decision]:
        """One decision for each tube. Two entries add up, unless they contradict each other."""
        merged: dict[Key, Decision] = {}
        for key, new in entries:
            old = merged.get(key, new)
            for first, second in (old.verdict, new.verdict), (old.class_name, new.class_name):
                if first and second and first != second:
                    raise InputError(
                        f"{self.sources[name]} has two entries for tube {new.tube_id} of {name!r}, which say "
                        f"{first!r} and {second!r}. Remove one."
                    )
            merged[key] = replace(old, verdict=old.verdict or new.verdict, class_name=old.class_name or new.class_name)
        return merged


def _covering(folder: Path, names: Collection[str]) -> tuple[dict[Path, dict[str, list[Decision]]], list[str]]:
    """The reviews in, above and below ``folder``, oldest first, with their videos named from ``folder``; and notes.

    So a review of ``results`` holds for ``results/day1``, and the other way round.
    """
    homes = {folder, *folder.parents, *(folder / parent for name in names for parent in Path(name).parents)}
    paths = [path for home in sorted(homes) if (path := home / FILE_NAME).is_file()]
    files, notes = {}, []
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        if path.parent in folder.parents and _is_foreign(path):
            notes.append(f"{path} is passed over: it is no review of tubes.")
            continue
        inside: dict[str, list[Decision]] = defaultdict(list)
        for name, decisions in _read(path).items():
            if (result := path.parent / name).is_relative_to(folder):
                inside[result.relative_to(folder).as_posix()] += decisions
            elif path.parent.is_relative_to(folder):  # an absolute path, which is to be refused by name
                inside[name] += decisions
        if inside or path.parent == folder:
            files[path] = dict(inside)
    return files, notes


def _is_foreign(path: Path) -> bool:
    """Whether the file is another program's. It is searched as text, since a review that does not parse is ours."""
    return re.search(rb"\b(videos|verdict)\W*:", path.read_bytes().replace(b"\0", b"")) is None  # UTF-16 has zeros


def _read(path: Path) -> dict[str, list[Decision]]:
    return {
        name: [Decision(tube_id=e.id, digest=e.digest, verdict=e.verdict, class_name=e.class_name or None) for e in own]
        for name, own in read_document(path, _ReviewFile, "review").videos.items()
    }
