"""Training the detector in a worker. A process keeps its hold on a GPU until it ends, and some GPUs admit only one."""

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import nn

from torchtubes.appearance.dino import DinoTokens
from torchtubes.batch.task import Outcome, Task
from torchtubes.batch.worker import Worker
from torchtubes.errors import DeviceError, TorchtubesError
from torchtubes.io.inputs import Job
from torchtubes.io.weights import load_dino, load_sam
from torchtubes.learning.flow import train_detector
from torchtubes.learning.model.storage import FILE_NAME, save_network
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training.plan import TrainingPlan
from torchtubes.segmentation.objects import Segmenter
from torchtubes.segmentation.sam import Sam, sam_network
from torchtubes.streaming.checkpoint import ALONE

SCRATCH = ".learning"


def train(
    plan: TrainingPlan, out: Path, weights: Path | None, device: torch.device, *, or_cpu: bool, timeout_seconds: float
) -> None:
    """Writes the detector into ``out``. With ``or_cpu``, a GPU that does not work is replaced by the CPU."""
    task = _TrainingTask(build=partial(_Networks, weights, plan.settings), out=out, training=plan)
    try:
        with closing(Worker(task, device, torch.get_num_threads(), timeout_seconds)) as worker:
            worker.start()
            (outcome,) = worker.run([Job("Training", FILE_NAME)], lambda _: None, ALONE)
    except DeviceError as error:
        if not or_cpu:
            raise
        warnings.warn(f"Training on the CPU. {error}", stacklevel=1)
        return train(plan, out, weights, torch.device("cpu"), or_cpu=False, timeout_seconds=timeout_seconds)
    if outcome.status == "failed":
        raise TorchtubesError(outcome.detail)


def load_segmenter(name: str, weights: Path | None) -> Segmenter | None:
    return None if name == "none" else Sam(load_sam(sam_network(), weights))


class _Networks(nn.Module):
    def __init__(self, weights: Path | None, settings: LearnSettings) -> None:
        super().__init__()
        self.backbone = DinoTokens(load_dino(weights, settings.backbone)[0])
        self.segmenter = load_segmenter(settings.segmenter, weights)


@dataclass(frozen=True, kw_only=True)
class _TrainingTask(Task):
    needs_script = False

    training: TrainingPlan

    def _run(self, extractor: _Networks, job: Job, progress: Callable[[float], None]) -> Outcome:
        trained = train_detector(self.training, extractor.backbone, extractor.segmenter, self.out / SCRATCH)
        save_network(*trained, self.out / job.name)
        return Outcome(job, "done", "")
