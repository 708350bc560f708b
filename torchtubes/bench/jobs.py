"""The work that is timed: extracting, detecting or training."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torchvision.transforms.v2.functional import resize

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.bench.clips import Clip
from torchtubes.bench.plan import PRECISIONS, Plan, Variant
from torchtubes.errors import WeightsError
from torchtubes.extraction.extractor import TubeExtractor
from torchtubes.io.truth import Truth
from torchtubes.io.weights import dino_network
from torchtubes.learning.inference.detecting import VideoDetector
from torchtubes.learning.model.loss import Labels
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training.cuts import SIDE
from torchtubes.learning.training.fitting import fit_head
from torchtubes.learning.training.views import Picture, write_view
from torchtubes.runtime.hot import Compiler, compiling
from torchtubes.runtime.precision import set_precision
from torchtubes.tubes import Tubes

_STEPS = {"cpu": 8, "cuda": 64}  # in a run: enough to outweigh building the heads, and too few for a checkpoint


class Outcome(NamedTuple):
    length: int  # frames or steps
    tubes: Tubes | None = None
    chunk: int | None = None


class Job(Protocol):
    device: torch.device
    settings: dict[str, Any]
    truth: Truth | None

    def configure(self, variant: Variant, compiler: Compiler | None) -> Callable[[], Outcome]:
        """Sets the job up as ``variant``, and returns the call to measure."""


def build_job(plan: Plan, clip: Clip, scratch: Path, announce: Callable[[str], None]) -> Job:
    if plan.model is not None:
        return _Detecting(VideoDetector.load(plan.model), clip, plan.device)
    if plan.job == "train":
        return _Training(clip, plan.device, scratch)
    try:
        return _Extracting(TubeExtractor(plan.preset, weights=plan.weights), clip, plan.device)
    except WeightsError as error:
        if plan.weights:
            raise
        announce(f"{error}\nTiming the preset offline in place of {plan.preset}.")
        return _Extracting(TubeExtractor("offline"), clip, plan.device)


class _Extracting:
    def __init__(self, extractor: TubeExtractor, clip: Clip, device: torch.device) -> None:
        self.extractor, self.clip, self.device = extractor.to(device), clip, device
        self.settings, self.truth = extractor.describe(), clip.truth

    def configure(self, variant: Variant, compiler: Compiler | None) -> Callable[[], Outcome]:
        extractor, clip = self.extractor, self.clip
        set_precision(extractor, PRECISIONS[variant.precision])
        extractor.chunk_frames, extractor.compiler = variant.chunk, compiler
        frames = None if variant.from_file else clip.frames.to(self.device)

        def extract() -> Outcome:
            tubes = extractor(clip.path, end_seconds=clip.end_seconds) if frames is None else extractor(frames)
            return Outcome(len(tubes.frames), tubes, extractor.chunk)

        return extract


class _Detecting:
    """From the file, as frames in memory have no clock and would each be searched."""

    truth: Truth | None = None  # a user's detector does not know the generated objects

    def __init__(self, detector: VideoDetector, clip: Clip, device: torch.device) -> None:
        # The trial of a finer search comes once in a video, and would outweigh a short clip.
        detector.patches = detector.detector.patches
        self.detector, self.clip, self.device, self.settings = detector.to(device), clip, device, detector.describe()

    def configure(self, variant: Variant, compiler: Compiler | None) -> Callable[[], Outcome]:
        set_precision(self.detector, PRECISIONS[variant.precision])
        self.detector.compiler = compiler  # type: ignore[assignment]

        def detect() -> Outcome:
            tubes = self.detector(self.clip.path, end_seconds=self.clip.end_seconds)
            return Outcome(len(tubes.frames), tubes)

        return detect


class _Training:
    """A step costs the same whatever its views show. So their tokens are random, and no weights are needed."""

    truth: Truth | None = None

    def __init__(self, clip: Clip, device: torch.device, scratch: Path) -> None:
        self.backbone, self.device = DinoTokens(dino_network()).to_empty(device=device), device
        self.learn_settings, self.checkpoint = LearnSettings(steps=_STEPS[device.type]), scratch / "checkpoint.pt"
        self.settings = asdict(self.learn_settings)
        self.files = [scratch / f"{number}.safetensors" for number in range(len(clip.frames))]
        box, generator = SIDE * torch.tensor([[0.3, 0.3, 0.6, 0.7]]), torch.Generator().manual_seed(0)
        for file, frame in zip(self.files, clip.frames, strict=True):
            picture = Picture(resize(frame, [SIDE, SIDE]), Labels(box, torch.ones(1), box[:0], box[:0]), complete=True)
            tokens = torch.randn(self.backbone.channels, SIDE // PATCH, SIDE // PATCH, generator=generator)
            write_view(file, picture, tokens)

    def configure(self, variant: Variant, compiler: Compiler | None) -> Callable[[], Outcome]:
        set_precision(self.backbone, PRECISIONS[variant.precision])
        probe, steps = torch.zeros(self.backbone.channels + 1, device=self.device), _STEPS[self.device.type]

        def train() -> Outcome:
            with compiling(compiler):
                fit_head(self.files, self.backbone, probe, steps, self.learn_settings, self.checkpoint, lambda _: None)
            return Outcome(steps)

        return train
