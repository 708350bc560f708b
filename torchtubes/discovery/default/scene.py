"""What the tracker sees of a frame: its pixels, how the camera moved, and what differs from the background."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes.discovery.patches import constant, resize
from torchtubes.discovery.shots import Block
from torchtubes.motion.background import estimate_background
from torchtubes.motion.camera import camera_poses, fit_cameras
from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.motion.shake import resample
from torchtubes.ops.images import gradients, length

_CAMERA_PIXELS = 176 * 128
_NOISE = 1 / 255
_STRICTNESS = 3
_MIN_AGREEMENT = 0.2  # of the frame: less than that is a group of objects, not the camera
_STEADY_DRIFT = 0.003  # of the frame's width in a block
_REACH = 8  # blocks before and after a frame from which its background is taken
_FIXED_BLOCKS = 4  # for which one background serves while the camera stands still
_MIN_SEEN = 0.55  # of those frames, for a spot to have a background
_SPREADS = 2
_FOREGROUND_CONTRAST = 0.07, 0.22  # from certainly background to certainly not


class View(NamedTuple):
    number: int  # in the video
    frame: Tensor  # uint8 [3, H, W]
    foreground: Tensor  # [1, H/2, W/2] in 0..1
    camera: Tensor  # [3, 3], from the previous frame to this one
    steady: Tensor  # whether the background comes from enough frames of a camera that stood still

    def image(self) -> Tensor:
        """Red, green, blue and foreground in 0..1, as Tensor[4, H, W]."""
        foreground = F.interpolate(self.foreground[None], self.frame.shape[1:], mode="bilinear")[0]
        return torch.cat([self.frame.contiguous() / 255, foreground])


class _Block(NamedTuple):
    numbers: list[int]
    frames: Tensor  # uint8 [n, 3, H, W]
    cameras: Tensor  # [n, 3, 3]
    poses: Tensor  # float64 [n, 3, 3], from the last frame of the block before to each frame, at half size
    key: Tensor  # [3, H/2, W/2], the last frame
    fixed: bool  # the camera has not moved since the block before


def views(blocks: Iterable[Block], generator: torch.Generator) -> Iterator[list[View]]:
    """Turns blocks of frames into blocks of views, holding a fixed number of blocks."""
    past: deque[_Block] = deque(maxlen=_REACH)
    ahead: deque[_Block] = deque()

    model, age = None, 0

    def emit() -> list[View]:
        nonlocal model, age
        around = [*past, *ahead]
        age += 1
        if model is None or age >= _FIXED_BLOCKS or not ahead[0].fixed:
            model, age = _background(around, len(past)), 0
        emitted = _block_views(ahead[0], model, _is_steady(around))
        done = ahead.popleft()
        past.append(done._replace(frames=done.frames.new_empty(0)))  # only its key is still needed
        return emitted

    previous = None
    for numbers, frames in blocks:
        size = frames.shape[2], frames.shape[3]
        shrink = min(1.0, math.sqrt(_CAMERA_PIXELS / (frames.shape[2] * frames.shape[3])))
        small = resize(
            frames, (max(16, 2 * round(frames.shape[2] * shrink / 2)), max(16, 2 * round(frames.shape[3] * shrink / 2)))
        )
        cameras = _camera_motion(torch.cat([small[:1] if previous is None else previous, small]), size, generator)
        previous, poses = small[-1:], camera_poses(_rescale(cameras, 0.5, 0.5))[1:]
        fixed = bool((cameras == torch.eye(3, device=frames.device)).all())
        ahead.append(_Block(numbers, frames, cameras, poses, _halve(frames[-1:])[0], fixed))
        if len(ahead) > _REACH:
            yield emit()
    while ahead:
        yield emit()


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
    aligned, _ = resample(grey[1:], cameras)
    moving, fixed = _differences(grey[:-1], aligned), _differences(grey[:-1], grey[1:])
    ayes, noes = (((a < 0.85 * b) & (b > _NOISE)).float().mean(1) for a, b in ((moving, fixed), (fixed, moving)))
    return (ayes > _MIN_AGREEMENT) & (ayes > noes)


def _differences(first: Tensor, second: Tensor) -> Tensor:
    return F.avg_pool2d((first - second).abs(), 4).flatten(1)


def _rescale(cameras: Tensor, x: float, y: float) -> Tensor:
    scale = constant((x, y, 1), cameras.device)
    return cameras * scale[:, None] / scale


def _block_views(block: _Block, model: Tensor, steady: Tensor) -> list[View]:
    known: Tensor | bool = True
    if not block.fixed:
        model, known = resample(model, (block.poses[-1] @ torch.linalg.inv_ex(block.poses).inverse).float())
    contrast = (_halve(block.frames) - model[:, :3]).abs_().amax(1, keepdim=True) - model[:, 3:]
    low, high = _FOREGROUND_CONTRAST
    foreground = ((contrast - low) / (high - low)).clamp(0, 1) * known
    return [View(*parts, steady) for parts in zip(block.numbers, block.frames, foreground, block.cameras, strict=True)]


def _is_steady(blocks: list[_Block]) -> Tensor:
    drift = torch.stack([block.poses[-1, :2, 2].norm() for block in blocks]).mean()
    return (drift < _STEADY_DRIFT * blocks[0].key.shape[2]) & (len(blocks) > _REACH // 2)


def _background(blocks: list[_Block], now: int) -> Tensor:
    """The empty scene at the end of block ``now``, from nine frames, and its tolerance: Tensor[1, 4, h, w]."""
    poses = camera_poses(torch.stack([block.poses[-1] for block in blocks]))[1:]
    chosen = [round(step * (len(blocks) - 1) / 8) for step in range(9)]
    to_others = (poses[chosen] @ torch.linalg.inv_ex(poses[now]).inverse).float()
    aligned, known = resample(torch.stack([blocks[row].key for row in chosen]), to_others)
    background = estimate_background(aligned.where(known, blocks[now].key))
    spread = length(background.spread) + (known.float().mean(0) < _MIN_SEEN)
    # Edges are never aligned exactly, so a pixel has to differ from the background by more than its slope and spread.
    tolerance = 0.5 * length(torch.cat(gradients(background.image), 1)) + _SPREADS * spread
    return torch.cat([background.image, tolerance], 1)
