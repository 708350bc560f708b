"""Which samples are held out for validation."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

import torch
from torch import Tensor

from torchtubes.annotations.labelled import LabelledVideo
from torchtubes.errors import InputError

GAP_SECONDS = 2.0  # left out between the two parts of a lone video, whose neighbouring frames are near copies
_CLOSE_ENOUGH = 0.1  # of the wanted share. Balancing no further lets most videos keep their side as others are added
_MOVABLE_VIDEOS = 1024  # balancing tries every pair of these, the largest


def split_by_name(videos: list[LabelledVideo], patterns: Sequence[str]) -> list[LabelledVideo]:
    """Holds out the videos with a result that one of ``patterns`` names, or whose folder it names."""
    held_out = set()
    for pattern in patterns:
        if not (matches := {video.name for video in videos if _is_named(video, pattern.rstrip("/"))}):
            raise InputError(
                f"No result with samples is called {pattern!r}, so it cannot be held out. "
                f"Names look like {videos[0].name!r}."
            )
        held_out |= matches
    if len(held_out) == len(videos):
        raise InputError(f"Holding out {', '.join(patterns)} leaves no video to train on.")
    return [replace(video, split="val" if video.name in held_out else "train") for video in videos]


def _is_named(video: LabelledVideo, pattern: str) -> bool:
    paths = [PurePosixPath(name) for name in (video.name, *(result.name for result in video.table.results))]
    names = [str(part) for path in paths for part in (path, *path.parents[:-1])]
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def split_by_share(videos: list[LabelledVideo], fraction: float) -> list[LabelledVideo]:
    """Holds out whole videos, to come near ``fraction`` of the images and of each class. A lone one is cut in two."""
    if len(videos) == 1:
        return _split_by_time(videos[0], fraction)
    ordered = sorted(videos, key=lambda video: hashlib.sha256(os.fsencode(video.content)).digest())
    boxes = [video.boxes_by_class() for video in ordered]
    classes = sorted(set().union(*boxes))
    table = [[len(v.samples.images), *(n[c] for c in classes)] for v, n in zip(ordered, boxes, strict=True)]
    counts = torch.tensor(table, dtype=torch.float64, device="cpu")
    sides = _balance(counts / counts.sum(0), fraction).tolist()
    held_out = {video.name for video, is_held in zip(ordered, sides, strict=True) if is_held}
    return [replace(video, split="val" if video.name in held_out else "train") for video in videos]


def _balance(shares: Tensor, fraction: float) -> Tensor:
    """Tensor[V]: the videos whose ``shares`` (Tensor[V, C]) add up to about ``fraction`` in every column.

    It starts from the first videos, then moves one or two at a time to the other side for as long as that helps.
    """
    held = shares[:, 0].cumsum(0) <= fraction
    held[0], held[-1] = True, False
    movable = shares.norm(dim=1).argsort(descending=True, stable=True)[:_MOVABLE_VIDEOS]
    alone = torch.eye(len(movable), dtype=torch.bool, device=shares.device)  # the diagonal moves one video, not two
    while (error := shares[held].sum(0) - fraction).abs().max() > _CLOSE_ENOUGH * min(fraction, 1 - fraction):
        signs = 1 - 2 * held[movable].to(shares.dtype)
        moves = signs[:, None] * shares[movable]
        single = 2 * moves @ error + moves.square().sum(1)  # the change in the squared error
        change = single.where(alone, single[:, None] + single + 2 * moves @ moves.T)
        count = held.sum() + signs.where(alone, signs[:, None] + signs)
        change[(count == 0) | (count == len(held))] = 0
        if change.min() > -1e-9:
            break
        pair = movable[list(set(divmod(int(change.argmin()), len(movable))))]
        held[pair] = ~held[pair]
    return held


def _split_by_time(video: LabelledVideo, fraction: float) -> list[LabelledVideo]:
    frames, images = video.samples.frames.unique(), video.samples.images  # each side must get a box
    # For each frame as the first one held out, the images on each side.
    train = torch.searchsorted(frames, frames - round(GAP_SECONDS * (video.video.fps or 25)))
    val = len(frames) - torch.arange(len(frames), device=frames.device)
    if not train.any():
        raise InputError(
            f"Only {video.name} has samples, and they span under {GAP_SECONDS:g} s, which is too short to hold a part "
            "out. Add videos, or leave the validation fraction out."
        )
    cut = int((val / (train + val) - fraction).abs().where(train > 0, torch.inf).argmin())
    return [
        replace(video.only(images[images <= frames[train[cut] - 1]]), split="train"),
        replace(video.only(images[images >= frames[cut]]), split="val"),
    ]
