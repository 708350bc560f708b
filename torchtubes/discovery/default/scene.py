"""What the tracker sees of a frame: its pixels, how the camera moved, and what differs from the background."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.patches import constant, resize
from torchtubes.motion.background import estimate_background
from torchtubes.motion.camera import fit_cameras, project
from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.ops.images import gradients, length
from torchtubes.ops.kernels import grid_sample

_CAMERA_PIXELS = 176 * 128
_NOISE = 1 / 255
_STRICTNESS = 3
_MIN_AGREEMENT = 0.2  # of the frame: less than that is a group of objects, not the camera
_STEADY_DRIFT = 0.003  # of the frame's width in a block
_REACH = 8  # blocks before and after a frame from which its background is taken
_MIN_SEEN = 0.55  # of those frames, for a spot to have a background
_SPREADS = 2
_FOREGROUND_CONTRAST = 0.07, 0.22  # from certainly background to certainly not


class View(NamedTuple):
    frame: Tensor  # uint8 [3, H, W]
    foreground: Tensor  # [1, H/2, W/2] in 0..1
    camera: Tensor  # [3, 3], from the previous frame to this one
    steady: Tensor  # whether the background comes from enough frames of a camera that stood still

    def image(self) -> Tensor:
        """Red, green, blue and foreground in 0..1, as Tensor[4, H, W]."""
        foreground = F.interpolate(self.foreground[None], self.frame.shape[1:], mode="bilinear")[0]
        return torch.cat([self.frame.contiguous() / 255, foreground])


class _Block(NamedTuple):
    frames: Tensor  # uint8 [n, 3, H, W]
    cameras: Tensor  # [n, 3, 3]
    poses: Tensor  # [n, 3, 3], from the last frame of the block before to each frame
    key: Tensor  # [3, H/2, W/2], the last frame


def views(blocks: Iterable[Tensor], size: tuple[int, int], generator: torch.Generator) -> Iterator[list[View]]:
    """Turns blocks of uint8 frames into blocks of views of ``size``, holding a fixed number of blocks."""
    past: deque[_Block] = deque(maxlen=_REACH)
    ahead: deque[_Block] = deque()

    def emit() -> list[View]:
        emitted = _block_views([*past, *ahead], len(past))
        done = ahead.popleft()
        past.append(done._replace(frames=done.frames.new_empty(0)))  # only its key is still needed
        return emitted

    previous = None
    for frames in blocks:
        shrink = min(1.0, math.sqrt(_CAMERA_PIXELS / (frames.shape[2] * frames.shape[3])))
        small = resize(
            frames, (max(16, 2 * round(frames.shape[2] * shrink / 2)), max(16, 2 * round(frames.shape[3] * shrink / 2)))
        )
        cameras = _camera_motion(torch.cat([small[:1] if previous is None else previous, small]), size, generator)
        previous, frames = small[-1:], resize(frames, size)
        poses = [cameras[0]]
        for camera in cameras[1:]:
            poses.append(_compose(camera, poses[-1]))
        ahead.append(_Block(frames, cameras, torch.stack(poses), _halve(frames[-1:])[0]))
        if len(ahead) > _REACH:
            yield emit()
    while ahead:
        yield emit()


def _compose(second: Tensor, first: Tensor) -> Tensor:
    return (second.double() @ first.double()).float()  # double is safe from a caller's TF32 setting


def _halve(frames: Tensor) -> Tensor:
    return resize(frames, (frames.shape[2] // 2, frames.shape[3] // 2)).contiguous() / 255


def _camera_motion(frames: Tensor, size: tuple[int, int], generator: torch.Generator) -> Tensor:
    """The homography from each of the small ``frames`` to the next, in pixels of frames of ``size``."""
    grey, fixed = frames.float().mean(1, keepdim=True) / 255, torch.eye(3, device=frames.device)
    if (_differences(grey[:-1], grey[1:]) > _NOISE).float().mean(1).amax() <= _MIN_AGREEMENT:
        return fixed.expand(len(frames) - 1, 3, 3)
    flow, _ = InverseSearchFlow()(frames)
    texture = length(torch.cat(gradients(F.avg_pool2d(grey[:-1], 2)), 1))
    # The fit is strict, or objects that move a pixel a frame would count as background.
    cameras = fit_cameras(flow, texture, max(1, min(flow.shape[2:]) // 16), generator, _NOISE, _STRICTNESS)
    moved = _beats_standing_still(grey, cameras)
    cameras = torch.where(moved[:, None, None], cameras, fixed)
    return _rescale(cameras, size[1] / frames.shape[3], size[0] / frames.shape[2])


def _beats_standing_still(grey: Tensor, cameras: Tensor) -> Tensor:
    """Whether ``cameras`` align much of each frame clearly better than a fixed camera does.

    On a plain background the fit follows whatever moves, and a fixed camera's small errors would add up.
    """
    aligned, _ = _warp(grey[1:], _rescale(cameras, 2, 2))
    moving, fixed = _differences(grey[:-1], aligned), _differences(grey[:-1], grey[1:])
    ayes, noes = (((a < 0.85 * b) & (b > _NOISE)).float().mean(1) for a, b in ((moving, fixed), (fixed, moving)))
    return (ayes > _MIN_AGREEMENT) & (ayes > noes)


def _differences(first: Tensor, second: Tensor) -> Tensor:
    return F.avg_pool2d((first - second).abs(), 4).flatten(1)


def _rescale(cameras: Tensor, x: float, y: float) -> Tensor:
    scale = constant((x, y, 1), cameras.device)
    return cameras * scale[:, None] / scale


def _block_views(blocks: list[_Block], now: int) -> list[View]:
    block = blocks[now]
    background, spread = _background(blocks, now)
    to_key = _compose(block.poses[-1], torch.linalg.inv_ex(block.poses).inverse)
    # Edges are never aligned exactly, so a pixel has to differ from the background by more than its slope and spread.
    tolerance = 0.5 * length(torch.cat(gradients(background), 1)) + _SPREADS * spread
    expected, known = _warp(torch.cat([background, tolerance], 1).expand(len(to_key), -1, -1, -1), to_key)
    contrast = (_halve(block.frames) - expected[:, :3]).abs_().amax(1, keepdim=True) - expected[:, 3:]
    low, high = _FOREGROUND_CONTRAST
    foreground = ((contrast - low) / (high - low)).clamp(0, 1) * known
    drift = torch.stack([other.poses[-1, :2, 2].norm() for other in blocks]).mean()
    steady = (drift < _STEADY_DRIFT * block.frames.shape[3]) & (len(blocks) > _REACH // 2)
    return [View(*parts, steady) for parts in zip(block.frames, foreground, block.cameras, strict=True)]


def _background(blocks: list[_Block], now: int) -> tuple[Tensor, Tensor]:
    """The empty scene of block ``now``'s last frame, from nine frames around it, and how much it varies."""
    poses = [blocks[0].poses[-1]]
    for block in blocks[1:]:
        poses.append(_compose(block.poses[-1], poses[-1]))
    chosen = [round(step * (len(blocks) - 1) / 8) for step in range(9)]
    to_others = _compose(torch.stack([poses[row] for row in chosen]), torch.linalg.inv_ex(poses[now]).inverse)
    aligned, known = _warp(torch.stack([blocks[row].key for row in chosen]), to_others)
    background = estimate_background(blocks[now].key.lerp(aligned, known))
    return background.image, length(background.spread) + (known.mean(0) < _MIN_SEEN)


def _warp(halves: Tensor, cameras: Tensor) -> tuple[Tensor, Tensor]:
    """Reads half-size images where full-size ``cameras`` point. The second result is 1 where that is inside them."""
    height, width = halves.shape[2:]
    # A homography is smooth, so a coarse grid of it is interpolated.
    xs, ys = (torch.linspace(1, 2 * side - 1, 17, device=halves.device) for side in (width, height))
    x, y = project(cameras, torch.stack(torch.meshgrid(xs, ys, indexing="xy")).flatten(1)).nan_to_num(-2).unbind(1)
    coarse = torch.stack([x / width - 1, y / height - 1], 1).unflatten(2, (17, 17))
    grid = F.interpolate(coarse, (height, width), mode="bilinear", align_corners=True)
    warped = grid_sample(halves, grid.permute(0, 2, 3, 1), "border")
    return warped, (grid.abs().amax(1, keepdim=True) <= 1).float()
