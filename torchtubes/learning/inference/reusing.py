"""Searching a frame with new tokens only where it may show something new. The rest come from two key frames."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.appearance.dino import PATCH, Context, DinoTokens
from torchtubes.learning.model.network import LARGE, DetectorNetwork, Found, halve
from torchtubes.ops.boxes import area, coverage, enlarge, sides
from torchtubes.ops.images import max_blur

FAINT_SCORE = 0.15  # of a box that may be an object
_CELLS = 3  # across a patch, in which frames are compared
_LIGHT_RADIUS = 3  # patches
_NOISE, _CLEAR = 3.0, 12.0  # grey levels
_UNUSUAL = 5.0  # times the frame's median change, which is that of the scenery
_GROWTH, _MARGIN = 1.1, 7.0  # of an expected box; pixels
_STEP = 8  # patches, to which the count is rounded up


class _Scale(NamedTuple):
    tokens: Tensor  # [K, C, h, w]
    context: Context


class KeyFrames(NamedTuple):
    cells: Tensor  # [K, 3, _CELLS·h, _CELLS·w]
    occupied: Tensor  # bool [K, 1, h, w]: the patches of what the detector found
    whole: _Scale
    halved: _Scale

    @classmethod
    def join(cls, first: Self, second: Self) -> Self:
        def scale(one: _Scale, other: _Scale) -> _Scale:
            pairs = zip(one.context.keys_values, other.context.keys_values, strict=True)
            context = one.context._replace(keys_values=[torch.cat(pair, 2) for pair in pairs])
            return _Scale(torch.cat([one.tokens, other.tokens]), context)

        cells, occupied = torch.cat([first.cells, second.cells]), torch.cat([first.occupied, second.occupied])
        return cls(cells, occupied, scale(first.whole, second.whole), scale(first.halved, second.halved))


def search_key_frame(network: DetectorNetwork, frame: Tensor) -> tuple[KeyFrames, Found]:
    """Finds what the ``network`` itself does in ``frame`` (uint8 Tensor[1, 3, H, W])."""
    halved, scale = halve(frame)
    whole, half = (_Scale(*network.backbone.with_context(pixels)) for pixels in (frame, halved))
    found = network.find(frame, whole.tokens, network.find_large(halved, half.tokens, scale))
    occupied = _covered(found.boxes * (found.scores > FAINT_SCORE)[..., None], whole.tokens)
    return KeyFrames(_cells(frame), occupied, whole, half), found


def search_between(
    network: DetectorNetwork, frames: Tensor, keys: KeyFrames, nearer: Tensor, expected: Tensor, is_brief: Tensor
) -> Found:
    """Searches ``frames`` (uint8 Tensor[B, 3, H, W]) that lie between two ``keys``.

    Args:
        nearer (Tensor[B]): 0 or 1, the key that is nearer in time.
        expected (Tensor[B, M, 4]): where objects are likely to be.
        is_brief (bool Tensor[B]): whether an object that is not expected would have to come and go at once.
    """
    need, sources = _need(frames, keys, nearer, expected, is_brief)
    half_need = F.adaptive_max_pool2d(need, keys.halved.tokens.shape[2:])
    counts = [(values > 1).sum((1, 2, 3)).max() for values in (need, half_need)]
    count, half_count, has_large = torch.stack([*counts, (sides(expected) > LARGE / 1.4).any()]).tolist()

    large = None
    if has_large:
        halved, scale = halve(frames)
        half_sources = F.interpolate(sources, half_need.shape[2:])
        tokens = _tokens(network.backbone, halved, keys.halved, half_sources, nearer, half_need, half_count)
        large = network.find_large(halved, tokens, scale)
    tokens = _tokens(network.backbone, frames, keys.whole, sources, nearer, need, count)
    return network.find(frames, tokens, large)


def _need(frames: Tensor, keys: KeyFrames, nearer: Tensor, expected: Tensor, is_brief: Tensor) -> tuple[Tensor, Tensor]:
    """Over 1 where a patch needs a new token, and 0 or 1 for the key that shows it best. Tensor[B, 1, h, w] each."""
    differences = _cells(frames)[:, None] - keys.cells  # [B, 2, 3, _CELLS·h, _CELLS·w]
    changes, is_expected = max_blur(_largest(differences), 1), _covered(expected, keys.occupied)
    has_left = keys.occupied.transpose(0, 1) & ~is_expected  # an object's old tokens would still be taken for it
    fits = changes.masked_fill(has_left, torch.inf)
    sources = fits[:, 1:] + (1 - 2 * nearer.view(-1, 1, 1, 1)) < fits[:, :1]

    # Away from the expected objects, a change must stand out from the light's, and from that of passing scenery.
    unlit = _largest(differences - _light(differences))
    usual = _median(unlit.amin(1).flatten(1)) * is_brief
    unlit = unlit.masked_fill(has_left, torch.inf) / (_UNUSUAL * usual).clamp(min=_CLEAR).view(-1, 1, 1, 1)
    return torch.where(is_expected, changes / _NOISE, unlit).amin(1, keepdim=True), sources.float()


def _largest(differences: Tensor) -> Tensor:
    """In each patch, as Tensor[B, 2, h, w]."""
    return F.max_pool2d(differences.abs().amax(2), _CELLS)


def _light(differences: Tensor) -> Tensor:
    """The part of the ``differences`` that most patches nearby share."""
    light = F.pad(F.avg_pool2d(differences.flatten(0, 1), _CELLS), [_LIGHT_RADIUS] * 4, "replicate")
    for dim in (2, 3):
        light = _median(light.unfold(dim, 2 * _LIGHT_RADIUS + 1, 1))
    return F.interpolate(light, scale_factor=_CELLS).view_as(differences)


def _median(values: Tensor) -> Tensor:
    """Of the last dimension. ``median`` is not deterministic on CUDA."""
    return values.sort().values[..., values.shape[-1] // 2]


def _cells(frames: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(frames.float(), (frames.shape[2] // PATCH * _CELLS, frames.shape[3] // PATCH * _CELLS))


def _covered(boxes: Tensor, like: Tensor) -> Tensor:
    """Which patches of ``like`` (Tensor[..., h, w]) lie in or beside one of ``boxes`` (Tensor[B, M, 4])."""
    grown = enlarge(boxes, _GROWTH, _MARGIN) * (area(boxes) > 0)[..., None] / PATCH
    rows, columns = (coverage(grown[..., axis], grown[..., axis + 2], like.shape[3 - axis]) for axis in (1, 0))
    return (rows.mT @ columns)[:, None] > 0.25


def _tokens(
    backbone: DinoTokens, frames: Tensor, keys: _Scale, sources: Tensor, nearer: Tensor, need: Tensor, count: int
) -> Tensor:
    """Tensor[B, C, h, w]: new for the ``count`` patches of each frame that most ``need`` it."""
    flat = rearrange(keys.tokens, "k c h w -> k (h w) c")
    tokens = flat[sources.flatten(1).long(), torch.arange(flat.shape[1], device=flat.device)]
    if count:
        places = need.flatten(1).topk(min(count + -count % _STEP, flat.shape[1])).indices
        rows = torch.arange(len(frames), device=places.device)[:, None]
        tokens[rows, places] = backbone.some_tokens(frames, places, keys.context, nearer)
    return rearrange(tokens, "b (h w) c -> b c h w", h=need.shape[2])
