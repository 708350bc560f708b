"""A folder that keeps the finished parts of a long video, for a rerun and for other workers."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torchtubes.atomic import atomic_path
from torchtubes.io.packing import pack, unpack
from torchtubes.version import __version__

_DIGEST_BYTES = 32


class Role(NamedTuple):
    """What a worker does with a long video. By default, all that is left to do."""

    offers: bool = False  # it stops once it knows that the video is long, so that others can help
    team: str = ""  # it does only the parts that nobody else of this team has claimed


ALONE = Role()


class Unfinished(Exception):
    """The worker has done what its role asks, and the video still has to be finished."""


@dataclass(frozen=True)
class Checkpoint:
    """Values are kept by keys, which are made of JSON values.

    Attributes:
        settings: all that shapes the values besides their keys. What was saved with other settings is not seen.
    """

    folder: Path
    settings: dict[str, Any]
    role: Role = ALONE

    def load(self, key: list[Any], named_tuples: Sequence[type] = ()) -> Any:
        """The value on the CPU, or None unless it is there and whole."""
        with suppress(OSError, ValueError):
            data = self._path(key).read_bytes()
            if data[:_DIGEST_BYTES] == hashlib.sha256(payload := data[_DIGEST_BYTES:]).digest():
                return unpack(payload, named_tuples)
        return None

    def save(self, key: list[Any], value: Any) -> None:
        payload = pack(value)
        with atomic_path(self._path(key)) as temporary:
            temporary.write_bytes(hashlib.sha256(payload).digest() + payload)

    def claim(self, key: list[Any]) -> bool:
        """Whether this worker is the first of its team to ask. A killed run's claims bind no later one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._path(key).with_suffix(f".{self.role.team}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    def _path(self, key: list[Any]) -> Path:
        identity = json.dumps([self.settings, __version__, key], sort_keys=True)
        return self.folder / hashlib.sha256(identity.encode()).hexdigest()[:32]
