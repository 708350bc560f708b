"""From chosen boxes to tracks with a smooth box in every frame."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange, reduce
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.ops.boxes import area, box_sums, centres, clip, shift
from torchtubes.ops.components import group_ranks, pad_groups
from torchtubes.ops.images import running_sum, sample_boxes
from torchtubes.ops.linking import between_ends, interpolate, masked_mean, nearest_known
from torchtubes.streaming.window import Window
from torchtubes.tracking.association import Detections, link_detections

_PATCH = 12  # samples across a box
_BANDS = 3  # of a box, from top to bottom, each with its mean colour
_ANY_PIXEL = 0.02  # the weight of a pixel that is not foreground
_MIN_GAP_FRAMES = 3  # however low the frame rate
_BLINK_SECONDS = 0.2  # a gap this short is filled whatever the foreground says
_MIN_COVER = 0.7  # of a track's usual share of foreground, in a box that fills a longer gap
_COARSE = 4  # pixels of the maps that are summed in boxes
_BOXES_AT_ONCE = 2**15


class Sightings(NamedTuple):
    """D boxes, in order of frame."""

    frames: Tensor  # [D]
    boxes: Tensor  # [D, 4]
    quality: Tensor  # [D]
    shifts: Tensor  # [D, 4]: the flow to the next frame and to the one before, or zero


class WindowTracks(NamedTuple):
    """K objects, with an entry for each frame of a window. Those in which one is not ``known`` mean nothing."""

    boxes: Tensor  # [K, T, 4]
    known: Tensor  # [K, T]
    quality: Tensor  # [K, T]
    shifts: Tensor  # [K, T, 4]

    def select(self, mask: Tensor) -> "WindowTracks":
        rows = mask.nonzero()[:, 0]
        return WindowTracks(*(part[rows] for part in self))

    def sightings(self) -> Sightings:
        frames, rows = self.known.T.nonzero().T
        return Sightings(frames, self.boxes[rows, frames], self.quality[rows, frames], self.shifts[rows, frames])


Tracks = WindowTracks  # its earlier name, which a ``linking`` stage of one's own may import


def link_tracks(
    sightings: Sightings, window: Window, evidence: Evidence, chunk: int, settings: DefaultSettings
) -> WindowTracks:
    """Links the sightings, and drops those that stay alone."""
    frames, boxes, quality, shifts = sightings
    # Frames are skipped only while nothing moves, so the ones that are left are the better clock for motion.
    frame_rate = (len(window.seconds) - 1) / window.seconds[-1].double()
    max_gap = (settings.max_hidden_seconds * frame_rate).round().clamp(min=_MIN_GAP_FRAMES)
    labels = link_detections(as_detections(sightings, window, evidence, chunk), max_gap, settings.max_link_cost)

    linked = torch.zeros_like(labels).scatter_add(0, labels, torch.ones_like(labels)) > 1
    # Those that stay alone land in a first row, which is cut off.
    places, shape = ((linked.cumsum(0) * linked)[labels], frames), (1 + int(linked.sum()), len(window.frames))
    values = (boxes, torch.ones_like(frames, dtype=torch.bool), quality, shifts)
    return WindowTracks(*(part.new_zeros(*shape, *part.shape[1:]).index_put(places, part)[1:] for part in values))


def as_detections(sightings: Sightings, window: Window, evidence: Evidence, chunk: int) -> Detections:
    frames, boxes, quality, shifts = sightings
    velocities = None if evidence.flows is None else (shifts[:, :2] - shifts[:, 2:]) / 2
    # Quality counts as appearance, so that a clear object's track does not run on into scraps.
    appearance = torch.cat([_colours(sightings, window.frames, evidence, chunk), quality[:, None]], 1)
    return Detections(frames, boxes, quality, appearance, velocities)


def _colours(sightings: Sightings, pictures: Tensor, evidence: Evidence, chunk: int) -> Tensor:
    """The mean colour of each box's foreground in each of its bands, as Tensor[D, 3 · bands]."""
    table = pad_groups(sightings.boxes, sightings.frames, len(pictures))
    looks = []
    for images, maps, boxes in zip(
        *(part.split(chunk) for part in (pictures, evidence.probability, table)), strict=True
    ):
        weights = sample_boxes(maps, boxes / evidence.stride, _PATCH) + _ANY_PIXEL
        samples = torch.cat([sample_boxes(images.float(), boxes, _PATCH) / 255 * weights, weights], 1)
        sums = reduce(samples, "t c n (band y) x -> t n band c", "sum", band=_BANDS)
        looks.append((sums[..., :3] / sums[..., 3:]).flatten(2))
    return torch.cat(looks)[sightings.frames, group_ranks(sightings.frames)]


def smooth_boxes(tracks: WindowTracks, evidence: Evidence) -> Tensor:
    """Fills each track's gaps, and takes the outliers and jitter out of its edges: Tensor[K, T, 4]."""
    boxes, span = interpolate(tracks.boxes, tracks.known)
    inner = F.pad(span[:, 1:] & span[:, :-1], (1, 0))[..., None]
    steps = F.pad(centres(boxes).diff(dim=1), (0, 0, 1, 0))
    if evidence.flows is None:
        steps = _middle_of(steps.masked_fill(~inner, torch.nan), 3)
    else:
        measured = F.pad(tracks.known[:, 1:] & tracks.known[:, :-1], (1, 0))[..., None]
        steps = torch.where(measured, (tracks.shifts[..., :2].roll(1, 1) - tracks.shifts[..., 2:]) / 2, steps)
    # With the object's own travel taken out, its edges hardly move, so smoothing does not make them lag.
    travel = running_sum(steps.masked_fill(~inner, 0), 1)
    before, now, after = _neighbours(_middle_of(shift(boxes, -travel), 2), 1)
    return clip(shift((before + 2 * now + after) / 4, travel), *evidence.frame_size)


def _neighbours(values: Tensor, reach: int) -> Tensor:
    """``values`` (Tensor[K, T, C]) as they are up to ``reach`` frames away: Tensor[2 · reach + 1, K, T, C]."""
    frames = torch.arange(values.shape[1], device=values.device)
    offsets = torch.arange(-reach, reach + 1, device=values.device)
    return rearrange(values[:, (frames + offsets[:, None]).clamp(0, len(frames) - 1)], "k n t c -> n k t c")


def _middle_of(values: Tensor, reach: int) -> Tensor:
    """The median over time of what is not NaN."""
    ranked = _neighbours(values, reach).sort(0).values  # NaN sorts last
    return ranked.gather(0, ((~ranked.isnan()).sum(0, keepdim=True) - 1).clamp(min=0) // 2)[0]


def visible_frames(tracks: WindowTracks, boxes: Tensor, window: Window, evidence: Evidence) -> Tensor:
    """Where each track has a box (Tensor[K, T]): also in a gap that is brief, or in which it merged with another."""
    before, after = nearest_known(tracks.known)
    last = len(window.seconds) - 1
    brief = window.seconds[(after - 1).clamp(0, last)] - window.seconds[before.clamp(min=0)] <= _BLINK_SECONDS
    cover = box_means(evidence.probability, boxes, evidence.stride)
    covered = cover > _MIN_COVER * masked_mean(cover, tracks.known)[:, None]
    return between_ends(tracks.known) & (tracks.known | brief | covered)


def box_means(maps: Tensor, boxes: Tensor, stride: int) -> Tensor:
    """The mean of ``maps`` (Tensor[T or 1, 1, h, w]) in each of ``boxes`` (Tensor[K, T, 4]), as Tensor[K, T]."""
    coarse = F.avg_pool2d(maps, _COARSE // stride).expand(boxes.shape[1], -1, -1, -1)
    cells, batch = boxes.transpose(0, 1) / _COARSE, max(1, _BOXES_AT_ONCE // max(1, len(boxes)))
    sums = torch.cat([box_sums(*parts) for parts in zip(coarse.split(batch), cells.split(batch), strict=True)])
    return (sums[..., 0] / area(cells).clamp(min=1e-3)).T
