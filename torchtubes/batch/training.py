"""Training the detector in a worker. A process keeps its hold on a GPU until it ends, and some GPUs admit only one."""

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from torchtubes.appearance.dino import DinoTokens
from torchtubes.batch.task import Outcome, Task
from torchtubes.batch.worker import Worker
from torchtubes.errors import DeviceError, TorchtubesError
from torchtubes.io.inputs import Job
from torchtubes.io.weights import load_dino
from torchtubes.learning.flow import train_detector
from torchtubes.learning.model.storage import FILE_NAME, save_network
from torchtubes.learning.training.plan import TrainingPlan

SCRATCH = ".learning"


def train(
    plan: TrainingPlan, out: Path, weights: Path | None, device: torch.device, *, or_cpu: bool, timeout_seconds: float
) -> None:
    """Writes the detector into ``out``. With ``or_cpu``, a GPU that does not work is replaced by the CPU."""
    task = _TrainingTask(build=partial(_backbone, weights), out=out, training=plan)
    try:
        with closing(Worker(task, device, torch.get_num_threads(), timeout_seconds)) as worker:
            worker.start()
            (outcome,) = worker.run([Job("Training", FILE_NAME)], lambda _: None)
    except DeviceError as error:
        if not or_cpu:
            raise
        warnings.warn(f"Training on the CPU. {error}", stacklevel=1)
        return train(plan, out, weights, torch.device("cpu"), or_cpu=False, timeout_seconds=timeout_seconds)
    if outcome.status == "failed":
        raise TorchtubesError(outcome.detail)


def _backbone(weights: Path | None) -> DinoTokens:
    return DinoTokens(load_dino(weights)[0])


@dataclass(frozen=True, kw_only=True)
class _TrainingTask(Task):
    training: TrainingPlan

    def _run(self, extractor: DinoTokens, job: Job, progress: Callable[[float], None]) -> Outcome:
        save_network(*train_detector(self.training, extractor, self.out / SCRATCH), self.out / job.name)
        return Outcome(job, "done", "")
