"""Text files that people write: truth and lists of videos."""

from pathlib import Path

from torchtubes.errors import InputError


def read_lines(path: Path) -> dict[int, str]:
    """The stripped lines by their numbers from 1, without blank ones and ``# comments``."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    lines = enumerate((line.strip() for line in text.split("\n")), start=1)
    return {number: line for number, line in lines if line not in ("", "#") and not line.startswith("# ")}
