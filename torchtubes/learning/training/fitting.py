"""Training the heads on views."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from torchtubes.appearance.dino import DinoTokens
from torchtubes.atomic import atomic_path
from torchtubes.learning.model.head import Ensemble
from torchtubes.learning.model.loss import losses
from torchtubes.learning.model.network import head_precision
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training.probe import with_sure_background
from torchtubes.learning.training.views import view_reader
from torchtubes.runtime.stages import stage

_WEIGHT_DECAY = 0.05
_WARM_UP, _FULL_DOUBT = 0.15, 0.5  # shares of the steps
_DROPPED_CHANNELS = 0.15  # of the tokens, so that the head cannot lean on what marks one video
_STEPS_BETWEEN_CHECKPOINTS = 100


def fit_head(
    files: Sequence[Path],
    backbone: DinoTokens,
    probe: Tensor,
    steps: int,
    settings: LearnSettings,
    checkpoint: Path,
    progress: Callable[[int], None],
) -> Ensemble:
    """Goes on from ``checkpoint`` if it exists, and on a CPU gives the same head as an unbroken run.

    Args:
        probe: background that passes this probe for objects is left out of the loss.
    """
    device, precision, seed, batch = backbone.mean.device, head_precision(backbone), settings.seed, settings.batch_views
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        head = Ensemble(backbone.channels, settings.heads)
    head.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    first = 0
    if checkpoint.exists():
        first, head_state, optimizer_state = torch.load(checkpoint, map_location=device, weights_only=True)
        head.load_state_dict(head_state)
        optimizer.load_state_dict(optimizer_state)
    progress(first)

    read = view_reader(files, device)
    for step in range(first, steps):
        generator, done = torch.Generator().manual_seed(hash((seed, step)) % 2**32), (step + 1) / steps
        for member in head.members:  # each draws its own views
            with stage("reading"):
                views = read(torch.randint(len(files), (batch,), generator=generator, device="cpu"))
                views = views._replace(tokens=views.tokens.to(precision))
                kept = torch.rand(batch, backbone.channels, 1, 1, generator=generator, device="cpu") > _DROPPED_CHANNELS
                tokens = views.tokens * (kept / (1 - _DROPPED_CHANNELS)).to(views.tokens, non_blocking=True)
            with stage("forward"):
                cells = member(tokens, views.frames)
            with stage("loss"):
                costs = losses(cells, with_sure_background(views, probe).targets, doubt=min(1.0, done / _FULL_DOUBT))
            with stage("backward"):
                torch.stack([*costs.values()]).sum().backward()

        schedule = min(done / _WARM_UP, math.cos(done * math.pi / 2) ** 2)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * schedule
        with stage("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
        if (step + 1) % _STEPS_BETWEEN_CHECKPOINTS == 0:
            with atomic_path(checkpoint) as temporary, temporary.open("wb") as file:
                torch.save((step + 1, head.state_dict(), optimizer.state_dict()), file)
        progress(1)
    return head.eval()
