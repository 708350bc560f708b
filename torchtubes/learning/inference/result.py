"""From tracks to a result."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.io.video import read_frames
from torchtubes.learning.model.groups import Groups
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.ops.boxes import area, clip
from torchtubes.runtime.precision import run_finite
from torchtubes.sparse import best_of_each
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.window import KEEP_SCORE
from torchtubes.tracking.tracks import Tracks
from torchtubes.tubes import Tubes
from torchtubes.version import __version__

MIN_TUBE_SCORE = 0.1  # tubes that score less would only pile up in a long video's result


def with_all_embeddings(tracks: Tracks, wanted: Tensor, reading: Reading, network: DetectorNetwork) -> Tracks:
    """Embeds one box of each ``wanted`` track that lies between the searched frames, so that it gets a group."""
    info, embeddings = reading.video.info, tracks.embeddings.clone()
    unseen = tracks.boxes_of(wanted & ~embeddings.any(1))
    unseen = unseen[best_of_each(unseen.rows, area(unseen.boxes))]
    assert info.path is not None and reading.size is not None
    numbers, (rows, columns) = torch.tensor(reading.indices)[unseen.columns], reading.size
    growth = torch.tensor([columns / info.width, rows / info.height] * 2)
    for number, frame in read_frames(info.path, numbers.tolist()) if len(unseen) else ():
        own, pixels = unseen[numbers == number], resize(frame[None].to(network.object_test.device), [rows, columns])
        tokens = run_finite(network.backbone, "DINOv2", pixels)
        embeddings[own.rows] = network.embed(tokens, (own.boxes * growth)[None].to(tokens.device))[0].cpu()
    return tracks._replace(embeddings=embeddings)


def tubes_of(
    tracks: Tracks, groups: Groups, reading: Reading, settings: dict[str, Any], preferred: Tensor | bool = False
) -> Tubes:
    """In the order of ``tracks``, whose places are the ids less 1.

    Each joins the nearest of its ``preferred`` groups (bool Tensor[K, G]), or with none, of all.
    """
    info, boxes, ids = reading.video.info, tracks.boxes, torch.arange(1, len(tracks.scores) + 1)
    likeness, seen = groups.likeness(tracks.embeddings.to(groups.centres.device)).cpu(), tracks.embeddings.any(1)
    nearest = (likeness + 3 * preferred).argmax(1)  # cosines differ by 2 at most
    return Tubes.from_boxes(
        boxes.rows,
        boxes.columns,
        clip(boxes.boxes, info.height, info.width),
        boxes.box_scores,
        scores=tracks.scores,
        keep=tracks.scores >= KEEP_SCORE,
        ids=ids,
        frames=torch.tensor(reading.indices, dtype=torch.int64),
        timestamps=torch.tensor(reading.timestamps, dtype=torch.float64) if reading.timestamps else None,
        groups=dict(zip(ids[seen].tolist(), nearest[seen].tolist(), strict=True)),
        video=info,
        settings=settings | {"version": __version__, "device": str(groups.centres.device)},
    )


def ranked(tubes: Tubes, wanted: Tensor) -> tuple[Tubes, dict[int, int]]:
    """The ``wanted`` tubes (Tensor[K]), best first and numbered from 1, and the new id for each old one."""
    order = tubes.scores.argsort(descending=True, stable=True)
    tubes = tubes[order[wanted[order]]]
    new_ids = {old: new for new, old in enumerate(tubes.ids.tolist(), 1)}
    groups = {new_ids[old]: group for old, group in tubes.groups.items() if old in new_ids}
    return replace(tubes, ids=torch.arange(1, len(tubes) + 1), groups=groups), new_ids
