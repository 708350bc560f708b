"""Self-supervised features of every patch of a picture."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.ops.boxes import take
from torchtubes.runtime.hot import hot, varying
from torchtubes.runtime.precision import Network, fast_cpu_precision

PATCH = 14  # pixels
BLOCKS = 9  # of 12. The last three trade place for meaning, and boxes need place
_QUERIES_AT_ONCE = 64  # so that their scores stay in the cache
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def patch_size(height: int, width: int, patches: int) -> tuple[int, int]:
    """The size of about the same shape that holds about so many whole ``patches``."""
    scale = math.sqrt(patches / (height * width))
    return PATCH * max(1, round(height * scale)), PATCH * max(1, round(width * scale))


class Context(NamedTuple):
    """What patches attend to in some pictures, so that a like picture need not compute all of its own."""

    positions: Tensor  # [1 + h·w, C]: the class token, and each patch's place
    keys_values: list[Tensor]  # for each block, [2, heads, B, 1 + h·w, C / heads]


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

    def forward(self, frames: Tensor) -> Tensor:
        """Maps Tensor[B, 3, H, W] in 0..255, with sides that 14 divides, to Tensor[B, C, H/14, W/14].

        Each token has a mean of 0 and a variance of 1.
        """
        with self.autocast(frames.device):
            tokens = self._transform(self._embed(frames), self.network.blocks)
        return self._as_maps(tokens, frames)

    def with_context(self, frames: Tensor) -> tuple[Tensor, Context]:
        """As ``forward``, and what ``some_tokens`` needs."""
        keys_values = []
        with self.autocast(frames.device):
            patches = self._patches(frames)
            positions = self.network._pos_embed(torch.zeros_like(patches[:1]))
            tokens = positions + F.pad(patches.flatten(1, 2), (0, 0, self.network.num_prefix_tokens, 0))
            for block in self.network.blocks:
                tokens, own = _block(block, varying(tokens, 0))
                keys_values.append(own)
        return self._as_maps(tokens, frames), Context(positions[0], keys_values)

    def some_tokens(self, frames: Tensor, places: Tensor, context: Context, sources: Tensor) -> Tensor:
        """The tokens (Tensor[B, K, C]) of the patches at ``places`` (Tensor[B, K]), counted row by row.

        Each frame's other patches are taken to be those of one picture of ``context``: ``sources`` (Tensor[B]).
        """
        with self.autocast(frames.device):
            tokens, places = take(self._patches(frames).flatten(1, 2), places), places + self.network.num_prefix_tokens
            tokens = tokens + context.positions[places]
            for block, others in zip(self.network.blocks, context.keys_values, strict=True):
                tokens = _block_among(block, varying(tokens, 0, 1), varying(places, 0, 1), others, varying(sources, 0))
        return F.layer_norm(tokens.float(), (self.channels,))

    def _patches(self, frames: Tensor) -> Tensor:
        return self.network.patch_embed((frames - self.mean) / self.std)

    def _embed(self, frames: Tensor) -> Tensor:
        return self.network._pos_embed(self._patches(frames))

    def _transform(self, tokens: Tensor, blocks: Any) -> Tensor:
        for block in blocks:
            tokens, _ = _block(block, varying(tokens, 0))
        return tokens

    def _as_maps(self, tokens: Tensor, frames: Tensor) -> Tensor:
        patches = F.layer_norm(tokens[:, self.network.num_prefix_tokens :].float(), (self.channels,))
        return rearrange(patches, "b (h w) c -> b c h w", h=frames.shape[2] // PATCH)


@hot
def _block(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens after a transformer's ``block``, and their keys and values in it."""
    queries, keys_values = _project(block, tokens)
    return _mix(block, tokens, queries, keys_values), keys_values


@hot
def _block_among(block: Any, tokens: Tensor, places: Tensor, others: Tensor, sources: Tensor) -> Tensor:
    queries, own = _project(block, tokens)
    keys_values = others.index_select(2, sources)
    keys_values[:, :, torch.arange(len(places), device=places.device)[:, None], places] = own
    return _mix(block, tokens, queries, keys_values)


def _project(block: Any, tokens: Tensor) -> tuple[Tensor, Tensor]:
    parts = block.attn.qkv(block.norm1(tokens))
    parts = rearrange(parts, "b n (part head c) -> part head b n c", part=3, head=block.attn.num_heads).contiguous()
    return parts[0], parts[1:]


def _mix(block: Any, tokens: Tensor, queries: Tensor, keys_values: Tensor) -> Tensor:
    keys, values = keys_values
    if queries.is_cpu and queries.dtype == torch.bfloat16:  # the fused kernel takes twice as long there
        queries = queries * block.attn.scale
        pieces = [queries] if torch.compiler.is_compiling() else queries.split(_QUERIES_AT_ONCE, 2)
        mixed = torch.cat([(piece @ keys.mT).softmax(3) @ values for piece in pieces], 2)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values)
    tokens = tokens + block.ls1(block.attn.proj(rearrange(mixed, "head b n c -> b n (head c)")))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))
