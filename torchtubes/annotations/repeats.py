"""Which of two kept boxes on one object is left out.

One frame cannot tell a repeat from two objects that overlap, so a person's word falls only to a tube that agrees with
theirs for most of the time. A box that they drew or imported never falls.
"""

import torch
from torch import Tensor

from torchtubes.annotations.table import Annotations
from torchtubes.sparse import SparseBoxes, best_of_each, overlapping_pairs, overlaps_any
from torchtubes.tubes import Tubes

REPEAT_IOU = 0.5
_LOOSE_IOU = 0.3
SAME_OBJECT_SHARE = 0.5  # of two tubes' common frames, in which their boxes must repeat each other


def follow_one_object(tubes: Tubes, rows: Tensor, others: Tensor) -> Tensor:
    """For each pair of boxes that repeat each other, given by their tubes' rows, whether those show one object."""
    pairs, inverse, repeats = (rows * len(tubes) + others).unique(return_inverse=True, return_counts=True)
    both = (map(tubes.of_tube, divmod(pair, len(tubes))) for pair in pairs.tolist())
    common = repeats.new_tensor([int(torch.isin(one.columns, other.columns).sum()) for one, other in both])
    return (repeats >= SAME_OBJECT_SHARE * common)[inverse]


def are_drawn(boxes: SparseBoxes, table: Annotations) -> Tensor:
    """Tensor[N]: which of the table's ``boxes`` a person drew or imported."""
    imported = table.where(lambda row: row.handmade)[boxes.rows] & table.complete[boxes.columns]
    return imported | table.where(lambda row: row.origin == "person")[boxes.rows]


def displaced_by_drawn(kept: SparseBoxes, table: Annotations) -> tuple[Tensor, Tensor]:
    """The places in ``kept`` of the boxes that give way to a drawn one, and of those drawn ones."""
    is_drawn = are_drawn(kept, table)
    drawn, found = is_drawn.nonzero()[:, 0], (~is_drawn).nonzero()[:, 0]
    own, theirs, overlap = overlapping_pairs(kept[drawn], kept[found], REPEAT_IOU)
    closest = best_of_each(own, overlap)
    redundant = _stays_on(kept[found], kept[drawn], len(table)) & ~table.where(lambda row: row.is_vouched_for)
    drawn, found = drawn[own[closest]], found[theirs[closest]]
    same = redundant[kept.rows[found]] | follow_one_object(table.tubes, kept.rows[drawn], kept.rows[found])
    return found[same], drawn[same]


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
    counts = ~vouched[kept.rows[own]] | follow_one_object(table.tubes, kept.rows[own], kept.rows[others])
    own, others = own[counts], others[counts]
    sizes = torch.stack([kept.rows[places].bincount(minlength=len(table)) for places in (let_in, own)])
    box_counts, pair_counts = sizes[:, sizes[0] > 0].tolist()
    by_tube = zip(let_in.split(box_counts), own.split(pair_counts), others.split(pair_counts), strict=True)
    for boxes, mine, theirs in by_tube:
        repeated = mine[used[theirs]]
        used[boxes] = True
        used[repeated] = False
    return kept[used]
