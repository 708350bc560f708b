"""What each patch of a frame looks like, and how much it matters to the picture as a whole."""

from typing import Any

import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from torchtubes.appearance.dino import BLOCKS, DinoTokens, patch_size
from torchtubes.runtime.hot import hot_on_gpu

_PIXELS_PER_PATCH = 200  # about the frame's own resolution


class DinoAppearance(DinoTokens):
    """DINOv2's patch tokens, and the attention of its class token, which rests on things rather than on scenery."""

    def __init__(self, network: Any) -> None:
        super().__init__(network, len(network.blocks))

    @hot_on_gpu
    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Maps uint8 Tensor[B, 3, H, W] to tokens (Tensor[B, C, h, w]) and attention (Tensor[B, 1, h, w], mean 1)."""
        height, width = frames.shape[2:]
        size = patch_size(height, width, height * width // _PIXELS_PER_PATCH)
        images = F.interpolate(frames.float(), size, mode="bilinear")
        *blocks, last = self.network.blocks
        with self.autocast(frames.device):
            tokens = self._transform(self._embed(images), blocks[:BLOCKS])
            parts = last.attn.qkv(last.norm1(self._transform(tokens, blocks[BLOCKS:])))
        query, key, _ = rearrange(
            parts.float(), "b n (part head c) -> part b head n c", part=3, head=last.attn.num_heads
        )
        logits = (query[:, :, :1] * key[:, :, self.network.num_prefix_tokens :]).sum(3) * last.attn.scale
        maps = self._as_maps(tokens, images)
        return maps, (logits.shape[2] * logits.softmax(2).mean(1)).view(-1, 1, *maps.shape[2:])
