"""Detectors on the small stand-in for DINOv2: an untrained one, and one that learns the walkers of made results."""

from dataclasses import replace

import pytest
import torch
from small_dino import small_dino, small_network

from torchtubes.batch import training
from torchtubes.learning.model.detector import Detector
from torchtubes.learning.model.groups import find_groups
from torchtubes.learning.model.head import Ensemble
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.learning.model.storage import Description, identify
from torchtubes.learning.settings import LearnSettings
from torchtubes.learning.training import cuts, pseudo_labels

PATCHES = 150


def untrained_detector(names=("fox", None), heads=2):
    """It has a group for each name, and scores every cell about alike, above the threshold."""
    backbone, embeddings = small_dino(), torch.eye(32)[: len(names)]
    groups, _ = find_groups(embeddings, torch.ones(len(names)), [f"{n}" for n in range(len(names))], torch.Generator())
    network = DetectorNetwork(backbone, Ensemble(backbone.channels, heads), groups).eval()
    for head in network.head.members:
        head.output.bias.data[0] = 0
    description = Description(
        id=identify(network), patches=PATCHES, attention_heads=2, group_names=names, rejected=[False] * len(names)
    )
    return Detector(network, description)


def shrink(patch: pytest.MonkeyPatch):
    """Makes `learn` small, and keeps its worker in this process, where that holds too."""
    patch.setattr(training, "load_dino", lambda folder, name: (small_network(), ""))
    patch.setattr(training, "load_segmenter", lambda name, folder: None)
    patch.setattr(cuts, "SIDE", 112)
    patch.setitem(LearnSettings.__init__.__kwdefaults__, "batch_views", 4)
    patch.setitem(LearnSettings.__init__.__kwdefaults__, "heads", 2)
    patch.setattr(pseudo_labels, "MIN_PATCHES", PATCHES)
    patch.setattr("torchtubes.batch.run.Worker", InProcess)
    patch.setattr(training, "Worker", InProcess)


class InProcess:
    def __init__(self, task, device, threads, timeout_seconds):
        self.task, self.held = task, task.prepare(device)

    def start(self):
        pass

    close = start

    def weigh(self, job):
        return self.task.weigh(self.held, job)

    def run(self, jobs, progress, role):
        return replace(self.task, role=role).run(self.held, jobs, progress)
