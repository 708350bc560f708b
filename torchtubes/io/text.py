"""Text files that people write: truth, labels and lists of videos."""

import re
from pathlib import Path

from torchtubes.errors import InputError

# A heading that tells of corners, centres or another order, whose numbers would be misread without a sign.
_OTHER_COLUMNS = re.compile(
    r",(x_?(2|max)|right),|(^|,)(cx|xc|x_?cent\w+),|^((track_?)?id|top|y),(frame|left|x)\w*,.*,", re.I
)


def read_lines(path: Path) -> dict[int, str]:
    try:
        return decode_lines(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def decode_lines(content: bytes, path: Path, keep_all: bool = False) -> dict[int, str]:
    """The stripped lines by their numbers from 1, without blank ones and ``# comments`` unless ``keep_all``."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = enumerate((line.strip() for line in re.split(r"\r\n?|\n", text)), start=1)
    return {n: line for n, line in lines if keep_all or (line not in ("", "#") and not line.startswith("# "))}


def parse_rows(lines: dict[int, str], path: Path, forms: str) -> dict[int, list[float]]:
    """Each line's numbers, after any heading. ``forms`` tells a reader of the errors what the columns should be."""
    rows: dict[int, list[float]] = {}
    for line, text in lines.items():
        # One separator a line, so that a decimal comma never makes two numbers.
        separator = ";" if ";" in text else "," if "," in text and not re.search(r"\d\s+\d", text) else None
        cells = [cell.strip(" \t\"'") for cell in text.rstrip(",; \t").split(separator)]
        if not any(cells):
            continue
        try:
            rows[line] = [float(cell.replace(",", ".") if separator == ";" else cell) for cell in cells]
        except ValueError as error:
            if rows or sum(bool(re.fullmatch(r"[-+.,\d]+", cell)) for cell in cells) > 1:
                raise InputError(f"{path}, line {line}: {text[:80]!r} is not a row of numbers ({forms}).") from error
            if len(cells) >= 4 and _OTHER_COLUMNS.search(",".join(cells)):
                raise InputError(f"{path}, line {line} names other columns than {forms}. Convert it.") from error
    return rows
