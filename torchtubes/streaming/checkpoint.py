"""Saving the finished steps of a long video, so that a rerun reads its frames again but skips their work.

The file is a row of records: a length, a digest, and some steps with the memory after the last of them. Each digest
also covers the one before, back to that of the video and its settings. So one check finds both stale and torn records.
"""

import hashlib
import json
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from torchtubes.io.packing import pack, unpack
from torchtubes.io.video import Video
from torchtubes.version import __version__

Result = TypeVar("Result")

SAVE_SECONDS = 30.0  # between two writes, and before the first
_LENGTH_BYTES, _DIGEST_BYTES = 8, 32


class _Place(NamedTuple):
    """The end of a record."""

    offset: int
    digest: bytes

    def after(self, payload: bytes) -> "_Place":
        digest = hashlib.sha256(self.digest + payload).digest()
        return _Place(self.offset + _LENGTH_BYTES + _DIGEST_BYTES + len(payload), digest)


class _Record(NamedTuple):
    steps: deque[list[Any]]  # the key and result of each that has yet to be replayed
    memory: dict[str, Any]
    end: _Place


class Checkpoint:
    """The steps of one run through one video, in order.

    Args:
        settings: all else that shapes the steps' results, as JSON values.
        named_tuples: those that the results and the memory hold.
    """

    def __init__(
        self, path: Path, video: Video, settings: dict[str, Any], device: torch.device, named_tuples: Sequence[type]
    ) -> None:
        # A rerun may be given another of the machine's GPUs.
        identity = [video.info.fingerprint, settings | {"version": __version__, "device": device.type}]
        self._path, self._device, self._named_tuples = path, device, named_tuples
        self._end = _Place(0, hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest())
        self._steps: list[list[Any]] = []  # those since `_end`
        self._saved_at = time.monotonic()
        self._replayed = self._read()

    def step(self, key: list[Any], work: Callable[[], Result], memory: dict[str, Any] | None = None) -> Result:
        """``work()``, or what it gave in an earlier run.

        Args:
            key: says which frames it works on. From the first step with other frames than before, all is done anew.
            memory: what ``work`` leaves on the device for the next step.
        """
        memory = {} if memory is None else memory
        if self._replayed is not None and self._replayed.steps[0][0] == key:
            return self._replay(self._replayed, memory)
        self._replayed = None
        result = work()
        self._steps.append([key, result])
        if time.monotonic() - self._saved_at >= SAVE_SECONDS:
            self._write(memory)
        return result

    def _replay(self, record: _Record, memory: dict[str, Any]) -> Any:
        key, result = record.steps.popleft()
        self._steps.append([key, result])
        memory.clear()
        if not record.steps:
            memory.update(tree_map_only(Tensor, lambda tensor: tensor.to(self._device), record.memory))
            self._end, self._steps = record.end, []
            self._replayed = self._read()
        return result

    def _read(self) -> _Record | None:
        """The next record, if it is there, whole and of this work."""
        try:
            with self._path.open("rb") as file:
                file.seek(self._end.offset)
                length, digest = int.from_bytes(file.read(_LENGTH_BYTES)), file.read(_DIGEST_BYTES)
                if length > os.fstat(file.fileno()).st_size:
                    return None
                end = self._end.after(payload := file.read(length))
            if end.digest != digest:
                return None
            steps, memory = unpack(payload, self._named_tuples)
        except (OSError, ValueError):
            return None
        return _Record(deque(steps), memory, end)

    def _write(self, memory: dict[str, Any]) -> None:
        payload = pack([self._steps, memory])
        end = self._end.after(payload)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.truncate(self._end.offset)  # what follows is stale or torn
            file.writelines([len(payload).to_bytes(_LENGTH_BYTES), end.digest, payload])
        self._end, self._steps, self._saved_at = end, [], time.monotonic()
