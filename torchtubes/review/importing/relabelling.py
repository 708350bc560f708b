"""Another tool's boxes for one video, as edits. The boxes are taken as they are; only their tubes are worked out."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator

import torch
from torch import Tensor

from torchtubes.annotations.edits import Edit, Ignore, LabelledTube, Relabel
from torchtubes.annotations.selection import DEFAULT_CLASS
from torchtubes.export.bundle import Label
from torchtubes.ops.boxes import iou
from torchtubes.ops.matching import greedy_match
from torchtubes.review.importing.painted import without_painted
from torchtubes.review.video import ReviewedVideo, Role
from torchtubes.sparse import SparseBoxes

_SAME_OBJECT_IOU = 0.3

_Chain = tuple[Hashable, str]  # what ties boxes together over time, and their class


def relabel(video: ReviewedVideo, frames: dict[int, list[Label]]) -> list[Edit]:
    """``frames`` holds all the labels of some processed frames, in the video's pixels."""
    frames, painted = without_painted(video, frames)
    objects = {frame: [label for label in labels if not label.ignored] for frame, labels in frames.items()}
    # What was ignored was painted out, so nobody has deleted it. A tube that is only partly so keeps those boxes.
    hidden, shown = (_in_frames(video, role, frames) for role in ("ignored", "label"))
    painted |= {video.keys[row] for row in set(hidden.rows.tolist()) - set(shown.rows.tolist())}
    hidden = hidden[torch.isin(hidden.rows, shown.rows)]
    tubes = {tube.key: tube for tube in _tubes(video, objects)}
    for row in hidden.rows.unique().tolist():
        own, key = hidden[hidden.rows == row], video.keys[row]
        tube = tubes.get(key) or LabelledTube(key=key, name=video.table.rows[row].own_name, frames=[], boxes=[])
        boxes = dict(zip(video.tubes.frames[own.columns].tolist(), own.boxes.tolist(), strict=True))
        boxes = dict(sorted((boxes | dict(zip(tube.frames, tube.boxes, strict=True))).items()))
        tubes[key] = tube.model_copy(update={"frames": [*boxes], "boxes": [*boxes.values()]})
    spared = [key for key, own in zip(video.keys, video.verdicts, strict=True) if own == "doubtful" or key in painted]
    edit = Relabel(video=video.key, target=_new_key(), frames=list(frames), tubes=[*tubes.values()], spared=spared)
    return [edit, *_regions(video, frames)]


def _in_frames(video: ReviewedVideo, role: Role, frames: Iterable[int]) -> SparseBoxes:
    boxes = video.tubes.sparse[video.has_role(role)]
    return boxes[torch.isin(video.tubes.frames[boxes.columns], torch.tensor([*frames]))]


def says_class(name: str) -> bool:
    """The default class says nothing: a MOT export gives it to every tube of a video with several classes."""
    return name not in ("", DEFAULT_CLASS)


def _tubes(video: ReviewedVideo, frames: dict[int, list[Label]]) -> Iterator[LabelledTube]:
    chains, votes = _chains(video, frames)
    closest: dict[_Chain, int] = {}
    owners: dict[int, _Chain] = {}

    def renames_others(chain: _Chain, row: int) -> bool:
        """Whether taking the tube would change a class that a person gave, in frames that were not imported."""
        own = set(video.tubes.frames[video.tubes.of_tube(row).columns].tolist())
        return says_class(chain[1]) and video.table.rows[row].name not in (None, chain[1]) and not own <= frames.keys()

    for (chain, row), _ in votes.most_common():
        # A tube that is not marked ``keep`` would give way to boxes that overlap it, so its boxes start a new one.
        if closest.setdefault(chain, row) == row and video.tubes.keep[row] and not renames_others(chain, row):
            owners.setdefault(row, chain)
    keys = {chain: video.keys[row] for row, chain in owners.items()}
    for chain, boxes in chains.items():
        inherited = None
        if chain in closest:  # a tube that goes on stays in its group, whose name may yet change
            known = video.table.rows[closest[chain]]
            inherited = known.own_name if chain in keys else known.name
        stays = not says_class(chain[1]) or (chain in closest and chain[1] == video.names[closest[chain]])
        name = inherited if stays else chain[1]
        yield LabelledTube(key=keys.get(chain) or _new_key(), name=name, frames=[*boxes], boxes=[*boxes.values()])


def _chains(
    video: ReviewedVideo, frames: dict[int, list[Label]]
) -> tuple[dict[_Chain, dict[int, list[float]]], Counter[tuple[_Chain, int]]]:
    """The boxes of each object, and how many of them lie on each of the video's tubes.

    Boxes belong together by the tool's track, else by the tube that they lie on, else by the frame before.
    """
    chains: dict[_Chain, dict[int, list[float]]] = defaultdict(dict)
    votes = Counter[tuple[_Chain, int]]()
    kept = torch.tensor([verdict == "keep" for verdict in video.verdicts], dtype=torch.bool)
    earlier_boxes, earlier_ties = torch.zeros(0, 4), list[Hashable]()
    columns = torch.searchsorted(video.tubes.frames, torch.tensor(list(frames))).tolist()
    for column, (frame, labels) in zip(columns, frames.items(), strict=True):
        boxes, present = boxes_of(labels), video.tubes.in_frame(column)
        present = present[kept[present.rows]]
        rows = {place: int(present.rows[other]) for place, other in pair_boxes(boxes, present.boxes).items()}
        before = pair_boxes(boxes, earlier_boxes)
        ties: list[Hashable] = []
        for place, label in enumerate(labels):
            choices = [
                label.track is not None and ("track", label.track),
                place in rows and ("tube", rows[place]),
                place in before and earlier_ties[before[place]],
                ("new", frame, place),
            ]
            ties.append(tie := next(tie for tie in choices if tie and tie not in ties))
            chains[tie, label.name][frame] = list(label.box)
            if place in rows:
                votes[(tie, label.name), rows[place]] += 1
        earlier_boxes, earlier_ties = boxes, ties
    return chains, votes


def _regions(video: ReviewedVideo, frames: dict[int, list[Label]]) -> list[Ignore]:
    """One region for as long as a box stays the same from each imported frame to the next."""
    regions: list[Ignore] = []
    running: dict[tuple[float, ...], Ignore] = {}
    for frame, labels in frames.items():
        earlier, running = running, {}
        for box in dict.fromkeys(label.box for label in labels if label.ignored):
            if box not in earlier:
                regions.append(Ignore(video=video.key, target=_new_key(), box=list(box), first=frame))
            running[box] = earlier.get(box) or regions[-1]
            running[box].last = frame
    return regions


def pair_boxes(boxes: Tensor, others: Tensor) -> dict[int, int]:
    """For the place of a box, that of the one among ``others`` on the same object."""
    overlap = iou(boxes[:, None], others)
    places, partners = greedy_match(overlap * (overlap >= _SAME_OBJECT_IOU))
    return dict(zip(places.tolist(), partners.tolist(), strict=True))


def boxes_of(labels: list[Label]) -> Tensor:
    return torch.tensor([label.box for label in labels], dtype=torch.float32).reshape(-1, 4)


def _new_key() -> str:
    return uuid.uuid4().hex[:16]
