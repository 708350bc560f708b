"""Results of `learn` whose source is gone. Left among the others, they would be exported with them."""

import re
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path

from torchtubes.annotations.journal import History, covering_journals
from torchtubes.annotations.table import video_key
from torchtubes.batch.resume import read_record, reviewed_tubes
from torchtubes.errors import InputError
from torchtubes.io.results import RESULT_SUFFIX, result_name
from torchtubes.tubes import Tubes


def set_aside_stale(out: Path, sources: Mapping[str, Path], command: str, note: Callable[[str], None]) -> None:
    """Renames the results of ``command`` that none of ``sources``, by name, gives. Reviewed ones stay."""
    for path in sorted(out.rglob(f"[!.]*{RESULT_SUFFIX}")):
        record = read_record(path)
        if not (record and record.request and record.request.command == command):
            continue
        if _has_source(result_name(path, out), record.fingerprint, sources):
            continue
        if _may_be_reviewed(path):
            note(f"{path} has lost its source, and stays because it has been reviewed. Delete it to leave it out.")
        else:
            aside = path.rename(path.with_name(f"{path.name}.{uuid.uuid4().hex[:4]}.stale"))
            note(f"{path} has lost its source, and is set aside as {aside.name}.")


def _has_source(name: str, fingerprint: str, sources: Mapping[str, Path]) -> bool:
    """A source that does not say which video is its own may be this one's."""
    if name in sources:
        source = read_record(sources[name])
        if source is None or source.fingerprint in ("", "None", fingerprint):
            return True
    plain = re.sub(r"-[0-9a-f]{8}$", "", name)  # it got a suffix if its name was taken
    return plain != name and _has_source(plain, fingerprint, sources)


def _may_be_reviewed(path: Path) -> bool:
    try:
        tubes = Tubes.load(path)
        edited = History(covering_journals([path])).edited_tubes(video_key(tubes.video, path))
        return bool(edited or reviewed_tubes(path, tubes))
    except InputError:
        return True
