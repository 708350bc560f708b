"""Which kinds of evidence a window calls for."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor

from torchtubes.extraction.default.evidence import Evidence, LastResort
from torchtubes.extraction.default.fixed_camera import background_evidence, find_view, never_seen, view_background
from torchtubes.extraction.default.moving_camera import flow_evidence, outline_evidence
from torchtubes.extraction.default.overlays import without_text_lines
from torchtubes.extraction.default.settings import DefaultSettings
from torchtubes.ops.images import max_blur
from torchtubes.runtime.stages import stage
from torchtubes.streaming.window import Stages

_MAX_HIDDEN = 1 / 3  # of the foreground's area
_HIDDEN_MARGIN = 24  # pixels


def hear_witnesses(
    frames: Tensor, stages: Stages, memory: dict[str, Any], settings: DefaultSettings
) -> Iterator[Evidence | LastResort]:
    """A fixed camera's background is the sharpest and cheapest witness, where it ever shows. Otherwise flow is."""
    with stage("camera"):
        view = find_view(frames, stages.chunk)
    earlier = memory.pop("background", None)
    if view is None:
        flow = flow_evidence(frames, stages)
        yield flow
        yield partial(outline_evidence, frames, flow, stages.chunk)
        return
    with stage("background"):
        background = view_background(frames, view, earlier, stages.chunk)
        memory["background"] = background.image
    with stage("foreground"):
        evidence = background_evidence(frames, view, background, stages.chunk, settings)
    # Objects that stay in one place hide the scene there, as crowds do. Flow needs no empty scene, and takes that part.
    hidden = never_seen(background)
    if without_text_lines(hidden).mean() <= _MAX_HIDDEN * (evidence.probability > 0.5).float().mean():
        yield evidence
        return
    hidden = max_blur(hidden, _HIDDEN_MARGIN)
    yield evidence._replace(doubt=hidden)
    yield flow_evidence(frames, stages)._replace(doubt=1 - hidden)
