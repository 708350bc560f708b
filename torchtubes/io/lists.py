"""Files that list videos: one path a line, or a table with a column of paths."""

import csv
import os
import re
from collections.abc import Callable
from itertools import dropwhile, zip_longest
from pathlib import Path

from torchtubes.errors import InputError
from torchtubes.io.text import read_lines
from torchtubes.io.video.paths import VIDEO_SUFFIXES, is_url

_TABLE_SUFFIXES = (".csv", ".tsv")
_LIST_SUFFIXES = (".txt", ".lst", ".list", *_TABLE_SUFFIXES)
_DELIMITERS = ",;\t"
_HEADING = re.compile(r"(video|clip|file|folder|path|name|source|input|recording|[ _-])+s?", re.IGNORECASE)


def is_list(item: str) -> bool:
    return item.lower().endswith(_LIST_SUFFIXES) and not is_url(item) and not Path(item).is_dir()


def read_list(file: Path, note: Callable[[str], None]) -> list[str]:
    """The listed paths. A relative one is looked for beside the list, and then in the working directory."""
    lines = list(read_lines(file).values())
    if any("\0" in line for line in lines):
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    if file.suffix.lower() in _TABLE_SUFFIXES:
        entries = _path_column(file, lines, note)
    else:
        entries = [line.removeprefix('"').removesuffix('"').strip() for line in lines]
    return [_locate(file, entry) for entry in entries if entry]


def _locate(file: Path, entry: str) -> str:
    path = os.path.expanduser(entry)  # noqa: PTH111 (Path.expanduser raises for a file called ~name)
    beside = file.parent / path
    return path if is_url(path) or (os.path.lexists(path) and not os.path.lexists(beside)) else str(beside)


def _path_column(file: Path, lines: list[str], note: Callable[[str], None]) -> list[str]:
    """The column that looks most like videos, under whichever delimiter brings that out, without its heading."""

    def exists(cell: str) -> bool:
        return bool(cell) and os.path.lexists(_locate(file, cell))

    def likeness(cell: str) -> int:
        return exists(cell) + (is_url(cell) or Path(cell).suffix.lower() in VIDEO_SUFFIXES)

    def is_heading(cell: str) -> bool:
        return bool(_HEADING.fullmatch(cell)) or not (likeness(cell) or "/" in cell)

    lines = [line for line in lines if not re.fullmatch("sep=.?", line)]  # Excel's way to name the delimiter
    lines = [f'"{line}"\n' if exists(line) else f"{line}\n" for line in lines]  # a bare path may hold a delimiter
    columns: list[list[str]] = []
    for delimiter in _DELIMITERS:
        try:
            rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)]
        except csv.Error as error:
            raise InputError(f"{file} is not a readable table: {error}.") from error
        columns += ([cell.strip() for cell in column] for column in zip_longest(*rows, fillvalue=""))
    cells: list[str] = max(columns, key=lambda column: (sum(map(likeness, column)), -column.count("")), default=[])
    paths = list(dropwhile(is_heading, cells))
    if headings := list(filter(None, cells[: len(cells) - len(paths)])):
        note(f"{file.name}: taking {', '.join(map(repr, headings))} as a heading.")
    return paths
