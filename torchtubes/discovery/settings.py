"""The settings that shape discovered tubes."""

import math
from dataclasses import dataclass

from torchtubes.errors import InputError
from torchtubes.settings import PRESETS

SPRING = 0.001
THRESHOLDS = {"default": 0.8, "offline": 0.8, "paper": 0.78}


@dataclass(frozen=True, kw_only=True)
class DiscoverySettings:
    """``torchtubes.discover`` explains each of these."""

    preset: str
    prune: bool
    threshold: float
    max_objects: int
    seed: int
    spring: float
    learn_springs: bool
    prune_each_step: bool
    start_seconds: float | None
    end_seconds: float | None
    stride: int

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise InputError(f"Unknown preset {self.preset!r}. Choose from {', '.join(PRESETS)}.")
        if not 0 < self.threshold < math.inf:
            raise InputError(f"The threshold must be a number above 0, such as 0.8, got {self.threshold}.")
        if not isinstance(self.max_objects, int) or self.max_objects < 1:
            raise InputError(f"The limit on objects must be a whole number of at least 1, got {self.max_objects!r}.")
        if not 0 <= self.spring < math.inf:
            raise InputError(f"The springs' stiffness must be 0 or more, got {self.spring}.")
        if self.preset != "paper" and (self.spring != SPRING or self.learn_springs or self.prune_each_step):
            raise InputError("spring, learn_springs and prune_each_step belong to the paper preset. Leave them out.")
