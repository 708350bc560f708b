"""From a collection of results to its detector: cut views, find the groups, paste collages, and train the heads.

A labelled set adds views of its own. A first head learns from those alone, and redraws motion's boxes in their style.
"""

import math
import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from torchtubes.appearance.dino import DinoTokens
from torchtubes.errors import InputError
from torchtubes.learning.model.groups import find_groups
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.learning.model.storage import Description, identify
from torchtubes.learning.training.collages import make_collages
from torchtubes.learning.training.cuts import cut_image_views, cut_views
from torchtubes.learning.training.examples import Examples, collect_examples, with_classes_of
from torchtubes.learning.training.fitting import fit_head
from torchtubes.learning.training.plan import VIEWS_OF_A_VIDEO, TrainingPlan
from torchtubes.learning.training.probe import fit_object_probe
from torchtubes.learning.training.pseudo_labels import PseudoLabels
from torchtubes.learning.training.restyling import restyle_views, restyled_file
from torchtubes.learning.training.views import read_views
from torchtubes.progress import progress_bar
from torchtubes.runtime.stages import stage
from torchtubes.segmentation.objects import Segmenter

_LEAST_USUAL = 0.1  # of the object probe on the examples. Near 0, it tells them from nothing

_Files = list[list[Path]]  # the views of each video. A labelled set's come in lots of a video's size


def train_detector(
    plan: TrainingPlan, backbone: DinoTokens, segmenter: Segmenter | None, scratch: Path
) -> tuple[DetectorNetwork, Description]:
    """Keeps its work in the folder ``scratch``, and goes on from what a stopped run of this plan left there."""
    work, seed = scratch / plan.digest, plan.settings.seed
    for other in scratch.glob("*"):
        if other != work:
            shutil.rmtree(other)

    of_images, of_videos = _cut(plan, backbone, segmenter, work)
    if of_images and of_videos:
        classes = {name: plan.named[name] for image in plan.images for name in image.names}
        true = collect_examples(of_images, classes, backbone)
        of_videos = _restyle(of_videos, of_images, true, plan, backbone, work)
        examples = with_classes_of(true, collect_examples(of_images + of_videos, plan.named, backbone))
    else:
        examples = collect_examples(of_images + of_videos, plan.named, backbone)
    groups, group_names = find_groups(
        examples.pooled, examples.weights, examples.names, torch.Generator().manual_seed(seed)
    )

    probe, views = _with_collages(of_images + of_videos, backbone, seed)
    with progress_bar("Training", plan.steps) as progress:
        head = fit_head(views, backbone, probe, plan.steps, plan.settings, work / "checkpoint.pt", progress)
    network = DetectorNetwork(backbone, head, groups).eval()
    if not of_images:  # they show the heads true background, and the probe would only cost their faint objects
        usual = (examples.pooled[: examples.in_views].to(probe.device) @ probe[:-1] + probe[-1]).median()
        network.object_test = probe / usual.clamp(min=_LEAST_USUAL)
    return network, Description(
        id=identify(network),
        patches=round(median([own.patches for own in plan.sources] + [own.patches for own in plan.images])),
        attention_heads=backbone.network.blocks[0].attn.num_heads,
        backbone=plan.settings.backbone,
        group_names=group_names,
        rejected=[False] * len(group_names),
        lesson=plan.digest,
    )


@stage("views")
def _cut(plan: TrainingPlan, backbone: DinoTokens, segmenter: Segmenter | None, work: Path) -> tuple[_Files, _Files]:
    """The views of the labelled images, and those of the videos."""

    def seeds(numbers: range) -> dict[Path, int]:
        return {work / f"{number}.safetensors": hash((plan.settings.seed, number)) % 2**32 for number in numbers}

    of_videos, first = [], plan.views - plan.image_views
    with progress_bar("Preparing examples", plan.views) as progress:
        for place, image in enumerate(plan.images, first):
            cut_image_views(image, seeds(range(place, plan.views, len(plan.images))), backbone, segmenter, progress)
        for place, source in enumerate(plan.sources):
            files = seeds(range(place, first, len(plan.sources)))
            try:
                cut_views(PseudoLabels.of(source.stored.load()), source.video, files, backbone, segmenter, progress)
            except InputError as error:
                progress.print(f"Not learning from all of {source.stored.name}: {error}")
            of_videos.append([file for file in files if file.exists()])
    lots = math.ceil(plan.image_views / VIEWS_OF_A_VIDEO)
    of_images = [[*seeds(range(first + lot, plan.views, lots))] for lot in range(lots)]
    return of_images, [own for own in of_videos if own]


@stage("collages")
def _with_collages(files: _Files, backbone: DinoTokens, seed: int) -> tuple[Tensor, list[Path]]:
    """The probe for objects, and all the views followed by their collages."""
    views = [*chain.from_iterable(files)]
    probe = fit_object_probe(lambda: (read_views([view], backbone.mean.device) for view in views), len(files))
    with progress_bar("Making collages", len(views)) as progress:
        collages = [file for own in files for file in make_collages(own, views, probe.cpu(), backbone, seed, progress)]
    return probe, views + collages


def _restyle(
    of_videos: _Files, of_images: _Files, true: Examples, plan: TrainingPlan, backbone: DinoTokens, work: Path
) -> _Files:
    if missing := [view for own in of_videos for view in own if not restyled_file(view).exists()]:
        probe, views = _with_collages(of_images, backbone, plan.settings.seed)
        with progress_bar("Learning the labels' style", plan.steps) as progress:
            settings = replace(plan.settings, heads=1)
            head = fit_head(views, backbone, probe, plan.steps, settings, work / "style.pt", progress).eval()
        with progress_bar("Redrawing motion's boxes", len(missing)) as progress:
            restyle_views(missing, head, true.pooled, progress)
    return [[*map(restyled_file, own)] for own in of_videos]
