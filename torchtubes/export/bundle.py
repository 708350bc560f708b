"""The files that a tool exported, in a folder or a ZIP file, and what is read from them."""

import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image

from torchtubes.errors import InputError
from torchtubes.export.ledger import parse_record
from torchtubes.io.results import EXPORT_RECORD
from torchtubes.io.text import decode_lines

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
SHARES = (1, 1)  # the size of an image whose boxes are measured in shares of its sides


class Label(NamedTuple):
    box: tuple[float, float, float, float]  # xyxy
    name: str
    track: int | None = None
    ignored: bool = False


class LabelledImage(NamedTuple):
    stem: str  # the image's file name, less its suffix
    labels: list[Label]
    size: tuple[float, float] | None = None  # the width and height that the boxes are measured in, if it is known
    file: "ImageFile | None" = None
    place: str = ""  # the path of its label file, and any that this gives for the image

    def resized(self, width: float, height: float) -> "LabelledImage":
        """With its boxes measured in another size."""
        own_width, own_height = self.size or (width, height)
        across, down = width / own_width, height / own_height
        labels = []
        for label in self.labels:
            x1, y1, x2, y2 = label.box
            labels.append(label._replace(box=(x1 * across, y1 * down, x2 * across, y2 * down)))
        return self._replace(labels=labels, size=(width, height))


class Bundle:
    def __init__(self, root: Path, readers: dict[PurePosixPath, Callable[[], bytes]]) -> None:
        self.root, self._readers = root, readers
        self._visible = [path for path in sorted(readers) if not any(part[0] == "." for part in path.parts)]

    def matching(self, *patterns: str) -> list[PurePosixPath]:
        return [path for pattern in patterns for path in self._visible if path.match(pattern)]

    def __contains__(self, path: PurePosixPath) -> bool:
        return path in self._readers

    def read(self, path: PurePosixPath) -> bytes:
        return self._readers[path]()

    def lines(self, path: PurePosixPath) -> dict[int, str]:
        return decode_lines(self.read(path), self.root / path)

    def names(self, path: PurePosixPath) -> list[str]:
        """A list of classes, in which a name's place is its number."""
        return list(decode_lines(self.read(path), self.root / path, keep_all=True).values())

    @cached_property
    def recorded(self) -> dict[PurePosixPath, str]:
        """The key of each file that an export wrote here, where its record came along."""
        return {
            path.parents[1] / name: key
            for path in self._readers
            if path.match(f"{EXPORT_RECORD}/[!.]*.json")
            for name, key in parse_record(self.read(path), self.root / path).items()
        }

    @cached_property
    def images(self) -> dict[str, "ImageFile"]:
        """By stem, those that are here or that the record lists."""
        paths = [*self.recorded, *self._visible]
        return {path.stem: ImageFile(self, path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}

    @cached_property
    def _namesakes(self) -> dict[str, list[PurePosixPath]]:
        by_stem: dict[str, list[PurePosixPath]] = {}
        for path in self._visible:
            if path.suffix.lower() in IMAGE_SUFFIXES:
                by_stem.setdefault(path.stem, []).append(path)
        return by_stem

    def likeliest_images(self, image: LabelledImage) -> list[PurePosixPath]:
        """The files of its name whose paths are most like its place, as ``images/val/`` is like ``labels/val/``."""
        wanted = _words(f"images {image.place}")
        merits = {path: (_words(str(path)) & wanted).total() for path in self._namesakes.get(image.stem, [])}
        best = max(merits.values(), default=0)
        return [path for path, merit in merits.items() if merit == best]

    @contextmanager
    def at_line(self, path: PurePosixPath, number: int) -> Iterator[None]:
        """Names the place of a bad value."""
        try:
            yield
        except (ValueError, OverflowError) as error:
            raise InputError(f"Line {number} of {self.root / path} cannot be used: {error}.") from error


@dataclass(frozen=True)
class ImageFile:
    """An image's place in a bundle. The file itself may have been left out."""

    bundle: Bundle
    path: PurePosixPath

    @property
    def exists(self) -> bool:
        return self.path in self.bundle

    @property
    def recorded_key(self) -> str | None:
        return self.bundle.recorded.get(self.path)

    @contextmanager
    def open(self) -> Iterator[Image.Image]:
        try:
            with Image.open(io.BytesIO(self.bundle.read(self.path))) as image:
                yield image
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{self.bundle.root / self.path} is not a readable image. Remove it.") from error


@contextmanager
def open_bundle(path: Path, all_images: bool = False) -> Iterator[Bundle]:
    """A COCO file brings no other labels. ``gt.txt`` and a list of classes stand for the dataset that they are in.

    With ``all_images``, a COCO file brings every image of its dataset, and not only those in an export's place.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() == ".json" and all_images:
        path = path.absolute()
        root = path.parents[path.parent.name == "annotations"]
        yield _of_files(root, [path, *(file for file in root.rglob("*") if file.suffix.lower() in IMAGE_SUFFIXES)])
    elif path.suffix.lower() == ".json":
        images = (file for file in path.parent.glob("images/*") if file.suffix.lower() in IMAGE_SUFFIXES)
        yield _of_files(path.parent, [path, *images, *path.parent.glob(f"{EXPORT_RECORD}/*.json")])
    elif path.suffix.lower() == ".zip":
        try:
            with zipfile.ZipFile(path) as archive:
                files = [member for member in archive.infolist() if not member.is_dir()]
                yield Bundle(path, {PurePosixPath(f.filename): partial(archive.read, f) for f in files})
        except (zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is not a usable ZIP file: {error}.") from error
    else:
        root = path if path.is_dir() else path.absolute().parents[path.match("gt/gt.txt")]
        yield _of_files(root, (file for file in root.rglob("*") if file.is_file()))


def _words(path: str) -> Counter[str]:
    return Counter(re.findall(r"[^\W\d_]+|\d+", path.casefold()))


def _of_files(root: Path, files: Iterable[Path]) -> Bundle:
    return Bundle(root, {PurePosixPath(file.relative_to(root).as_posix()): file.read_bytes for file in files})
