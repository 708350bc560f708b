"""A closed arena: the same few objects are there from the first frame to the last."""

from dataclasses import replace

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from torch import Tensor

from torchtubes.errors import InputError
from torchtubes.ops.boxes import centres, iom, shift, sides
from torchtubes.ops.linking import interpolate, nearest_known
from torchtubes.sparse import SparseBoxes, best_of_each, expand_ranges
from torchtubes.tracking.tracks import Tracks, row_means

_MAX_OVERLAP = 10  # frames by which a piece may begin before the one that it follows has ended
_SUCCESSORS = 8  # for each object: the pieces that are tried after each piece
_STEP_COST = 2.0  # sure boxes that a path gives up to save a way of one box's diagonal
_RELINK_COST = 1.0  # for following another piece than the tracker did
_FIXED_WORTH = 1e3  # of a box that must be on a path
_TOUCHING = 0.2  # IoM
_FILLED_SCORE = 0.5  # of the path's score, for a box that nothing has seen


def check_objects(count: int | None) -> None:
    if count is not None and count < 1:
        raise InputError(f"The number of objects must be at least 1, got {count}.")


def close_arena(tracks: Tracks, count: int, length: int, least_score: float, fixed: Tensor | None = None) -> Tracks:
    """The ``count`` best paths through the ``tracks``, each with a box in all ``length`` frames. On the CPU.

    There are fewer only if the tracks have fewer pieces: no object is made up.

    Args:
        least_score: of a path.
        fixed (bool Tensor[K]): tracks that stay as they are. They fill a path, which has no box in their frames.
    """
    if not len(tracks.boxes):
        return Tracks(tracks.boxes, tracks.scores[:0], tracks.embeddings[:0])
    boxes = tracks.boxes[(tracks.boxes.rows * length + tracks.boxes.columns).argsort()]
    is_fixed = torch.zeros_like(boxes.rows, dtype=torch.bool) if fixed is None else fixed[boxes.rows]
    worth = torch.where(is_fixed, _FIXED_WORTH, tracks.scores[boxes.rows].square())
    paths = _best_paths(boxes, worth, count)
    used = (paths >= 0).nonzero()[:, 0]
    used = used[best_of_each(paths[used] * length + boxes.columns[used], worth[used])]
    sources, seen = boxes.rows[used], replace(boxes[used], rows=paths[used])

    shape = int(paths.max()) + 1, length
    scores = row_means(tracks.scores[sources], seen.rows, shape[0]).clamp(min=least_score)
    known = seen.spread(torch.ones_like(seen.rows, dtype=torch.bool), shape)
    box_scores = torch.where(known, seen.spread(seen.box_scores, shape), _FILLED_SCORE * scores[:, None])
    filled = _fill(seen.spread(seen.boxes, shape), known)
    whole = SparseBoxes.from_dense(filled, ~seen.spread(is_fixed[used], shape), box_scores)
    return Tracks(whole, scores, row_means(tracks.embeddings[sources], seen.rows, shape[0]))


def _best_paths(boxes: SparseBoxes, worth: Tensor, count: int) -> Tensor:
    """Each box's path, or -1. A piece is a track's run of frames, and the ``boxes`` go by track and then by frame."""
    begins = torch.ones_like(boxes.rows, dtype=torch.bool)
    begins[1:] = (boxes.rows.diff() != 0) | (boxes.columns.diff() > 1)
    pieces = begins.cumsum(0) - 1
    first, last, total = boxes[begins], boxes[begins.roll(-1)], int(begins.sum())
    usual = row_means(worth, pieces, total)
    gains = usual * pieces.bincount()

    starts, order = first.columns.sort(stable=True)
    nearest = torch.searchsorted(starts, torch.maximum(last.columns - _MAX_OVERLAP, first.columns), right=True)
    before, after = expand_ranges(nearest, (nearest + _SUCCESSORS * (count + 1)).clamp(max=total))
    onward = last.columns[order[after]] > last.columns[before]
    before, after = before[onward], order[after][onward]
    gaps = first.columns[after] - last.columns[before]
    diagonals = (sides(last.boxes[before]) + sides(first.boxes[after])).norm(dim=1).clamp(min=1) / 2
    steps = (centres(first.boxes[after]) - centres(last.boxes[before])).norm(dim=1) / diagonals
    costs = _RELINK_COST + _STEP_COST * steps * (1 + steps / gaps.abs().clamp(min=1))
    costs = costs * ((after != before + 1) | (first.rows[after] != first.rows[before]))
    costs = costs + (1 - gaps).clamp(min=0) * torch.minimum(usual[before], usual[after]) - gains[after]

    # A flow of least cost, as an assignment: every piece and source goes on to a piece or a sink. One that is left out
    # goes on to itself.
    own = torch.arange(total, device=pieces.device)
    ports = total + own[:count]
    any_piece, any_port = torch.cartesian_prod(own, ports).T
    edges = [
        (before, after, costs),
        (own, own, gains.new_zeros(total)),
        (any_port, any_piece, -gains[any_piece]),
        (any_piece, any_port, gains.new_zeros(len(any_piece))),
    ]
    origins, targets, costs = map(torch.cat, zip(*edges, strict=True))
    costs = costs.double() - costs.min() + 1  # SciPy takes a zero for no edge
    graph = coo_array((costs.numpy(), (origins.int().numpy(), targets.int().numpy()))).tocsr()
    following = min_weight_full_bipartite_matching(graph)[1].tolist()
    paths = [-1] * total
    for path, piece in enumerate(following[total:]):
        while piece < total:
            paths[piece], piece = path, following[piece]
    return pieces.new_tensor(paths)[pieces]


def _fill(boxes: Tensor, known: Tensor) -> Tensor:
    """A missing object goes straight from where it was lost to where it is found, or along with one that it touches."""
    boxes, _ = interpolate(boxes, known)
    rows, columns = (~known).nonzero().T
    before, after = (ends[rows, columns] for ends in nearest_known(known))
    before, after = before.where(before >= 0, after), after.where(after < known.shape[1], before)
    touch = torch.minimum(*(iom(boxes[rows, end], boxes[:, end]) for end in (before, after))) * known[:, columns]
    closeness, hosts = touch.max(0)
    share = ((columns - before) / (after - before).clamp(min=1))[:, None]
    detour = centres(boxes[hosts, columns] - boxes[hosts, before].lerp(boxes[hosts, after], share))
    moved = shift(boxes[rows, columns], detour)
    # A box must stay in the frame, of which only what other boxes reach is known.
    limit = boxes[..., 2:].amax((0, 1))
    moved = shift(moved, (limit - moved[:, 2:]).clamp(max=0) - moved[:, :2].clamp(max=0))
    return boxes.index_put((rows, columns), torch.where(closeness[:, None] > _TOUCHING, moved, boxes[rows, columns]))
