"""Self-supervised features of every patch of a picture."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.runtime.hot import hot
from torchtubes.runtime.precision import Network, fast_cpu_precision

PATCH = 14  # pixels
BLOCKS = 9  # of 12. The last three trade place for meaning, and boxes need place
_QUERIES_AT_ONCE = 128  # so that their scores stay in the cache
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def patch_size(height: int, width: int, patches: int) -> tuple[int, int]:
    """The size of about the same shape that holds about so many whole ``patches``."""
    scale = math.sqrt(patches / (height * width))
    return PATCH * max(1, round(height * scale)), PATCH * max(1, round(width * scale))


class DinoTokens(Network):
    """DINOv2's patch tokens. It was trained on pictures alone, with no labels of any kind.

    Args:
        network: timm's ``VisionTransformer``, with ``dynamic_img_size``. It is cut down to ``blocks``.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, blocks: int = BLOCKS) -> None:
        super().__init__()
        network.blocks = network.blocks[:blocks]
        self.network, self.channels = network, network.embed_dim
        self.cpu_precision = fast_cpu_precision()
        self.register_buffer("mean", 255 * torch.tensor(_MEAN, device="cpu")[:, None, None], persistent=False)
        self.register_buffer("std", 255 * torch.tensor(_STD, device="cpu")[:, None, None], persistent=False)
        self.eval().requires_grad_(False)

    @hot
    def forward(self, frames: Tensor) -> Tensor:
        """Maps Tensor[B, 3, H, W] in 0..255, with sides that 14 divides, to Tensor[B, C, H/14, W/14].

        Each token has a mean of 0 and a variance of 1.
        """
        with self.autocast(frames.device):
            tokens = self._transform(self._embed(frames), self.network.blocks)
        return self._as_maps(tokens, frames)

    def _embed(self, frames: Tensor) -> Tensor:
        return self.network._pos_embed(self.network.patch_embed((frames - self.mean) / self.std))

    def _transform(self, tokens: Tensor, blocks: Any) -> Tensor:
        for block in blocks:
            tokens = tokens + block.ls1(_attend(block.attn, block.norm1(tokens)))
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        return tokens

    def _as_maps(self, tokens: Tensor, frames: Tensor) -> Tensor:
        patches = F.layer_norm(tokens[:, self.network.num_prefix_tokens :].float(), (self.channels,))
        return rearrange(patches, "b (h w) c -> b c h w", h=frames.shape[2] // PATCH)


def _attend(attention: Any, tokens: Tensor) -> Tensor:
    parts = rearrange(attention.qkv(tokens), "b n (part head c) -> part head b n c", part=3, head=attention.num_heads)
    if parts.is_cpu and parts.dtype == torch.bfloat16:  # the fused kernel takes twice as long there
        queries, keys, values = parts.contiguous()
        pieces = (queries * attention.scale).split(_QUERIES_AT_ONCE, 2)
        mixed = torch.cat([(piece @ keys.mT).softmax(3) @ values for piece in pieces], 2)
    else:
        mixed = F.scaled_dot_product_attention(*parts)
    return attention.proj(rearrange(mixed, "head b n c -> b n (head c)"))
