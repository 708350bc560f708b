"""From a collection of results to its detector: cut views, find the groups, paste collages, and train the heads."""

import shutil
from pathlib import Path
from statistics import median

import torch

from torchtubes.appearance.dino import DinoTokens
from torchtubes.errors import InputError
from torchtubes.learning.model.groups import find_groups
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.learning.model.storage import Description, identify
from torchtubes.learning.training.collages import make_collages
from torchtubes.learning.training.cuts import cut_views
from torchtubes.learning.training.examples import pool_examples
from torchtubes.learning.training.fitting import fit_head
from torchtubes.learning.training.plan import TrainingPlan
from torchtubes.learning.training.probe import fit_object_probe
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.learning.training.views import read_examples, read_views
from torchtubes.progress import progress_bar
from torchtubes.segmentation.objects import Segmenter

_LEAST_USUAL = 0.1  # of the object probe on the examples. Near 0, it tells them from nothing


def train_detector(
    plan: TrainingPlan, backbone: DinoTokens, segmenter: Segmenter | None, scratch: Path
) -> tuple[DetectorNetwork, Description]:
    """Keeps its work in the folder ``scratch``, and goes on from what a stopped run of this plan left there."""
    work, seed = scratch / plan.digest, plan.settings.seed
    for other in scratch.glob("*"):
        if other != work:
            shutil.rmtree(other)

    files: list[list[Path]] = []  # of each video
    with progress_bar("Preparing examples", plan.views) as progress:
        for place, source in enumerate(plan.sources):
            numbers = range(place, plan.views, len(plan.sources))
            seeds = {work / f"{number}.safetensors": hash((seed, number)) % 2**32 for number in numbers}
            try:
                cut_views(PseudoLabels.of(source.stored.load()), source.video, seeds, backbone, segmenter, progress)
            except InputError as error:
                progress.print(f"Not learning from all of {source.stored.name}: {error}")
            files.append([file for file in seeds if file.exists()])

    examples = [read_examples(own) for own in files if own]
    if not (names := [name for _, own in examples for name in own]):
        raise InputError("Too little to learn from: no view shows a trusted box. Raise --views.")
    # Every video weighs the same, so that a kind which only one of them shows can have its group.
    weights = torch.cat([pooled.new_ones(len(pooled)) / len(pooled) for pooled, _ in examples])
    pooled = torch.cat([pooled for pooled, _ in examples])
    rare, rare_names = pool_examples({n: own for n, own in plan.named.items() if n not in names}, backbone)
    groups, group_names = find_groups(
        torch.cat([pooled, rare]),
        torch.cat([weights, weights.mean().expand(len(rare))]),
        names + rare_names,
        torch.Generator().manual_seed(seed),
    )

    views = [file for own in files for file in own]
    probe = fit_object_probe(lambda: (read_views([view], backbone.mean.device) for view in views), len(examples))
    with progress_bar("Making collages", len(views)) as progress:
        collages = [file for own in files for file in make_collages(own, views, probe.cpu(), backbone, seed, progress)]
    with progress_bar("Training", plan.steps) as progress:
        head = fit_head(views + collages, backbone, probe, plan.steps, plan.settings, work / "checkpoint.pt", progress)
    network = DetectorNetwork(backbone, head, groups).eval()
    usual = (pooled.to(probe.device) @ probe[:-1] + probe[-1]).median()
    network.object_test = probe / usual.clamp(min=_LEAST_USUAL)
    return network, Description(
        id=identify(network),
        patches=round(median(source.patches for source in plan.sources)),
        attention_heads=backbone.network.blocks[0].attn.num_heads,
        backbone=plan.settings.backbone,
        group_names=group_names,
        rejected=[False] * len(group_names),
        lesson=plan.digest,
    )
