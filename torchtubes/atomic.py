"""Writing a file so that readers see all of it or none of it."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from torchtubes.errors import FileInUseError

_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 0.6, 1.0)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a hidden temporary path beside ``path``, which replaces ``path`` when the block succeeds."""
    target = Path(path)
    with _temporary_in(target.parent, known_as=target) as temporary:
        yield temporary
        _replace(temporary, target)


def check_writable(folder: Path) -> None:
    """Raises what writing a file into ``folder`` would, so that no long work is done in vain."""
    with _temporary_in(folder, known_as=folder) as probe:
        probe.write_bytes(bytes(4096))  # a full disk may still take an empty file


@contextmanager
def _temporary_in(folder: Path, known_as: Path) -> Iterator[Path]:
    """A failed write names no file, or one that is then gone, so its error gets the name that the user knows."""
    folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / f".{uuid.uuid4().hex}.part"
    try:
        yield temporary
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save buries it under its own
        if isinstance(cause, OSError) and cause.errno and (not cause.filename or temporary.name in str(cause)):
            raise OSError(cause.errno, cause.strerror, str(known_as)) from error
        raise
    finally:
        with suppress(OSError):  # it must not hide why the write failed
            temporary.unlink()


def _replace(temporary: Path, target: Path) -> None:
    """Windows refuses while any program has the target open, as a reader or a virus scanner does for a moment."""
    for seconds in (*_RETRY_SECONDS, None):
        try:
            temporary.replace(target)
            return
        except PermissionError as error:
            if seconds is None:
                raise FileInUseError(
                    f"Cannot replace {target}: {error.strerror}. Close any program that has it open, "
                    "and check that it is not read-only."
                ) from error
            time.sleep(seconds)
