"""A stand-in for DINOv2 that is small enough for tests. Its random tokens tell colours and textures apart."""

import torch
from timm.models.vision_transformer import VisionTransformer

from torchtubes.appearance.dino import DinoTokens


def small_network(seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return VisionTransformer(
            img_size=56,
            patch_size=14,
            embed_dim=32,
            depth=1,
            num_heads=2,
            num_classes=0,
            init_values=0.1,
            dynamic_img_size=True,
        )


def small_dino():
    return DinoTokens(small_network())
