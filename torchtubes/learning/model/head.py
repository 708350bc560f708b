"""The trained part of the detector: from tokens and pixels to a score and a box in every cell."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from torchtubes.appearance.dino import PATCH
from torchtubes.ops.boxes import take
from torchtubes.ops.images import pixel_grid
from torchtubes.runtime.hot import hot, varying

CELL = PATCH // 2  # pixels
_COARSE_CHANNELS, _FINE_CHANNELS = 64, 32
_FIRST_OUTPUT = (-3.0, 1.2, 1.5, 1.2, 1.5)  # untrained, it says: unlikely, and about 40 by 56 pixels
_MAX_LOG_REACH = 6.0
_VOTE_POWER = 4  # of a cell's score, as its weight in its neighbours' boxes


class Cells(NamedTuple):
    logits: Tensor  # [B, h, w]: that an object is centred here, and that its box fits
    boxes: Tensor  # [B, h, w, 4], in pixels


def cell_centres(like: Tensor) -> Tensor:
    """The (x, y) in pixels of each cell of ``like`` (Tensor[..., h, w]), as Tensor[h, w, 2]."""
    return CELL * (rearrange(pixel_grid(like), "xy h w -> h w xy") + 0.5)


def _layer(inputs: int, outputs: int, side: int = 3, stride: int = 1, padding: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Head(nn.Module):
    """A small U-Net over the tokens, which sees whole objects. Pixels join at its end, for edges and tiny objects."""

    def __init__(self, token_channels: int) -> None:
        super().__init__()
        coarse, fine = _COARSE_CHANNELS, _FINE_CHANNELS
        self.tokens, self.pixels = _layer(token_channels, coarse, 1, 1, 0), _layer(3, fine, CELL, CELL, 0)
        self.mix = _layer(coarse, coarse)
        self.down = nn.ModuleList(nn.Sequential(_layer(coarse, coarse, stride=2), _layer(coarse, coarse)) for _ in "12")
        self.up = nn.ModuleList(_layer(coarse, coarse) for _ in "12")
        self.enlarge = nn.Sequential(nn.Conv2d(coarse, 4 * fine, 1), nn.PixelShuffle(2))
        self.join, self.output = _layer(fine, fine), nn.Conv2d(fine, len(_FIRST_OUTPUT), 3, padding=1)
        self.output.weight.data *= 0.1
        self.output.bias = nn.Parameter(self.output.weight.new_tensor(_FIRST_OUTPUT))

    @hot
    def forward(self, tokens: Tensor, frames: Tensor) -> Cells:
        """Takes Tensor[B, C, H/14, W/14], whose type its layers compute in, and Tensor[B, 3, H, W] in 0..255."""
        with torch.autocast(tokens.device.type, tokens.dtype, enabled=tokens.dtype != torch.float32):
            maps = self.tokens(tokens)
            levels = [maps + self.mix(maps)]
            for down in self.down:
                levels.append(down(levels[-1]))
            maps = levels[-1]
            for up, finer in zip(self.up, levels[-2::-1], strict=True):
                maps = up(F.interpolate(maps, finer.shape[2:]) + finer)
            maps = self.enlarge(maps + levels[0]) + self.pixels(frames.to(tokens.dtype) / 64 - 2)
            output = rearrange(self.output(self.join(maps)), "b c h w -> b h w c").float()

        # A box that is smaller than a cell may miss the cell's centre, so a reach can be a little negative.
        reach = CELL * (output[..., 1:].clamp(max=_MAX_LOG_REACH).exp() - 0.5)
        centres = cell_centres(output[..., 0])
        return Cells(output[..., 0], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], 3))


class Ensemble(nn.Module):
    """Heads that were trained apart. Each takes other scenery for an object, so their mean errs less than any."""

    def __init__(self, token_channels: int, count: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(Head(token_channels) for _ in range(count))

    def forward(self, tokens: Tensor, frames: Tensor) -> Cells:
        answers = [head(varying(tokens, 0), varying(frames, 0)) for head in self.members]
        return Cells(*(torch.stack(parts).mean(0) for parts in zip(*answers, strict=True)))


def peaks(cells: Cells, count: int) -> tuple[Tensor, Tensor]:
    """The boxes (Tensor[B, N, 4]) and scores (Tensor[B, N]) of up to ``count`` cells that beat their neighbours."""
    scores = cells.logits.sigmoid()[:, None]
    votes = scores**_VOTE_POWER + 1e-12
    boxes = F.avg_pool2d(rearrange(cells.boxes, "b h w c -> b c h w") * votes, 3, 1, 1) / F.avg_pool2d(votes, 3, 1, 1)
    scores = (scores * (scores == F.max_pool2d(scores, 3, 1, 1))).flatten(1)
    scores, places = scores.topk(min(count, scores.shape[1]))
    return take(boxes.flatten(2).mT, places), scores
