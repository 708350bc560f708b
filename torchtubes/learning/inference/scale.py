"""Whether a video repays a finer search. Motion's boxes cannot say: the objects that it missed are the small ones."""

from contextlib import suppress

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from torchtubes.annotations.samples import spread
from torchtubes.appearance.dino import patch_size
from torchtubes.errors import InputError
from torchtubes.io.video import Video
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.learning.training.pseudo_labels import MAX_PATCHES
from torchtubes.runtime.hot import compiling
from torchtubes.runtime.precision import run_finite

SEARCHED_PATCHES = "searched_patches"  # in a result's settings
_TRIAL_FRAMES = 3
_MIN_FRAMES = 24  # in fewer, the trial would cost more than the search
_FRAMES_FOR_A_TRIAL = 250  # a shorter video gets a second one only if the first is promising
_LEAST_STEP, _STEP = 1.4, 2  # times the patches
_CLEAR_SCORE = 0.35
_GAIN, _LEAST_GAIN = 1.2, 1.0  # in the sum of the clear scores: a factor, and an amount beyond that


def choose_patches(video: Video, network: DetectorNetwork, patches: int) -> int:
    """Twice the ``patches``, if the detector then finds clearly more in a few frames."""
    finer, length = min(_STEP * patches, MAX_PATCHES), video.expected_frames or 0
    if finer < _LEAST_STEP * patches or length < _MIN_FRAMES:
        return patches
    first, usual, fine = next(video.chunks(1)).indices[0], 0.0, 0.0
    numbers = [first + row * video.selection.stride for row in spread(length, _TRIAL_FRAMES)]
    with suppress(InputError):  # headers promise frames that are not there
        for tried, (_, frame) in enumerate(video.read(numbers, skip_damaged=True), 1):
            usual, fine = usual + _findings(frame, network, patches), fine + _findings(frame, network, finer)
            if fine <= _GAIN * usual and tried * _FRAMES_FOR_A_TRIAL >= length:
                break
    return finer if fine > _GAIN * usual + _LEAST_GAIN else patches


def _findings(frame: Tensor, network: DetectorNetwork, patches: int) -> float:
    size = patch_size(frame.shape[1], frame.shape[2], patches)
    pixels = resize(frame[None].to(network.object_test.device), list(size))
    with compiling(None):
        scores = run_finite(network, "detector", pixels).scores
    return float(torch.where(scores > _CLEAR_SCORE, scores, 0).sum())
