"""Which of two kept boxes on one object is left out.

One frame cannot tell a repeat from two objects that overlap, so a person's word falls only to a tube that agrees with
theirs for most of the time. A box that they drew or imported never falls.
"""

import torch
from torch import Tensor

from torchtubes.annotations.table import Annotations
from torchtubes.sparse import SparseBoxes, best_of_each, overlapping_pairs, overlaps_any
from torchtubes.tracking.tracks import REPEAT_IOU
from torchtubes.tubes import Tubes

_LOOSE_IOU, _PLAIN_IOU = 0.3, 0.8
_LASTING = 3  # frames. In fewer, only boxes that are plainly the same tell of one object
SAME_OBJECT_SHARE = 0.5  # of two tubes' common frames, in which their boxes must repeat each other


def follow_one_object(tubes: Tubes, rows: Tensor, others: Tensor) -> Tensor:
    """For each pair of boxes that repeat each other, given by their tubes' rows, whether those show one object."""
    pairs, inverse, repeats = (rows * len(tubes) + others).unique(return_inverse=True, return_counts=True)
    both = (map(tubes.of_tube, divmod(pair, len(tubes))) for pair in pairs.tolist())
    common = repeats.new_tensor([int(torch.isin(one.columns, other.columns).sum()) for one, other in both])
    return (repeats >= SAME_OBJECT_SHARE * common)[inverse]


def are_drawn(boxes: SparseBoxes, table: Annotations) -> Tensor:
    """Tensor[N]: which of the table's ``boxes`` a person drew, moved or imported. Those score 1, also after `learn`."""
    return table.where(lambda row: row.handmade)[boxes.rows] & (boxes.box_scores == 1)


def displaced_by_drawn(kept: SparseBoxes, table: Annotations) -> tuple[Tensor, Tensor]:
    """The places in ``kept`` of the boxes that give way to one of a drawn tube, and of those drawn ones."""
    is_drawn, count = are_drawn(kept, table), len(table)
    drawn_tubes = 2 * kept.rows[is_drawn].bincount(minlength=count) > kept.rows.bincount(minlength=count)
    drawn, found = (is_drawn & drawn_tubes[kept.rows]).nonzero()[:, 0], (~is_drawn).nonzero()[:, 0]
    own, theirs, overlap = overlapping_pairs(kept[drawn], kept[found], REPEAT_IOU)
    closest = best_of_each(own, overlap)
    redundant = _stays_on(kept[found], kept[drawn], count) & ~table.where(lambda row: row.is_vouched_for)
    drawn, found = drawn[own[closest]], found[theirs[closest]]
    rows, others = kept.rows[drawn], kept.rows[found]
    is_plain = (others.bincount(minlength=count)[others] >= _LASTING) | (overlap[closest] >= _PLAIN_IOU)
    same = (redundant[others] | follow_one_object(table.tubes, rows, others)) & is_plain
    same &= ~named_apart(table, rows, others)
    return found[same], drawn[same]


def named_apart(table: Annotations, rows: Tensor, others: Tensor) -> Tensor:
    """For pairs of tubes, whether a person has given them different classes, as to a rider and a bicycle."""
    numbers = {name: number for number, name in enumerate([None, *{row.own_name for row in table.rows} - {None}])}
    names = rows.new_tensor([numbers[row.own_name] for row in table.rows])
    return (names[rows] * names[others] > 0) & (names[rows] != names[others])


def _stays_on(found: SparseBoxes, drawn: SparseBoxes, count: int) -> Tensor:
    """Tensor[count]: the tubes that mostly lie on some drawn box, as a loose one or one that changes objects does."""
    found = found[torch.isin(found.columns, drawn.columns)]
    on_drawn = found.rows[overlaps_any(found, drawn, _LOOSE_IOU)].bincount(minlength=count)
    return on_drawn > SAME_OBJECT_SHARE * found.rows.bincount(minlength=count)


def without_repeats(kept: SparseBoxes, table: Annotations) -> SparseBoxes:
    """Drawn boxes come first, then those of tubes marked ``keep``, then the others' in order. All go by tube."""
    displaced, _ = displaced_by_drawn(kept, table)
    kept = kept[torch.ones_like(kept.rows, dtype=torch.bool).index_fill_(0, displaced, False)]

    used = table.tubes.keep[kept.rows] | are_drawn(kept, table)
    let_in = (~used).nonzero()[:, 0]
    own, others, _ = overlapping_pairs(kept[let_in], kept, REPEAT_IOU)
    own, vouched = let_in[own], table.where(lambda row: row.is_vouched_for)
    pairs = kept.rows[own], kept.rows[others]
    counts = (~vouched[pairs[0]] | follow_one_object(table.tubes, *pairs)) & ~named_apart(table, *pairs)
    own, others = own[counts], others[counts]
    sizes = torch.stack([kept.rows[places].bincount(minlength=len(table)) for places in (let_in, own)])
    box_counts, pair_counts = sizes[:, sizes[0] > 0].tolist()
    by_tube = zip(let_in.split(box_counts), own.split(pair_counts), others.split(pair_counts), strict=True)
    for boxes, mine, theirs in by_tube:
        repeated = mine[used[theirs]]
        used[boxes] = True
        used[repeated] = False
    return kept[used]
