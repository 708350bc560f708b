"""The files that a tool exported, in a folder or a ZIP file, and what is read from them."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from torchtubes.errors import InputError


class Label(NamedTuple):
    box: tuple[float, float, float, float]  # xyxy
    name: str
    track: int | None = None
    ignored: bool = False


class LabelledImage(NamedTuple):
    stem: str  # the image's file name, less its suffix
    labels: list[Label]
    size: tuple[float, float] | None = None  # the width and height that the boxes are measured in, if it is known


class Bundle:
    def __init__(self, root: Path, readers: dict[PurePosixPath, Callable[[], bytes]]) -> None:
        self.root = root
        self._readers = {
            path: readers[path] for path in sorted(readers) if not any(part[0] == "." for part in path.parts)
        }

    def matching(self, *patterns: str) -> list[PurePosixPath]:
        return [path for pattern in patterns for path in self._readers if path.match(pattern)]

    def __contains__(self, path: PurePosixPath) -> bool:
        return path in self._readers

    def read(self, path: PurePosixPath) -> bytes:
        return self._readers[path]()

    def lines(self, path: PurePosixPath) -> list[str]:
        try:
            return [line.strip() for line in self.read(path).decode("utf-8-sig").splitlines()]
        except UnicodeDecodeError as error:
            raise InputError(f"{self.root / path} is not UTF-8 text. Save it as UTF-8.") from error

    @contextmanager
    def at_line(self, path: PurePosixPath, number: int) -> Iterator[None]:
        """Names the place of a ``ValueError``."""
        try:
            yield
        except ValueError as error:
            raise InputError(f"Line {number} of {self.root / path} cannot be used: {error}.") from error


@contextmanager
def open_bundle(path: Path) -> Iterator[Bundle]:
    """A COCO file stands alone. ``gt.txt`` and a list of classes stand for the dataset that they are part of."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() == ".json":
        yield Bundle(path.parent, {PurePosixPath(path.name): path.read_bytes})
    elif path.suffix.lower() == ".zip":
        try:
            with zipfile.ZipFile(path) as archive:
                files = [member for member in archive.infolist() if not member.is_dir()]
                yield Bundle(path, {PurePosixPath(f.filename): partial(archive.read, f) for f in files})
        except zipfile.BadZipFile as error:
            raise InputError(f"{path} is not a usable ZIP file: {error}.") from error
    else:
        root = path if path.is_dir() else path.absolute().parents[path.match("gt/gt.txt")]
        found = (file for file in root.rglob("*") if file.is_file())
        yield Bundle(root, {PurePosixPath(file.relative_to(root).as_posix()): file.read_bytes for file in found})
