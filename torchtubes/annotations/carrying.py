"""Carrying a person's decisions on a video over to a new result of it, in another folder."""

import os
import uuid
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path

from torchtubes.annotations import edits as ops
from torchtubes.annotations.ignoring import Region
from torchtubes.annotations.journal import FILE_NAME, Action, Journal
from torchtubes.annotations.replay import tube_keys, video_key
from torchtubes.annotations.samples import Verdict
from torchtubes.io.results import result_name
from torchtubes.tubes import Tubes

_open_journal = lru_cache(maxsize=1)(Journal)  # so that its lines are parsed once, not once for each video


def carry_decisions(
    folder: str | os.PathLike[str],
    result: str | os.PathLike[str],
    *,
    verdicts: Mapping[int, Verdict],
    names: Mapping[int, str],
    regions: Mapping[str, Region],
    handmade: Collection[int] = (),
    complete_frames: Collection[int] = (),
) -> None:
    """Records decisions on the saved ``result`` in the journal of ``folder``, which holds it. Ids are the result's.

    They replace all that was carried over for the video before, and give way to edits made in ``folder`` itself.
    The same decisions on the same tubes add nothing. The arguments mean what they do in ``CorrectedVideo``.
    """
    tubes = Tubes.load(result)
    video, name = video_key(tubes.video, result), result_name(result, folder)
    rows, keys = {tube_id: row for row, tube_id in enumerate(tubes.ids.tolist())}, tube_keys(tubes)

    edits: list[ops.AnyEdit] = [
        ops.Ignore(video=video, target=key, box=list(map(float, box)), first=first, last=last)
        for key, (box, first, last) in sorted(regions.items())
    ]
    if len(complete_frames):
        edits.append(ops.Complete(video=video, target="complete", frames=sorted(complete_frames)))
    for tube_id in sorted({*verdicts, *names, *handmade}):
        target, seen = keys[rows[tube_id]], _sighting(tubes, rows[tube_id])
        if tube_id in verdicts:
            edits.append(ops.Judge(video=video, result=name, target=target, seen=seen, verdict=verdicts[tube_id]))
        if tube_id in names:
            edits.append(ops.Name(video=video, result=name, target=target, seen=seen, name=names[tube_id]))
        if tube_id in handmade:  # placing no box changes none, and marks them as a person's
            edits.append(ops.Place(video=video, result=name, target=target, seen=seen, frames=[], boxes=[]))

    journal = _open_journal(Path(folder).resolve() / FILE_NAME)
    journal.refresh()
    earlier = next((action.edits for action in reversed(journal.actions.values()) if action.carries == video), [])
    if edits != earlier:
        journal.append(Action(id=uuid.uuid4().hex, title="Carry over the earlier review", edits=edits, carries=video))


def _sighting(tubes: Tubes, row: int) -> ops.Sighting:
    own, tube_id = tubes.of_tube(row), int(tubes.ids[row])
    if not len(own):
        return ops.Sighting(id=tube_id)
    middle = len(own) // 2
    box = [round(value, 2) for value in own.boxes[middle].tolist()]
    return ops.Sighting(id=tube_id, frame=int(tubes.frames[own.columns[middle]]), box=box)
