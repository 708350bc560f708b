"""Keeping an object's tube while it stands still or is hidden. Motion says nothing then, so appearance decides."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.paths import Paths
from torchtubes.extraction.default.scoring import tube_scores
from torchtubes.motion import FLOW_STRIDE
from torchtubes.ops.boxes import area, centres, clip, iom, iou, shift, sides, take
from torchtubes.ops.components import graph_components
from torchtubes.ops.images import pixel_grid, sample_boxes
from torchtubes.ops.kernels import grid_sample
from torchtubes.ops.linking import first_and_last, interpolate, masked_mean
from torchtubes.streaming.window import KEEP_SCORE, WindowTubes

_MAX_HIDDEN = 32  # frames
_LIKE = 0.5  # halfway from the background's margin to the object's


def carry_over(paths: Paths, scores: Tensor, previous: WindowTubes) -> tuple[Paths, Tensor]:
    """Adds the previous window's kept tubes that no path continues, such as those of objects that have stopped."""
    shared, length = previous.visible.shape[1], paths.known.shape[1]
    overlap = iou(previous.boxes[:, None], paths.boxes[:, :shared]) * paths.known[:, :shared]
    continued = (masked_mean(overlap, previous.visible[:, None]) > 0.3) & (scores >= KEEP_SCORE)
    rows = ((previous.scores >= KEEP_SCORE) & previous.visible.any(1) & ~continued.any(1)).nonzero()[:, 0]
    boxes = F.pad(previous.boxes[rows], (0, 0, 0, length - shared))
    known = F.pad(previous.visible[rows], (0, length - shared))
    steps = F.pad(centres(boxes).diff(dim=1) * (known[:, 1:] & known[:, :-1])[..., None], (0, 0, 1, 0))
    carried = Paths(boxes, known, previous.scores[rows, None] * known, steps, -steps)
    return Paths(*map(torch.cat, zip(paths, carried, strict=True))), torch.cat([scores, previous.scores[rows]])


def anchors(paths: Paths) -> tuple[Tensor, Tensor]:
    """Each path's first and last typical box (Tensor[K, 1] each). Those beyond are worn by fading motion or cover."""
    return first_and_last(paths.known & (paths.quality >= 0.9 * masked_mean(paths.quality, paths.known)[:, None]))


def follow_flow(paths: Paths, flows: Tensor) -> Tensor:
    """A box in every frame (Tensor[K, T, 4]): interpolated between the anchors, and moved by the flow beyond them."""
    boxes, _ = interpolate(paths.boxes, paths.known)
    first, last = anchors(paths)
    length = boxes.shape[1]
    frames = torch.arange(length, device=boxes.device)
    # Both directions advance in one loop, in grid_sample's coordinates.
    scale = torch.stack([boxes.new_full((), 2 / FLOW_STRIDE / side) for side in flows.shape[:1:-1]])
    fields = torch.stack([flows[:, :2], flows[:, 2:].flip(0)], 1)  # [T, 2, 2, h, w]
    starts = torch.stack([take(boxes, last), take(boxes, first)])  # [2, K, 1, 4]
    lattice = (pixel_grid(boxes.new_empty(3, 3)).flatten(1).T - 1) / 5
    points = (centres(starts) + lattice * sides(starts)) * scale - 1  # [2, K, 9, 2]
    moving = torch.stack([frames >= last, frames >= length - 1 - first]).permute(2, 0, 1)[..., None, None] * scale
    offsets = [torch.zeros_like(points[:, :, :1])]
    for field, gate in zip(fields[:-1], moving, strict=False):
        samples = grid_sample(field, points + offsets[-1], "border")
        offsets.append(offsets[-1].addcmul(gate, samples.permute(0, 2, 3, 1).sort(2).values[:, :, 4:5]))
    onward, back = shift(starts, torch.cat(offsets, 2) / scale)
    boxes = torch.where((frames > last)[..., None], onward, boxes)
    return torch.where((frames < first)[..., None], back.flip(1), boxes)


def unchanged(paths: Paths, followed: Tensor, colours: Tensor, probability: Tensor) -> Tensor:
    """Whether each followed box (Tensor[K, T]) lies in the picture and still shows its anchor's object pixels."""
    boxes = followed.transpose(0, 1) / FLOW_STRIDE
    patches, weights = (sample_boxes(maps, boxes, 12).flatten(3).permute(2, 0, 1, 3) for maps in (colours, probability))
    first, last = anchors(paths)
    nearer = torch.where(torch.arange(len(boxes), device=boxes.device) < first, first, last)
    anchor, weights = take(patches, nearer), take(weights, nearer)  # [K, T, C, cells]
    change = ((patches - anchor).abs() * weights).sum((2, 3)) / weights.sum((2, 3)).clamp(min=1e-3)
    contrast = (anchor - anchor.mean(3, keepdim=True)).abs().sum(2).mean(2)
    inside = area(clip(boxes, *colours.shape[-2:])) > 0.5 * area(boxes)
    return inside.T & (change < 0.7 * contrast + 0.02)


def complete(paths: Paths, scores: Tensor, followed: Tensor, steady: Tensor, likeness: Tensor) -> WindowTubes:
    """Fills gaps and extends ends where the box still looks like the object, and joins the paths of one object.

    Args:
        followed (Tensor[K, T, 4]): from ``follow_flow``.
        steady (Tensor[K, T]): from ``unchanged``.
        likeness (Tensor[K, K, T]): how much each path's detector likes each path's followed boxes.
    """
    first, last = anchors(paths)
    frames = torch.arange(paths.known.shape[1], device=followed.device)
    own = likeness.diagonal().T
    alike = steady & (own > _LIKE) & (scores >= KEEP_SCORE)[:, None]
    after = (frames > last) & (((frames > last) & ~alike).cumsum(1) == 0)
    before = (frames < first) & (((frames < first) & ~alike).flip(1).cumsum(1).flip(1) == 0)
    held = after | before
    bridged = (frames > first) & (frames < last) & ~paths.known & (own > _LIKE / 2)
    boxes = torch.where((held | bridged)[..., None], followed, paths.boxes)
    typical = masked_mean(paths.quality, paths.known)[:, None]
    quality = torch.where(held | bridged, typical * 0.8, paths.quality) * (0.5 + 0.5 * own.clamp(0, 1))

    group = _same_object(paths, followed, held, likeness, scores)
    members = group == torch.arange(len(group), device=group.device)[:, None]  # [K, K]
    # A held box on another path's object is that path's business.
    rivals = paths.known & (scores >= KEEP_SCORE)[:, None]
    rivals = rivals | (held & (scores > scores[:, None])[..., None])
    taken = (iom(boxes[:, None], boxes) > 0.7) & (iou(boxes[:, None], boxes) > 0.3) & rivals
    visible = paths.known | bridged | (held & ~(taken & (group != group[:, None])[..., None]).any(1))

    # In each frame a group takes its best member's box: known ones rank above 2, the rest from 1.
    priority = (visible * (1 + paths.known + quality))[None] * members[..., None]
    best, source = priority.max(1)
    scores = torch.maximum((members * scores).amax(1), tube_scores(_union(paths, source, best > 2)))
    return WindowTubes(boxes[source, frames], best > 0, quality[source, frames].clamp(0, 1), scores)


def _union(paths: Paths, source: Tensor, known: Tensor) -> Paths:
    frames = torch.arange(source.shape[1], device=source.device)
    merged = Paths(*(part[source, frames] for part in paths))
    return merged._replace(known=known, quality=merged.quality * known)


def _same_object(paths: Paths, followed: Tensor, held: Tensor, likeness: Tensor, scores: Tensor) -> Tensor:
    """Labels the paths (Tensor[K]) so that one that takes over from another shares its label."""
    first, last = anchors(paths)
    start, end = first_and_last(paths.known)
    gap = first.T - last  # [from, to]
    ending, beginning = take(followed, last), take(followed, first).transpose(0, 1)

    # It stood still: its held box is where the next path begins.
    arrival = first[:, 0]
    waited = held[:, arrival] * iou(followed[:, arrival], beginning)
    # It was hidden: the next path begins about where it was heading, and each detector knows the other's boxes.
    frames = torch.arange(held.shape[1], device=held.device)
    velocity = (paths.ahead - paths.behind).mT / 2
    leaving = masked_mean(velocity, (paths.known & (frames > last - 8))[:, None])
    arriving = masked_mean(velocity, (paths.known & (frames < first + 8))[:, None])
    travel = (leaving[:, None] + arriving) / 2 * gap[..., None]
    size = torch.maximum(area(ending), area(beginning)).sqrt()
    miss = (centres(ending) + travel - centres(beginning)).norm(dim=2) / (size + 0.25 * travel.norm(dim=2))
    liked = masked_mean(likeness, paths.known)
    liked = torch.minimum(liked, liked.T)
    emerged = (1 - miss) * (liked > _LIKE / 2) * (gap <= _MAX_HIDDEN)

    sound = torch.maximum(scores[:, None], scores) >= KEEP_SCORE / 2
    merit = torch.maximum(2 * waited * (waited > 0.3), emerged) * ((gap > 0) & (end - 3 < start.T) & sound)
    rows = torch.arange(len(merit), device=merit.device)
    best, partner = merit.max(1)
    mutual = (best > 0) & (merit.argmax(0)[partner] == rows)

    # It was skipped: a path lies on another's boxes in the frames that the other bridges or holds.
    filler = (held | ((frames > first) & (frames < last))) & ~paths.known
    cover, host = masked_mean(iou(followed[:, None], paths.boxes) * filler[:, None], paths.known).max(0)
    partners = torch.cat([torch.where(mutual, partner, rows), torch.where(cover > 0.5, host, rows)])
    return graph_components(len(rows), rows.repeat(2), partners)
