"""Objects that are too small for the working size, before a fixed camera. They are sought in the fine frames.

A speck has no shape or look to judge it by. It must be alone where it is, and travel on a smooth path.
"""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.fixed_camera import View, find_view, sample_rows
from torchtubes.extraction.default.scoring import box_scores, score_terms
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.extraction.default.tracks import Sightings, WindowTracks, link_tracks, visible_frames
from torchtubes.motion.camera import project
from torchtubes.motion.shake import resample
from torchtubes.motion.stillness import CODEC_NOISE, SPECK_SHARE, cell_change, cell_means, cell_tolerance, exposure
from torchtubes.ops.boxes import area, centres, enlarge, shift
from torchtubes.ops.images import box_blur, colour_axes, length, max_blur, middle
from torchtubes.ops.linking import between_ends, interpolate, masked_mean
from torchtubes.runtime.hot import hot_on_gpu, map_chunks
from torchtubes.runtime.stages import stage
from torchtubes.sparse import SparseBoxes
from torchtubes.streaming.feed import FINE_SCALE
from torchtubes.streaming.window import KEEP_SCORE, Window, WindowTubes
from torchtubes.tracking.duplicates import mostly_lie_on_better

# Pixels are those of the working size. Each is about one cell of a fine frame.
_SAMPLES = 27
_MAX_SPECKS = 96  # in a frame
_MAX_CHUNK = 16
_REACH, _SURROUNDINGS = 4, 9  # pixels from a speck's peak
_MAX_SIZE = 4.5  # pixels. The other witnesses see larger objects
_MAX_CLUTTER = 0.3
_EDGE = 0.25, 0.75  # shares of a speck's contrast, between which a pixel goes from outside it to inside
_LINK_MARGIN = 2.0  # pixels. Linking measures in box sizes, and specks cover several of theirs in a frame
_COARSE = 4
_BLURRED_SIZE = 7.0  # pixels, up to which another witness's box may be a speck with its blur
# Where a track is as likely false as true. Travel is in pixels, and jerk is a share of the speed.
_EVEN_SIGHTINGS, _EVEN_TRAVEL, _EVEN_JERK, _EVEN_GAPS, _EVEN_CLUTTER = 8, 5.0, 0.6, 0.4, 0.1
_JITTER = 0.5  # pixels
_MAX_ODDS = 2.0


def with_specks(tubes: WindowTubes, window: Window, chunk: int, settings: DefaultSettings) -> WindowTubes:
    """Adds the specks to the other witnesses' ``tubes``, and drops the worse of two tubes on one object."""
    if window.fine is None:
        return tubes
    with stage("specks"):
        if (view := find_view(window.frames, chunk)) is None:
            return tubes
        sightings, evidence = _sight(window.fine, view, min(chunk, _MAX_CHUNK), settings)
        specks = _follow(sightings, window, evidence, chunk, settings)
        specks = specks.select(specks.scores >= settings.min_score)
        middles = centres(specks.boxes)
        shaken = project(view.poses, middles[..., None])[..., 0]
        specks = specks._replace(boxes=shift(specks.boxes, shaken - middles))

        both = WindowTubes(*map(torch.cat, zip(tubes, specks, strict=True)))
        is_large = masked_mean(area(tubes.boxes).sqrt(), tubes.visible) > _BLURRED_SIZE
        rank = torch.cat([2 * is_large, torch.ones_like(specks.scores)]) + 3 * (both.scores >= KEEP_SCORE)
        return both.select(
            ~mostly_lie_on_better(SparseBoxes.from_dense(both.boxes, both.visible, both.box_scores), rank)[0]
        )


def _sight(fine: Sequence[Tensor], view: View, chunk: int, settings: DefaultSettings) -> tuple[Sightings, Evidence]:
    """The specks of each frame, as they lie in the view, with the margin for linking."""

    def steadied(rows: list[int]) -> Tensor:
        frames = torch.stack([fine[row] for row in rows])
        if not view.shakes:
            return frames
        poses = view.poses[rows]
        poses[:, :2, 2] *= FINE_SCALE
        return resample(frames.float(), poses)[0].round().byte()

    rows = sample_rows(view, _SAMPLES).tolist()
    rows = [rows[index * len(rows) // _SAMPLES] for index in range(_SAMPLES)]
    samples = torch.cat([steadied(rows[first : first + chunk]) for first in range(0, _SAMPLES, chunk)])
    scene = _rough_median(samples)
    reference = cell_means(scene)
    noise = box_blur(
        _rough_median(map_chunks(lambda part: cell_change(cell_means(part), reference), chunk, samples)), 1
    )
    least = cell_tolerance(reference, SPECK_SHARE * settings.min_contrast)
    tolerance = least + settings.noise_spreads * noise + CODEC_NOISE

    search = partial(_search, scene=scene, reference=reference, tolerance=tolerance)
    rows = list(range(len(fine)))
    found = [map_chunks(search, chunk, steadied(rows[first : first + chunk])) for first in rows[::chunk]]
    boxes, quality, probability = map(torch.cat, zip(*found, strict=True))
    frames, places = (quality * view.shown[:, None]).nonzero().T.contiguous()
    boxes = enlarge(boxes[frames, places], 1, _LINK_MARGIN)
    cameras = torch.eye(3, device=boxes.device).expand(len(fine) - 1, -1, -1)
    evidence = Evidence("specks", probability, probability, _COARSE, (), cameras)
    return Sightings(frames, boxes, quality[frames, places], torch.zeros_like(boxes)), evidence


def _rough_median(samples: Tensor) -> Tensor:
    """Medians of three, far apart in time, and then of those. It needs no sorting."""
    while len(samples) > 1:
        samples = middle(*samples.chunk(3))
    return samples


@hot_on_gpu
def _search(frames: Tensor, scene: Tensor, reference: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes round the strongest peaks of change, their quality or 0 if they are no specks, and a coarse foreground."""
    cells = cell_means(frames)
    change = cell_change(cells, reference)
    strength = change / tolerance
    best, places = (strength * (change == max_blur(change, _REACH))).flatten(1).topk(_MAX_SPECKS)
    y, x = places // change.shape[3], places % change.shape[3]
    repeats = (torch.maximum(*((axis[:, None] - axis[..., None]).abs() for axis in (y, x))) <= _REACH).triu(1).any(1)
    clutter = _clutter(change, y, x)

    top, left, side = FINE_SCALE * (y - _REACH + 1), FINE_SCALE * (x - _REACH + 1), 2 * FINE_SCALE * _REACH
    expected = exposure(cells, reference)[:, None] * _patches(scene.expand_as(frames), top, left, side)
    contrast = length(colour_axes((_patches(frames, top, left, side) - expected).flatten(0, 1)))
    boxes = shift(_outline(contrast[:, 0]).unflatten(0, top.shape), torch.stack([left, top], 2)) / FINE_SCALE
    is_speck = (best > 1) & ~repeats & (clutter < _MAX_CLUTTER) & (area(boxes) < _MAX_SIZE**2)
    coarse = F.max_pool2d(strength, _COARSE, ceil_mode=True).square()
    return boxes, is_speck * (1 - clutter), coarse / (1 + coarse)


def _clutter(change: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """The root mean square of the change round each peak, as a share of the peak. A leaf stirs with its neighbours."""
    around = _patches(change, y - _SURROUNDINGS, x - _SURROUNDINGS, 2 * _SURROUNDINGS + 1)[:, :, 0]
    peaks = around[..., _SURROUNDINGS, _SURROUNDINGS].clamp(min=1e-3)
    own = slice(_SURROUNDINGS - _REACH, _SURROUNDINGS + _REACH + 1)
    around[..., own, own] = 0
    return around.square().mean((2, 3)).sqrt() / peaks


def _patches(images: Tensor, top: Tensor, left: Tensor, side: int) -> Tensor:
    """Squares from their corners (Tensor[B, N] each), with edges repeated, as Tensor[B, N, C, side, side]."""
    steps = torch.arange(side, device=images.device)
    rows = (top[..., None] + steps).clamp(0, images.shape[2] - 1)
    columns = (left[..., None] + steps).clamp(0, images.shape[3] - 1)
    index = (rows[..., None] * images.shape[3] + columns[..., None, :]).flatten(1)
    values = images.flatten(2).gather(2, index[:, None].expand(-1, images.shape[1], -1))
    return values.unflatten(2, (-1, side, side)).transpose(1, 2)


def _outline(contrast: Tensor) -> Tensor:
    """The box of the speck in each patch (Tensor[N, side, side]), to a fraction of a pixel."""
    profiles = torch.stack([contrast.amax(1), contrast.amax(2)], 1)  # [N, xy, side]
    shares = profiles / profiles.amax(2, keepdim=True).clamp(min=1e-3)
    inside = ((shares - _EDGE[0]) / (_EDGE[1] - _EDGE[0])).clamp(0, 1)
    sides = inside.sum(2)
    middles = (inside * (torch.arange(inside.shape[2], device=inside.device) + 0.5)).sum(2) / sides.clamp(min=1e-3)
    return torch.cat([middles - sides / 2, middles + sides / 2], 1)


def _follow(
    sightings: Sightings, window: Window, evidence: Evidence, chunk: int, settings: DefaultSettings
) -> WindowTubes:
    tracks = link_tracks(sightings, window, evidence, chunk, settings)
    wide = interpolate(tracks.boxes, tracks.known)[0]  # smoothing would move a fast speck off its place
    visible = visible_frames(tracks, wide, window, evidence)
    boxes = enlarge(wide, 1, -_LINK_MARGIN)
    odds = _log_odds(tracks, boxes, window.seconds, evidence)
    return WindowTubes(boxes, visible, box_scores(tracks, odds), odds.sigmoid())


def _log_odds(tracks: WindowTracks, boxes: Tensor, seconds: Tensor, evidence: Evidence) -> Tensor:
    """The weakest point decides. Leaves and digits stay in place, and glints that were linked by chance zigzag."""
    known, path = tracks.known, centres(boxes)
    travel = (path.amax(1) - path.amin(1)).norm(dim=1)
    pairs = known[:, 1:] & known[:, :-1]
    steps = path.diff(dim=1) * (seconds.diff().mean() / seconds.diff())[:, None]  # as if no frame were skipped
    speed = masked_mean(steps.norm(dim=2), pairs)
    jerk = masked_mean(steps.diff(dim=1).norm(dim=2), pairs[:, 1:] & pairs[:, :-1]) / (speed + _JITTER)
    weather = score_terms(tracks, boxes, evidence, WindowTubes.none(0, boxes.device))["weather"]
    points = [
        3 * (known.sum(1) / _EVEN_SIGHTINGS).log(),
        4 * (travel / _EVEN_TRAVEL).log(),
        6 * (_EVEN_JERK - jerk),
        6 * (_EVEN_GAPS - 1 + masked_mean(known, between_ends(known))),
        40 * (_EVEN_CLUTTER - masked_mean(1 - tracks.quality, known)),
        _MAX_ODDS - 10 * weather,
    ]
    return torch.stack(points).amin(0).clamp(min=-10)
