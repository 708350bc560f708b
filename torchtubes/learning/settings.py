"""What can be changed in how `learn` trains its detector."""

import math
from dataclasses import dataclass

from torchtubes.errors import InputError
from torchtubes.settings import BACKBONES, SEGMENTERS, check_choice


@dataclass(frozen=True, kw_only=True)
class LearnSettings:
    """
    Attributes:
        views: how many crops of frames it trains on. By default 64 a video, from 320 to 4,096.
        steps: how long it trains. By default one step for each view, and at least 500.
        backbone: the frozen network under the detector: "dinov2-small", or the slower "dinov2-base".
        segmenter: what mends motion's boxes before training: "sam2-tiny" or "none".
        seed: on one machine's CPU, the same seed gives the same detector. On a GPU, runs may differ.
        heads: how many are trained apart and averaged. Fewer train faster, and take more scenery for objects.
        batch_views: views in each step of a head.
        learning_rate: AdamW's, at its peak.
    """

    views: int | None = None
    steps: int | None = None
    backbone: str = BACKBONES[0]
    segmenter: str = SEGMENTERS[0]
    seed: int = 0
    heads: int = 3
    batch_views: int = 16
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        check_choice("backbone", self.backbone, BACKBONES)
        check_choice("segmenter", self.segmenter, SEGMENTERS)
        given = [name for name in ("views", "steps") if getattr(self, name) is not None]
        for name in (*given, "heads", "batch_views"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, got {value!r}.")
        if not isinstance(self.seed, int):
            raise InputError(f"seed must be a whole number, got {self.seed!r}.")
        if not isinstance(self.learning_rate, int | float) or not 0 < self.learning_rate < math.inf:
            raise InputError(f"learning_rate must be a number above 0, got {self.learning_rate!r}.")
