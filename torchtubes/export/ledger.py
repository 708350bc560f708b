"""The record of which files an export wrote, so that a rerun can resume, drop stale ones, and touch no others."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError
from torchtubes.export.format import digest
from torchtubes.io.results import EXPORT_RECORD

Plan = dict[str, str]  # relative path -> key: the digest of a text, or of the recipe for a picture


class Ledger:
    """The files of one export folder, in parts: one for each video, and one for the index files.

    A file is recorded before it is written and deleted before it is forgotten, and every write is atomic. So
    wherever a run is killed, a recorded file that exists holds what its key says. Images that lose their place wait
    under their keys until the export has succeeded, as their video may be gone and another name may want them.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self._folder = out / EXPORT_RECORD
        self._aside = self._folder / "aside"
        self._vacated: set[Path] = set()

    def origin(self) -> dict[str, str]:
        """The format and the results folder of the last export here, if there was one."""
        return _read(self._folder / "origin")

    def begin(self, origin: dict[str, str]) -> None:
        _write(self._folder / "origin", origin)
        for path in self.out.rglob(".*.part"):
            if re.fullmatch(r"\.[0-9a-f]{32}\.part", path.name):  # a killed run's unfinished write
                path.unlink()

    def parts(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.json")}

    def check(self, part: str, plan: Plan) -> None:
        """Raises if following the plan would overwrite or delete anything that a person wrote."""
        recorded = self._recorded(part)
        for name in plan.keys() - recorded.keys():
            if os.path.lexists(self.out / name):
                raise InputError(
                    f"{self.out / name} is in the way, and no export wrote it. Move it, or choose another --out."
                )
        for name, key in recorded.items():
            path = self.out / name
            if plan.get(name) != key and _is_text(path) and path.exists() and digest(path.read_bytes()) != key:
                raise InputError(
                    f"{path} was edited after the last export, and this one would replace it. "
                    "Move it, or choose another --out."
                )

    def follow(self, part: str, plan: Plan) -> list[str]:
        """Clears away the part's files that the plan no longer wants, and returns those that are yet to be written."""
        recorded = self._recorded(part)
        if recorded != plan:
            for name, key in recorded.items():
                if plan.get(name) != key:
                    self._retire(name, key)
            self._record(part, plan)
        return [name for name, key in plan.items() if not (self.out / name).exists() and not self._restore(name, key)]

    def write(self, name: str, content: bytes) -> None:
        with atomic_path(self.out / name) as temporary:
            temporary.write_bytes(content)

    def remove_emptied_folders(self) -> None:
        """ImageFolder refuses a class with no image, and trackers a sequence with no frame."""
        for folder in sorted(self._vacated, reverse=True):
            with suppress(OSError):
                (self.out / folder).rmdir()

    def discard_retired(self) -> None:
        shutil.rmtree(self._aside, ignore_errors=True)

    def _retire(self, name: str, key: str) -> None:
        path = self.out / name
        if not _is_text(path) and path.exists():
            self._aside.mkdir(exist_ok=True)
            path.replace(self._aside / digest(key))
        else:
            path.unlink(missing_ok=True)
        self._vacated.update(Path(name).parents[:-1])

    def _restore(self, name: str, key: str) -> bool:
        if found := (retired := self._aside / digest(key)).exists():
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            retired.replace(self.out / name)
        return found

    def _recorded(self, part: str) -> Plan:
        recorded = _read(self._folder / f"{part}.json")
        return {name: key for name, key in recorded.items() if not Path(name).anchor and ".." not in Path(name).parts}

    def _record(self, part: str, plan: Plan) -> None:
        if plan:
            _write(self._folder / f"{part}.json", plan)
        else:
            (self._folder / f"{part}.json").unlink(missing_ok=True)


def _is_text(path: Path) -> bool:
    return path.suffix not in (".jpg", ".png")


def parse_record(content: bytes, path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(content))
    except (ValueError, TypeError) as error:
        raise InputError(f"The export's record {path} is damaged ({error}). Export into a new folder.") from error


def _read(path: Path) -> dict[str, str]:
    try:
        return parse_record(path.read_bytes(), path)
    except FileNotFoundError:
        return {}


def _write(path: Path, document: Any) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(document), encoding="utf-8")
