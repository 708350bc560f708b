"""The review file: a reader's verdicts and class names for tubes, as the report saves them."""

import hashlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, get_args

from torchtubes.errors import InputError
from torchtubes.io.results import folder_of
from torchtubes.samples import Verdict
from torchtubes.tubes import Tubes

FORMAT = 1
FILE_NAME = "review.json"


@dataclass(frozen=True, kw_only=True)
class Decision:
    tube_id: int
    digest: str | None = None  # of the tube that the reader saw; None, in a scripted file, trusts the id
    verdict: Verdict | None = None
    class_name: str | None = None


def default_review(results: Path) -> Path:
    return folder_of(results) / FILE_NAME


def tube_digests(tubes: Tubes) -> list[str]:
    """For each tube, a name that changes when its boxes do. An id alone can mean another object after a new run."""
    digests = []
    for own in map(tubes.of_tube, range(len(tubes))):
        digest = hashlib.sha256(str(tubes.video.fingerprint).encode())
        digest.update(tubes.frames[own.columns].numpy().tobytes() + own.boxes.numpy().tobytes())
        digests.append(digest.hexdigest()[:16])
    return digests


@dataclass(frozen=True)
class Review:
    """Decisions by result name, and the files that they came from."""

    paths: list[Path]
    videos: dict[str, list[Decision]]
    unplaced: dict[str, Decision]  # by digest: of results renamed or removed since

    @classmethod
    def load(cls, results: Path, names: Collection[str], path: str | os.PathLike[str] | None = None) -> Self:
        """Reads ``path``, or else every ``review.json`` that covers the results ``names`` in ``results``."""
        files = _covering(folder_of(results).resolve(), names) if path is None else {Path(path): _read(Path(path))}
        videos = {name: decisions for file in files.values() for name, decisions in file.items()}
        absent = videos.keys() - set(names)
        return cls(list(files), videos, {d.digest: d for name in sorted(absent) for d in videos[name] if d.digest})

    def match(self, name: str, tubes: Tubes) -> tuple[dict[int, Decision], list[Decision]]:
        """The decisions that apply to a result, by its tube ids, and those whose tubes it no longer has."""
        if name not in self.videos and not self.unplaced:
            return {}, []
        ids, digests = tubes.ids.tolist(), tube_digests(tubes)
        id_of, digest_of = dict(zip(digests, ids, strict=True)), dict(zip(ids, digests, strict=True))
        matched = {tube_id: self.unplaced[digest] for digest, tube_id in id_of.items() if digest in self.unplaced}
        stale = []
        for decision in self.videos.get(name, []):
            if decision.tube_id in digest_of and decision.digest in (None, digest_of[decision.tube_id]):
                matched[decision.tube_id] = decision
            elif decision.digest in id_of:
                matched[id_of[decision.digest]] = decision
            else:
                stale.append(decision)
        return matched, stale


def _covering(folder: Path, names: Collection[str]) -> dict[Path, dict[str, list[Decision]]]:
    """The reviews in, above and below ``folder``, oldest first, with their videos named from ``folder``.

    So a review of ``results`` holds for ``results/day1``, and the other way round.
    """
    homes = {folder, *folder.parents, *(folder / parent for name in names for parent in Path(name).parents)}
    paths = [path for home in sorted(homes) if (path := home / FILE_NAME).is_file()]
    files = {}
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        try:
            named = {path.parent / name: decisions for name, decisions in _read(path).items()}
        except InputError:
            if path.parent in folder.parents:  # another program's file, outside the results
                continue
            raise
        inside = {p.relative_to(folder).as_posix(): d for p, d in named.items() if p.is_relative_to(folder)}
        if inside or path.parent == folder:
            files[path] = inside
    return files


def _read(path: Path) -> dict[str, list[Decision]]:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"it has format {document['format']} and this version reads format {FORMAT}")
        return {name: [_decision(entry) for entry in entries] for name, entries in document["videos"].items()}
    except OSError as error:
        raise InputError(f"Cannot read the review {path}: {error.strerror}.") from error
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a usable review file: {cause}.") from error


def _decision(entry: dict[str, Any]) -> Decision:
    if unknown := entry.keys() - {"id", "digest", "verdict", "class"}:
        raise ValueError(f"a tube has the field {min(unknown)!r}, not one of 'id', 'digest', 'verdict' and 'class'")
    verdict = entry.get("verdict")
    if verdict is not None and verdict not in get_args(Verdict):
        raise ValueError(f"the verdict {verdict!r} is not one of {', '.join(get_args(Verdict))}")
    class_name = (entry.get("class") or "").strip() or None
    return Decision(tube_id=int(entry["id"]), digest=entry.get("digest"), verdict=verdict, class_name=class_name)
