"""Generated clips with known true boxes: textured objects in front of a textured world, under a moving camera."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.io.truth import Truth
from torchtubes.ops.kernels import grid_sample

_COLOURS = ((0.9, 0.25, 0.15), (0.15, 0.35, 0.9), (0.95, 0.8, 0.15), (0.75, 0.2, 0.8), (0.1, 0.8, 0.8))
_GROUND = (0.42, 0.5, 0.38)
_MIN_VISIBLE = 0.25  # of an object's area, for it to have a true box


@dataclass(frozen=True, kw_only=True)
class SceneObject:
    """A textured blob.

    Attributes:
        path: where its centre is in the picture, as (x, y) shares of the width and height. The points are spread
            evenly over the clip and joined by straight lines: repeat one to stand still, leave 0..1 to exit.
        size: about its width and height, as shares of the picture's height.
        look: objects with the same number look alike. By default each has its own look.
    """

    path: Sequence[tuple[float, float]]
    size: tuple[float, float] = (0.3, 0.3)
    look: int | None = None


class Scene(NamedTuple):
    frames: Tensor  # uint8 [T, 3, H, W]
    truth: Truth  # boxes [N, T, 4] round what shows of each object, and visible [N, T]


TWO_OBJECTS = (
    SceneObject(path=((0.2, 0.36), (0.42, 0.26), (0.65, 0.3)), size=(0.42, 0.3)),
    SceneObject(path=((0.82, 0.7), (0.45, 0.74)), size=(0.26, 0.34)),
)


def make_scene(
    objects: Sequence[SceneObject] = TWO_OBJECTS,
    *,
    length: int = 48,
    width: int = 426,
    height: int = 240,
    pan: tuple[float, float] = (1.5, 0.25),
    zoom: float = 1.0,
    noise: float = 0.0,
    seed: int = 0,
) -> Scene:
    """Draws a clip on the CPU. The same arguments give the same clip.

    Args:
        objects: back to front. With none, only the camera moves.
        pan: how far the camera moves right and down, in pixels a frame.
        zoom: the world's magnification in the last frame, against the first.
        noise: the standard deviation of sensor noise, in grey levels.
    """
    generator = torch.Generator().manual_seed(seed)
    with torch.device("cpu"):
        world = _texture(_GROUND, 2 * height, 2 * width, generator)
        looks = [number if item.look is None else item.look for number, item in enumerate(objects)]
        sprites = [_sprite(item, look, height, seed) for item, look in zip(objects, looks, strict=True)]
        picture = torch.tensor([width, height])
        pixels = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1) + 0.5
        frames = torch.empty(length, 3, height, width, dtype=torch.uint8)
        boxes = torch.zeros(len(objects), length, 4)
        for index in range(length):
            phase = index / max(1, length - 1)
            in_world = (pixels - picture / 2) / zoom**phase + torch.tensor(pan) * (index - length / 2)
            image, labels = _sample(world, in_world, "reflection"), torch.full((height, width), -1)
            for number, (item, sprite) in enumerate(zip(objects, sprites, strict=True)):
                layer = _sample(sprite, pixels - _along(item.path, phase) * picture, "zeros")
                image = image * (1 - layer[3]) + layer[:3]
                labels[layer[3] > 0.5] = number
            for number, sprite in enumerate(sprites):
                rows, columns = (labels == number).nonzero().unbind(1)
                if len(rows) >= _MIN_VISIBLE * sprite[3].sum():
                    boxes[number, index] = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            grain = noise * torch.randn(image.shape, generator=generator) if noise else 0
            frames[index] = (255 * image + grain).round().clamp(0, 255)
        ids, numbers = torch.arange(1, len(objects) + 1), torch.arange(length)
        return Scene(frames, Truth(boxes=boxes, visible=boxes[..., 2] > 0, ids=ids, frames=numbers))


def _texture(colour: Sequence[float], height: int, width: int, generator: torch.Generator) -> Tensor:
    """Noise at several scales around a colour, so that flow has something to hold on to at every pyramid level."""
    texture = torch.tensor(colour)[:, None, None]
    for cell in (3, 7, 16, 40):
        shape = (height // cell + 2, width // cell + 2)
        coarse = torch.randn(1, 1, *shape, generator=generator) + 0.4 * torch.randn(1, 3, *shape, generator=generator)
        texture = texture + 0.055 * F.interpolate(coarse, (height, width), mode="bicubic")[0]
    return texture.clamp(0, 1)


def _sprite(item: SceneObject, look: int, picture_height: int, seed: int) -> Tensor:
    """Premultiplied RGBA of an ellipse with a wavy outline."""
    generator = torch.Generator().manual_seed(1009 * seed + look + 1)
    width, height = (max(4, round(share * picture_height)) for share in item.size)
    x, y = torch.meshgrid(torch.linspace(-1, 1, width), torch.linspace(-1, 1, height), indexing="xy")
    angle, turns = torch.atan2(y, x), 2 * math.pi * torch.rand(2, generator=generator)
    radius = 0.88 + 0.07 * torch.sin(3 * angle + turns[0]) + 0.05 * torch.sin(5 * angle + turns[1])
    alpha = (torch.hypot(x, y) <= radius).float()[None]
    return torch.cat([_texture(_COLOURS[look % len(_COLOURS)], height, width, generator) * alpha, alpha])


def _along(path: Sequence[tuple[float, float]], phase: float) -> Tensor:
    position = phase * (len(path) - 1)
    before, after = torch.tensor(path[math.floor(position)]), torch.tensor(path[math.ceil(position)])
    return before + (after - before) * (position % 1)


def _sample(image: Tensor, offsets: Tensor, padding: str) -> Tensor:
    """``image`` at ``offsets [H, W, 2]``, in pixels from its centre."""
    grid = 2 * offsets / torch.tensor([image.shape[2], image.shape[1]])
    return grid_sample(image[None], grid[None], padding)[0]
