"""Samples for a detector's training loop, from saved results or straight from videos."""

from torchtubes.training.dataset import TubeDataset
from torchtubes.training.stream import TubeStream

__all__ = ["TubeDataset", "TubeStream"]
