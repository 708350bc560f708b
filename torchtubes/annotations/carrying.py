"""Carrying a person's decisions on a video over to a new result of it, in another folder."""

import uuid
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from torchtubes.annotations import edits as ops
from torchtubes.annotations.journal import FILE_NAME, Action, Journal
from torchtubes.annotations.table import Annotations
from torchtubes.tubes import Tubes

_open_journal = lru_cache(maxsize=1)(Journal)  # so that its lines are parsed once, not once for each video


def carry_decisions(folder: Path, table: Annotations) -> None:
    """Records the decisions in ``table``, which is of one result in ``folder``, in that folder's journal.

    They replace all that was carried over for the video before, and give way to edits made in ``folder`` itself.
    The same decisions on the same tubes add nothing.
    """
    edits, journal = list(_as_edits(table)), _open_journal(folder.resolve() / FILE_NAME)
    journal.refresh()
    earlier = next((action.edits for action in reversed(journal.actions.values()) if action.carries == table.key), [])
    if edits != earlier:
        title = "Carry over the earlier review"
        journal.append(Action(id=uuid.uuid4().hex, title=title, edits=edits, carries=table.key))


def _as_edits(table: Annotations) -> Iterator[ops.AnyEdit]:
    video = table.key
    for key, (box, first, last) in sorted(table.regions.items()):
        yield ops.Ignore(video=video, target=key, box=list(map(float, box)), first=first, last=last)
    if table.complete_frames:
        yield ops.Complete(video=video, target="complete", frames=sorted(table.complete_frames))
    for place, row in enumerate(table.rows):
        if not (row.own_verdict or row.own_name or row.accepted_name or row.handmade or row.absent):
            continue
        seen = _sighting(table.tubes, place)
        tube: dict[str, Any] = {"video": video, "result": table.name, "target": row.key, "seen": seen}
        if row.own_verdict:
            yield ops.Judge(**tube, verdict=row.own_verdict)
        if row.own_name:
            yield ops.Name(**tube, name=row.own_name)
        elif row.accepted_name:
            yield ops.Name(**tube, name=row.accepted_name, suggested=True)
        if row.handmade:  # placing no box changes none, and marks them as a person's
            yield ops.Place(**tube, frames=[], boxes=[])
        if row.absent:
            yield ops.Complete(**tube, frames=sorted(row.absent))


def _sighting(tubes: Tubes, row: int) -> ops.Sighting:
    own, tube_id = tubes.of_tube(row), int(tubes.ids[row])
    if not len(own):
        return ops.Sighting(id=tube_id)
    middle = len(own) // 2
    box = [round(value, 2) for value in own.boxes[middle].tolist()]
    return ops.Sighting(id=tube_id, frame=int(tubes.frames[own.columns[middle]]), box=box)
