"""Another tool's boxes for one video, as edits. The boxes are taken as they are; only their tubes are worked out."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import torch
from torch import Tensor

from torchtubes.annotations.edits import Edit, Ignore, LabelledTube, Relabel
from torchtubes.annotations.ignoring import IGNORED_SHARE
from torchtubes.annotations.samples import DEFAULT_CLASS
from torchtubes.annotations.unsure import grown
from torchtubes.export.bundle import Label
from torchtubes.ops.boxes import area, clip, intersection, iou
from torchtubes.ops.matching import greedy_match
from torchtubes.review.video import ReviewedVideo

_SAME_OBJECT_IOU = 0.3
_SAME_REGION_IOU = 0.95

_Chain = tuple[Hashable, str]  # what ties boxes together over time, and their class


def relabel(video: ReviewedVideo, frames: dict[int, list[Label]]) -> list[Edit]:
    """``frames`` holds all the labels of some processed frames, in the video's pixels."""
    frames = {frame: _without_known_regions(video, frame, frames[frame]) for frame in sorted(frames)}
    objects = {frame: [label for label in labels if not label.ignored] for frame, labels in frames.items()}
    tubes = list(_tubes(video, objects))
    spared = [key for key, verdict in zip(video.keys, video.verdicts, strict=True) if verdict == "doubtful"]
    edit = Relabel(video=video.key, target=_new_key(), frames=list(frames), tubes=tubes, spared=spared)
    return [edit, *_regions(video, frames)]


def _without_known_regions(video: ReviewedVideo, frame: int, labels: list[Label]) -> list[Label]:
    """An export marks each region, the boxes in it, and unsure boxes. A tool may hand one back as an ordinary box."""
    known = [region.box for region in video.corrected.regions.values() if region.covers(torch.tensor(frame))]
    regions = clip(torch.tensor(known).reshape(-1, 4), video.tubes.video.height, video.tubes.video.width)
    boxes = _boxes(labels)[:, None]
    inside = (intersection(boxes, regions) >= IGNORED_SHARE * area(boxes)).any(1).tolist()
    column = int(torch.searchsorted(video.tubes.frames, frame))
    unsure = grown(video.unsure_boxes[video.unsure_boxes.columns == column], video.tubes.video)
    copies = (iou(boxes, torch.cat([regions, unsure.boxes])) >= _SAME_REGION_IOU).any(1).tolist()
    found = zip(labels, inside, copies, strict=True)
    return [label for label, is_inside, is_copy in found if not is_copy and not (label.ignored and is_inside)]


def _tubes(video: ReviewedVideo, frames: dict[int, list[Label]]) -> Iterator[LabelledTube]:
    chains, votes = _chains(video, frames)
    closest: dict[_Chain, int] = {}
    owners: dict[int, _Chain] = {}
    for (chain, row), _ in votes.most_common():
        # A tube that is not marked ``keep`` would give way to boxes that overlap it, so its boxes start a new one.
        if closest.setdefault(chain, row) == row and video.tubes.keep[row]:
            owners.setdefault(row, chain)
    keys = {chain: video.keys[row] for row, chain in owners.items()}
    by_group = [tube_id in video.corrected.stack.named_by_group for tube_id in video.tubes.ids.tolist()]
    for chain, boxes in chains.items():
        # The default class says nothing: a MOT export gives it to every tube of a video with several classes.
        inherited = video.given_names[closest[chain]] if chain in closest else None
        if chain in keys and by_group[closest[chain]]:
            inherited = None  # it stays in its group, whose name may yet change
        name = inherited if chain[1] in ("", DEFAULT_CLASS) else chain[1]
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
        boxes, present = _boxes(labels), video.tubes.in_frame(column)
        present = present[kept[present.rows]]
        rows = {place: int(present.rows[other]) for place, other in _pairs(boxes, present.boxes).items()}
        before = _pairs(boxes, earlier_boxes)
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


def _pairs(boxes: Tensor, others: Tensor) -> dict[int, int]:
    overlap = iou(boxes[:, None], others)
    places, partners = greedy_match(overlap * (overlap >= _SAME_OBJECT_IOU))
    return dict(zip(places.tolist(), partners.tolist(), strict=True))


def _boxes(labels: list[Label]) -> Tensor:
    return torch.tensor([label.box for label in labels]).reshape(-1, 4)


def _new_key() -> str:
    return uuid.uuid4().hex[:16]
