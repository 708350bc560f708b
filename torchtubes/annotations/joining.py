"""Several results of one video, made into one set of tubes in which each object has one box in a frame."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchtubes.annotations.repeats import (
    REPEAT_IOU,
    SAME_OBJECT_SHARE,
    are_drawn,
    displaced_by_drawn,
    follow_one_object,
)
from torchtubes.annotations.table import Annotations, Row
from torchtubes.io.results import Request
from torchtubes.sparse import SparseBoxes, fill_gaps, overlapping_pairs

_NEAR_MISS_IOU = 0.1  # boxes of two tubes of one object that overlap less have parted for different objects
_INTERPOLATED = Row(origin="interpolated", note="guessed, between the frames of its result")


def join(
    table: Annotations, min_score: float | None = None, apart: Callable[[Row], bool] = lambda _: False
) -> Annotations:
    """Where results repeat each other, one box is left, and a person's decision holds for all of them.

    Every tube keeps its place, with or without boxes. Those that are to stay ``apart`` neither lose nor gain any.
    """
    if len(table.results) > 1:
        table = _share_decisions(table)
        # What a result would have boxed in the frames that it skipped must not become background in them.
        unseen = _between_frames(table, ~table.judged("reject", min_score=min_score))
        merging = table.judged("keep", min_score=min_score) & ~table.where(apart) & (_results_of(table) >= 0)
        table = _merge(table, merging).with_derived(unseen, [_INTERPOLATED] * len(table))
    return _name_drawn_tubes(table, min_score)


def _results_of(table: Annotations) -> Tensor:
    """Tensor[K]: the place of each tube's result, or -1 for a tube that none has."""
    return table.tubes.ids.new_tensor([-1 if row.source_id is None else row.result for row in table.rows])


def _share_decisions(table: Annotations) -> Annotations:
    """A tube that nobody judged takes the decisions on the same object in another result, before its group's.

    A verdict holds only for the same command: people reject an extracted tube to let a discovered one replace it.
    """
    if not any(row.verdict or row.name for row in table.rows):
        return table
    tubes, rows, owners = table.tubes, list(table.rows), _results_of(table)
    commands = [Request.of(result.head.settings)[:2] for result in table.results]
    processed = [torch.isin(tubes.frames, result.head.frames) for result in table.results]
    boxes = table.boxes_of(owners >= 0)
    for place, other, repeats in _tube_pairs(boxes, *_matches(boxes, owners)):
        heir, judged = rows[place], table.rows[other]
        if repeats < SAME_OBJECT_SHARE * int(processed[judged.result][tubes.of_tube(place).columns].sum()):
            continue
        rows[place] = heir = _named_after(heir, judged)
        if commands[heir.result] == commands[judged.result]:
            verdict, rejected = heir.own_verdict or judged.own_verdict, heir.group_rejected or judged.group_rejected
            rows[place] = replace(heir, own_verdict=verdict, group_rejected=rejected)
    return replace(table, rows=rows)


def _name_drawn_tubes(table: Annotations, min_score: float | None) -> Annotations:
    """A drawn tube with no class takes that of the tube whose boxes it displaces."""
    if not any(row.handmade and not row.name for row in table.rows):
        return table
    kept, rows = table.boxes_of(table.judged("keep", min_score=min_score)), list(table.rows)
    for displaced, drawn, _ in _tube_pairs(kept, *displaced_by_drawn(kept, table)):
        rows[drawn] = _named_after(rows[drawn], table.rows[displaced])
    return replace(table, rows=rows)


def _named_after(heir: Row, other: Row) -> Row:
    return replace(heir.named_after(other), group_name=heir.group_name or other.group_name)


def _merge(table: Annotations, merging: Tensor) -> Annotations:
    """Of two boxes on one object, the better tube's stays. That tube takes over the rest of the other."""
    tubes, ranks, boxes = table.tubes, _ranks(table), table.boxes_of(merging)
    worse, better = _matches(boxes, _results_of(table))
    same = follow_one_object(tubes, boxes.rows[worse], boxes.rows[better])
    counts = same | ~table.where(lambda row: row.is_vouched_for)[boxes.rows[worse]]
    misses = _near_misses(boxes, boxes.rows[worse[same]], boxes.rows[better[same]], len(table))
    pairs = torch.cat([(worse * len(boxes) + better)[counts], misses]).unique()
    worse, better = pairs // max(len(boxes), 1), pairs % max(len(boxes), 1)
    loses = (ranks[boxes.rows[worse]] > ranks[boxes.rows[better]]) & ~are_drawn(boxes, table)[worse]
    loses &= ~torch.isin(better, worse[loses])  # a box that goes itself displaces none
    worse, better = worse[loses], better[loses]
    rest = boxes[torch.ones_like(boxes.rows, dtype=torch.bool).index_fill_(0, worse, False)]

    columns = list(rest.columns.split(rest.rows.bincount(minlength=len(table)).tolist()))
    heirs, rows = torch.arange(len(table), device="cpu"), list(table.rows)
    for place, other, _ in _tube_pairs(boxes, worse, better):
        heir = int(heirs[other])
        free = heirs[place] == place != heir and rows[place].name in (None, rows[heir].name)
        if free and not torch.isin(columns[place], columns[heir]).any():
            columns[heir] = torch.cat([columns[heir], columns[place]])
            heirs[heirs == place] = heir
            handmade, absent = rows[heir].handmade or rows[place].handmade, rows[heir].absent | rows[place].absent
            rows[heir] = replace(rows[heir], handmade=handmade, absent=absent)
    return replace(table, rows=rows).with_boxes(replace(rest, rows=heirs[rest.rows]), table.boxes_of(~merging))


def _ranks(table: Annotations) -> Tensor:
    """Tensor[K], 0 for the best: a tube that a person edited, then kept, then marked, and then by score."""
    bonus = [8 * row.handmade + 4 * (row.verdict == "keep") + 2 * row.marked for row in table.rows]
    return (table.tubes.scores + table.tubes.scores.new_tensor(bonus)).argsort(descending=True, stable=True).argsort()


def _between_frames(table: Annotations, chosen: Tensor) -> SparseBoxes:
    """The ``chosen`` tubes' boxes, interpolated into the frames that only other results processed."""
    frames, parts, owners = table.tubes.frames, [], _results_of(table)
    for place, result in enumerate(table.results):
        own = table.boxes_of(chosen & (owners == place))
        steps = torch.searchsorted(result.head.frames, frames[own.columns], right=True)
        parts.append(fill_gaps(own, frames, steps.diff() == 1))
    return SparseBoxes.concatenate(parts)


def _matches(boxes: SparseBoxes, owners: Tensor) -> tuple[Tensor, Tensor]:
    """The places of boxes from two results that are each other's closest, in both orders."""
    first, second, overlap = overlapping_pairs(boxes, boxes, REPEAT_IOU)
    first_owner, second_owner = owners[boxes.rows[first]], owners[boxes.rows[second]]
    mutual = first_owner != second_owner
    for box, other_result in (first, second_owner), (second, first_owner):
        _, groups = (other_result * len(boxes) + box).unique(return_inverse=True)
        mutual &= overlap == torch.zeros_like(overlap).scatter_reduce(0, groups, overlap, "amax")[groups]
    return first[mutual], second[mutual]


def _near_misses(boxes: SparseBoxes, rows: Tensor, others: Tensor, count: int) -> Tensor:
    """All the overlaps of tubes that follow one object, as either has a poor box now and then. A pair is one number."""
    one, another, _ = overlapping_pairs(boxes, boxes, _NEAR_MISS_IOU)
    near = torch.isin(boxes.rows[one] * count + boxes.rows[another], rows * count + others)
    return (one * len(boxes) + another)[near]


def _tube_pairs(boxes: SparseBoxes, first: Tensor, second: Tensor) -> list[tuple[int, int, int]]:
    """The rows of each two tubes whose boxes are paired, with the number of those pairs, the highest first."""
    count = int(boxes.rows.max()) + 1 if len(boxes) else 1
    pairs, repeats = (boxes.rows[first] * count + boxes.rows[second]).unique(return_counts=True)
    order = repeats.argsort(descending=True, stable=True)
    return [(*divmod(pair, count), n) for pair, n in zip(pairs[order].tolist(), repeats[order].tolist(), strict=True)]
