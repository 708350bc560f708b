"""Generated clips of identical patterned squares, with their true boxes."""

import torch
import torch.nn.functional as F

from torchtubes.ops.boxes import iou

SIDE = 24


def squares(paths, length, *, size=(160, 224), pan=0, wall=None, texture=80, seed=0, world_seed=None):
    """Each path is (x, y, dx, dy) in the world, which the camera crosses at ``pan`` pixels a frame.

    ``wall`` is a box of the picture that hides what passes behind it. ``world_seed`` changes all but the squares.

    Returns:
        Frames (uint8 Tensor[T, 3, H, W]) and boxes (Tensor[K, T, 4]), also where they are hidden or outside.
    """
    generator = torch.Generator().manual_seed(seed)
    height, width = size
    pattern = 255 * F.interpolate(torch.rand(1, 3, 4, 4, generator=generator), (SIDE, SIDE))[0]
    if world_seed is not None:
        generator.manual_seed(world_seed)
    shape = height, width + pan * length
    coarse = torch.rand(1, 3, shape[0] // 8, shape[1] // 8, generator=generator)
    world = 80 + texture * F.interpolate(coarse, shape, mode="bicubic")[0]

    frames, boxes = [], torch.zeros(len(paths), length, 4)
    for time in range(length):
        canvas = F.pad(world[:, :, pan * time : pan * time + width], (SIDE,) * 4)
        for row, (x, y, dx, dy) in enumerate(paths):
            left, top = round(x + (dx - pan) * time), round(y + dy * time)
            boxes[row, time] = torch.tensor([left, top, left + SIDE, top + SIDE])
            if -SIDE <= left <= width and -SIDE <= top <= height:
                canvas[:, top + SIDE : top + 2 * SIDE, left + SIDE : left + 2 * SIDE] = pattern
        frame = canvas[:, SIDE:-SIDE, SIDE:-SIDE]
        if wall:
            frame[:, wall[1] : wall[3], wall[0] : wall[2]] = 70
        frames.append((frame + 2 * torch.randn(frame.shape, generator=generator)).clamp(0, 255).byte())
    return torch.stack(frames), boxes


def follow(tubes, boxes):
    """For each tube, the true object that it starts on and its mean IoU with that object where it has a box."""
    tubes = tubes.to("cpu")
    overlaps = iou(tubes.boxes[:, None], boxes)  # [tubes, objects, T]
    rows = torch.arange(len(tubes))
    objects = overlaps[rows, :, tubes.visible.int().argmax(1)].argmax(1)
    return objects.tolist(), overlaps[rows, objects].sum(1) / tubes.visible.sum(1)
