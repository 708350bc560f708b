"""How likely a tube's boxes are to be right, on one scale for every video."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.overlays import is_overlay
from torchtubes.extraction.default.tracks import WindowTracks, box_means
from torchtubes.motion import FLOW_STRIDE
from torchtubes.motion.camera import camera_flow, project
from torchtubes.ops.boxes import area, centres, enlarge, iou, sides
from torchtubes.ops.images import length, running_sum, sample_boxes
from torchtubes.ops.linking import between_ends, masked_mean
from torchtubes.streaming.window import WindowTubes

# Log-odds for each unit of a term. Those of background and flow are adjusted from logistic regressions on labelled
# clips. Too few clips show the other witnesses or a penalty to fit theirs. scripts/fit_scores.py checks them all.
_FLOW = {"quality": 9.8, "sightings": 0.2, "presence": 1.2, "travel": 0.4, "size": 0.45}
_UNSTEADY = {"gaps": -1.5, "reshaping": -1.5}
WEIGHTS = {
    "background": {"bias": -10.8, "quality": 9.0, "sightings": 0.85, "travel": 0.7, "size": 0.65, **_UNSTEADY},
    "flow": {"bias": -9.4, **_FLOW, **_UNSTEADY},
    "outline": {"bias": -19.5, "quality": 10.0, "presence": 6.0, "followed": 6.0},
    "appearance": {"bias": -11.6, **_FLOW, "seeds": 4.0, "coarseness": -3.5},
}
PENALTIES = {"unlikeness": -4.0, "doubt": -3.0, "weather": -10.0, "overlay": -10.0, "stationary": -6.0}
LOOK_WEIGHTS = {"unconfirmed": -0.54, "attention": 6.35}
_BOX_WEIGHT = 4.0  # log-odds for each unit of a box's quality above its tube's mean
_FILLED_BOX = -1.0  # log-odds of a box in a gap

_STILL, _FAR = 0.05, 2.7  # travel, in box sizes, beyond which less or more says nothing new
_STATIONARY, _STATIONARY_PIXELS = 0.35, 10  # travel, as of a digit that changes or a light that blinks
_SAME_OBJECT = 0.5  # IoU
_FLAKE_PIXELS = 16
_FLAKE_FALL = 0.5  # of its height in a frame
_MANY_FLAKES = 5  # in a frame
_FLOW_NOISE = 0.3  # pixels
_FOLLOWED = 0.3  # the backdrop's speed past a followed object, as a share of that object's speed in the picture
_PATCH = 12  # samples across a box and its surroundings


def score_terms(tracks: WindowTracks, boxes: Tensor, evidence: Evidence, previous: WindowTubes) -> dict[str, Tensor]:
    """What is known of each track, as Tensor[K] each.

    Args:
        boxes (Tensor[K, T, 4]): the tracks' smoothed boxes.
        previous: the kept tubes of the window before, on the frames that both share.
    """
    known = tracks.known
    size = masked_mean(area(boxes).sqrt(), known).clamp(min=1)
    steps = _steps_through_scene(boxes, known, evidence.cameras)
    travel = (_pixels_travelled(boxes, steps, *evidence.frame_size) / size + _STILL).clamp(max=_FAR)
    travel = travel.masked_fill(_continues(boxes, known, previous), _FAR)  # one that rests has travelled
    terms = {
        "bias": torch.ones_like(size),
        "quality": masked_mean(tracks.quality, known),
        "sightings": known.sum(1).log(),
        "presence": known.float().mean(1),
        "travel": travel.log(),
        "size": size.log(),
        "gaps": 1 - masked_mean(known, between_ends(known)),
        "reshaping": _reshaping(boxes, known),
        "unlikeness": torch.zeros_like(size),  # until a look is learned
        "doubt": torch.zeros_like(size),
        "weather": _is_weather(boxes, known, steps, size).float(),
        "overlay": is_overlay(boxes, known, evidence.cameras, *evidence.frame_size).float(),
    }
    if evidence.doubt is not None:
        terms["doubt"] = masked_mean(box_means(evidence.doubt, boxes, 1), known)
    if evidence.witness == "background":
        terms["stationary"] = (travel < (_STATIONARY_PIXELS / size).clamp(max=_STATIONARY)).float()
    if evidence.witness == "outline" and evidence.flows is not None:
        terms["followed"] = _followed(boxes, known, evidence, evidence.flows)
    return terms


def log_odds(terms: dict[str, Tensor], witness: str) -> Tensor:
    return weighted_sum(terms, WEIGHTS[witness] | PENALTIES | LOOK_WEIGHTS)


def weighted_sum(terms: dict[str, Tensor], weights: dict[str, float]) -> Tensor:
    """A term that was not measured counts as 0."""
    return torch.stack([weight * terms[name] for name, weight in weights.items() if name in terms]).sum(0)


def box_scores(tracks: WindowTracks, odds: Tensor) -> Tensor:
    """Each box's score (Tensor[K, T]), from its tube's log-odds and its own quality."""
    above = tracks.quality - masked_mean(tracks.quality, tracks.known)[:, None]
    return (odds[:, None] + torch.where(tracks.known, _BOX_WEIGHT * above, _FILLED_BOX)).sigmoid()


def _steps_through_scene(boxes: Tensor, known: Tensor, cameras: Tensor) -> Tensor:
    """How far each box moves to the next frame, less the camera's part, as Tensor[K, T - 1, 2]."""
    span, middles = between_ends(known), centres(boxes)
    carried = rearrange(project(cameras, rearrange(middles[:, :-1], "k t xy -> t xy k")), "t xy k -> k t xy")
    return (middles[:, 1:] - carried) * (span[:, 1:] & span[:, :-1])[..., None]


def _pixels_travelled(boxes: Tensor, steps: Tensor, height: int, width: int) -> Tensor:
    """How far each box gets, as Tensor[K].

    A way on which one edge stays behind counts half: its object may be coming nearer, or may be a blob that flickers.
    """
    middles, halves = running_sum(F.pad(steps, (0, 0, 1, 0)), 1), sides(boxes) / 2
    ways = torch.stack([middles, middles - halves, middles + halves])  # [3, K, T, 2]
    centre, *edges = ways.amax(2) - ways.amin(2)
    # The picture's border holds an edge in place however its object moves.
    left, top, right, bottom = boxes.unbind(2)
    cut = (torch.stack([left, top, width - right, height - bottom], 2) < 1).any(1)
    first, second = torch.cat(edges, 1).masked_fill(cut, torch.inf).chunk(2, 1)
    return (centre + centre.minimum(first).minimum(second)).norm(dim=1) / 2


def _reshaping(boxes: Tensor, known: Tensor) -> Tensor:
    """How much each track's shape varies, as it does when its box takes in a shadow or a neighbour now and then."""
    width, height = sides(boxes).masked_fill(~known[..., None], 1).clamp(min=1).unbind(2)
    aspects = (width / height).log()
    return masked_mean((aspects - masked_mean(aspects, known)[:, None]).abs(), known)


def _continues(boxes: Tensor, known: Tensor, previous: WindowTubes) -> Tensor:
    shared = previous.visible.shape[1]
    same = (iou(boxes[:, None, :shared], previous.boxes) > _SAME_OBJECT) & known[:, None, :shared] & previous.visible
    return same.flatten(1).any(1)


def _is_weather(boxes: Tensor, known: Tensor, steps: Tensor, size: Tensor) -> Tensor:
    """Whether each track is a speck among many of which most fall fast, as snow and rain do."""
    span = between_ends(known)[:, None]
    across, down = masked_mean(steps.mT, span[..., 1:] & span[..., :-1]).unbind(1)
    small = size < _FLAKE_PIXELS
    falling = small & (down > across.abs()) & (down > _FLAKE_FALL * masked_mean(sides(boxes)[..., 1], known))
    flakes, specks = ((known & which[:, None]).sum(0) for which in (falling, small))
    snowing = masked_mean((flakes >= _MANY_FLAKES) & (2 * flakes > specks), known) > 0.5
    # A far walker in the snow is small too, but does not fall. Flakes that were linked wrongly seem to jump about.
    fast = masked_mean(steps.norm(dim=2), known[:, 1:]) > _FLAKE_FALL * size
    return small & snowing & (falling | fast)


def _followed(boxes: Tensor, known: Tensor, evidence: Evidence, flows: Tensor) -> Tensor:
    """1 where the surroundings stream past each track's object, and 0 where it moves with them."""
    flow = F.avg_pool2d(flows[:-1, :2], 2)
    maps = torch.cat([flow, flow - camera_flow(evidence.cameras, flow, 2 * FLOW_STRIDE)], 1)
    around = enlarge(boxes[:, :-1], 2.0).transpose(0, 1)
    flow, residual = sample_boxes(maps, around / (2 * FLOW_STRIDE), _PATCH).chunk(2, 1)  # [T - 1, 2, K, y, x]
    inside = sample_boxes(evidence.probability[:-1], around / evidence.stride, _PATCH)

    def mean(values: Tensor, weights: Tensor) -> Tensor:
        return (values * weights).sum((3, 4), keepdim=True) / weights.sum((3, 4), keepdim=True).clamp(min=1e-3)

    passing, drifting = (
        masked_mean(rearrange(speeds, "t 1 k 1 1 -> k t"), known[:, :-1])
        for speeds in (mean(length(residual - mean(residual, inside)), 1 - inside), length(mean(flow, inside)))
    )
    return ((passing - _FLOW_NOISE) / (_FOLLOWED * (drifting + _FLOW_NOISE))).clamp(0, 1)
