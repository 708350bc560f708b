"""Learning what a window's objects look like, from the tubes that motion found and a few of its frames."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence
from torchtubes.ops.boxes import area, box_sums, coverage
from torchtubes.ops.images import box_blur
from torchtubes.ops.linking import masked_mean
from torchtubes.runtime.hot import map_chunks
from torchtubes.streaming.window import KEEP_SCORE, Stages, WindowTubes

_STEP_TO_CARRY, _STEP_TO_JUDGE = 6, 12  # frames between key frames
_MAX_CHUNK = 16  # key frames are few, and a compiled chunk is padded
_CLEAR_ATTENTION = 3.0  # times the mean, at which a patch is as likely a thing as not
_ANY_PIXEL = 0.02  # the weight of a box's pixel that is not foreground: a resting object has no other
_RIDGE = 3.0  # times the variance of a token's channel. So much keeps to what kinds share, and finds look-alikes
_SCENERY_WEIGHT = 2.0  # against 1 for the objects, in the first fit
_FAR_WEIGHT = 0.1  # of scenery with no object near it, against 1 amid objects
_USUAL_LIKENESS = 0.7  # of a true object's foreground
_PATCHES_TO_JUDGE, _PATCHES_TO_OUTLINE = 2.0, 4.0  # across an object
_CLEAR_TRAVEL = 2.7  # in its own sizes, the most that is measured. Under 1, a tube has not left its first place
_COARSE = 4  # pixels of the maps that are summed in boxes
_LEAST_MASS = 1e-4  # patches. Less is lost in the rounding of summed maps
_TINY = 1e-12


class KeyFrames(NamedTuple):
    places: Tensor  # [F]: in the window, from its first frame to its last
    tokens: Tensor  # [F, C, h, w]
    attended: Tensor  # [F, 1, h, w], in 0..1


class Look(NamedTuple):
    keys: Tensor  # [F]: the key frames' places
    likeness: Tensor  # [F, 1, h, w]: about 1 on what looks like the objects, and 0 on scenery


def key_frames(length: int, to_carry: bool, device: torch.device) -> Tensor:
    """Evenly spread frames: more if flow is ``to_carry`` a map between them than if they only judge tubes."""
    count = math.ceil((length - 1) / (_STEP_TO_CARRY if to_carry else _STEP_TO_JUDGE)) + 1
    return torch.linspace(0, length - 1, count, device=device).round().long()


def describe_frames(frames: Tensor, places: Tensor, stages: Stages) -> KeyFrames:
    assert stages.appearance is not None
    tokens, attention = map_chunks(stages.appearance, min(stages.chunk, _MAX_CHUNK), frames[places])
    return KeyFrames(places, tokens, attention.square() / (attention.square() + _CLEAR_ATTENTION**2))


def learn_look(keys: KeyFrames, evidence: list[Evidence], tubes: list[WindowTubes]) -> Look:
    """Fits a linear probe to the key frames' tokens. Its objects are the patches that move and draw attention.

    Scenery, spray and reflections may move, and a signpost draws attention, but few things other than objects do both.
    """
    places, tokens, attended = keys

    def seeds(emphasis: Tensor) -> Tensor:
        return torch.stack([_seeds(*pair, places, emphasis) for pair in zip(evidence, tubes, strict=True)]).sum(0)

    first = _ridge(tokens, _shares(seeds(attended**1.5)), _SCENERY_WEIGHT * _shares(1 - attended))

    # Attention favours heads and wheels. The second fit takes in the whole body, and tells it from what is beside it.
    label = (2 * first - 0.5).clamp(0, 1)
    scenery = (1 - label).square() * (box_blur(label, 2) + _FAR_WEIGHT)
    return Look(places, _ridge(tokens, _shares(seeds(torch.ones_like(label)) * label), _shares(scenery)))


def _seeds(evidence: Evidence, tubes: WindowTubes, keys: Tensor, emphasis: Tensor) -> Tensor:
    """Spreads each box's weight over its foreground by ``emphasis`` (Tensor[F, 1, h, w]).

    Only its size and its tube's score set that weight, so what draws all the attention cannot drown out other objects.
    """
    (height, width), (rows, columns) = evidence.frame_size, emphasis.shape[2:]
    foreground = emphasis * (F.interpolate(evidence.probability[keys], (rows, columns), mode="area") + _ANY_PIXEL)
    left, top, right, bottom = tubes.boxes[:, keys].transpose(0, 1).unbind(2)
    x_scale, y_scale = columns / width, rows / height
    boxes = torch.stack([x_scale * left, y_scale * top, x_scale * right, y_scale * bottom], 2)
    weights = tubes.visible[:, keys].T * tubes.scores.square() * area(boxes).sqrt()  # not by area: small ones count too
    weights = weights / box_sums(foreground, boxes)[..., 0].clamp(min=_LEAST_MASS)
    down, across = coverage(boxes[..., 1], boxes[..., 3], rows), coverage(boxes[..., 0], boxes[..., 2], columns)
    return foreground * einsum(down * weights[..., None], across, "f k y, f k x -> f y x")[:, None]


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum().clamp(min=_TINY)


def _ridge(tokens: Tensor, objects: Tensor, scenery: Tensor) -> Tensor:
    """Regresses each token to 1 with its weight in ``objects`` and to 0 with that in ``scenery``. Returns the fit."""
    rows = rearrange(tokens, "f c h w -> (f h w) c")
    total = (objects + scenery).sum()
    ones, weights = objects.flatten() / total, (objects + scenery).flatten() / total
    rows = rows - weights @ rows
    covariance = (rows.T * weights) @ rows
    ridge = _RIDGE * torch.eye(len(covariance), device=rows.device)
    direction = torch.linalg.solve_ex(covariance + ridge, ones @ rows).result
    return (rows @ direction + ones.sum()).view_as(objects)


def attention_terms(
    terms: dict[str, Tensor], keys: KeyFrames, boxes: Tensor, visible: Tensor, evidence: Evidence
) -> dict[str, Tensor]:
    """Adds to each tube's ``terms`` how much attention the foreground in its ``boxes`` (Tensor[K, T, 4]) draws."""
    attention, certainty, _ = _glimpse(keys.attended, keys.places, boxes, visible, evidence)
    attention, unconfirmed = (certainty * attention).square(), terms["bias"]
    if evidence.witness == "background":
        # What crosses a fixed view needs no attention, of which each member of a crowd gets little. What stays gains
        # nothing by it, as in an empty scene it falls on anything, such as a road marking.
        travels = (terms["travel"] / math.log(_CLEAR_TRAVEL)).clamp(0, 1)
        attention, unconfirmed = attention * travels, 1 - travels
    return terms | {"unconfirmed": unconfirmed, "attention": attention}


def likeness_terms(
    terms: dict[str, Tensor], look: Look, seed_score: Tensor, boxes: Tensor, visible: Tensor, evidence: Evidence
) -> dict[str, Tensor]:
    """Adds how like the objects that foreground is. ``seed_score`` is the best that motion alone gave a tube."""
    likeness, certainty, patches = _glimpse(look.likeness.clamp(0, 1), look.keys, boxes, visible, evidence)
    # Likeness earns nothing, as a lone false tube is like itself. Its lack says little of a speck.
    unlikeness = certainty * (patches / _PATCHES_TO_JUDGE).clamp(max=1) * (_USUAL_LIKENESS - likeness).clamp(min=0)
    terms = terms | {"unlikeness": unlikeness}
    if "stationary" in terms:  # what looks like the objects that travel is one of them, at rest
        waived = (seed_score >= KEEP_SCORE) * (likeness / _USUAL_LIKENESS).clamp(max=1)
        terms["stationary"] = terms["stationary"] * (1 - waived)
    if evidence.witness == "appearance":
        terms["coarseness"] = (_PATCHES_TO_OUTLINE / patches).log().clamp(min=0)
        terms["seeds"] = seed_score.clamp(max=KEEP_SCORE).expand_as(likeness)
    return terms


def _glimpse(maps: Tensor, keys: Tensor, boxes: Tensor, visible: Tensor, evidence: Evidence) -> tuple[Tensor, ...]:
    """The key frames' ``maps`` on each tube's foreground: the mean, how certain that is, and the patches across it."""
    foreground = F.avg_pool2d(evidence.probability[keys], _COARSE // evidence.stride) + _ANY_PIXEL
    weighted = foreground * F.interpolate(maps, foreground.shape[2:], mode="bilinear")
    mass, sums = box_sums(torch.cat([foreground, weighted], 1), boxes[:, keys].transpose(0, 1) / _COARSE).unbind(2)
    seen = visible[:, keys]
    glimpses = seen.sum(1)
    patch = math.sqrt(math.prod(evidence.frame_size) / math.prod(maps.shape[2:]))
    patches = masked_mean(area(boxes).sqrt(), visible).clamp(min=1) / patch
    return masked_mean((sums / mass.clamp(min=_TINY)).T, seen), glimpses / (glimpses + 0.5), patches
