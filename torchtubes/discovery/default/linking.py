"""Joining the trails of look-alikes that were hidden for a while, and were then found as new."""

import torch
from torch import Tensor

from torchtubes.discovery.patches import crop
from torchtubes.discovery.trails import Trail
from torchtubes.ops.boxes import enlarge
from torchtubes.tracking.association import Detections, link_detections

_BANDS = 3
_MAX_GAP = 48  # frames
_MAX_COST = 6.0


def band_colours(image: Tensor, boxes: Tensor) -> Tensor:
    """The mean colour of the middle of each box, in bands from top to bottom, as Tensor[K, 3 · bands]."""
    return crop(image[:3], enlarge(boxes, 0.6), (_BANDS, 1), oversample=6).flatten(1)


def join_trails(embeddings: dict[Trail, list[float]], first: int, step: int) -> None:
    """Links trails by their boxes in the frames ``first``, ``first + step`` and so on. The earlier takes the later."""
    trails = [trail for trail in embeddings if len(trail) and not trail.unlike]
    if len(trails) < 2:
        return
    numbers, boxes, scores = map(torch.cat, zip(*(trail.table() for trail in trails), strict=True))
    owners = torch.repeat_interleave(numbers.new_tensor([len(trail) for trail in trails]))
    times = (numbers - first) // step
    order = times.argsort(stable=True)
    order = order[times[order] >= 0]
    owners = owners[order]
    by_trail = owners.argsort(stable=True)
    known = torch.stack([by_trail[:-1], by_trail[1:]])[:, owners[by_trail].diff() == 0]
    colours = boxes.new_tensor([embeddings[trail] for trail in trails])[owners]
    labels = link_detections(
        Detections(times[order], boxes[order], scores[order], colours, None), _MAX_GAP, _MAX_COST, known
    )

    heads: dict[int, Trail] = {}
    for row, label in dict(zip(owners.tolist(), labels.tolist(), strict=True)).items():  # in order of their start
        if (head := heads.setdefault(label, trails[row])) is not trails[row]:
            head.absorb(trails[row], 1 if step > 0 else -1)
