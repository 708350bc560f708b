"""The steps behind a window's tubes, for finding out why one is wrong."""

from typing import NamedTuple

from torch import Tensor

from torchtubes.extraction.default.candidates import Candidates
from torchtubes.extraction.default.evidence import Evidence
from torchtubes.streaming.window import WindowTubes


class Explanation(NamedTuple):
    """What one witness found in one window. Boxes are in pixels of ``frames``."""

    indices: list[int]  # the frames' numbers in the video; still frames are skipped
    frames: Tensor  # uint8 [T, 3, H, W], at the working size and without bars
    evidence: Evidence
    candidates: Candidates
    tubes: WindowTubes  # before duplicates and tubes of very low score are dropped
    terms: dict[str, Tensor]  # what went into each tube's score, Tensor[K] each
