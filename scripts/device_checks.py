"""The steps of gpu_check.py that judge a device's results, against the truth or against a CPU's."""

import argparse
import copy
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from footage import write_true_result
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import torchtubes
from torchtubes import TubeExtractor, Tubes
from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.bench.rows import agreement
from torchtubes.demo.scene import make_scene
from torchtubes.errors import TorchtubesError
from torchtubes.evaluation import score_tubes
from torchtubes.evaluation.masks import score_masks
from torchtubes.io.weights import load_dino, load_sam
from torchtubes.learning.inference.detecting import VideoDetector
from torchtubes.masks.masker import Masker
from torchtubes.runtime.precision import run_finite, set_precision
from torchtubes.segmentation.sam import Sam, sam_network
from torchtubes.settings import SEGMENTERS

MIN_AGREEMENT = 0.9
MIN_CORRELATION = 0.98
MIN_F1 = 0.8

Figures = Iterator[tuple[str, float, float]]  # what was measured, its value, and the least that passes


def tubes(options: argparse.Namespace) -> Figures:
    """Each with its usual precision and chunk size."""
    frames = make_scene(length=options.frames).frames
    for preset in dict.fromkeys(["offline", options.preset]):
        extractor = TubeExtractor(preset)
        expected = extractor(frames)
        yield from _same_tubes(preset, extractor.to(options.device)(frames.to(options.device)), expected)


def networks(options: argparse.Namespace) -> Figures:
    """In the device's usual precision, against float32 on the CPU."""
    scene = make_scene(length=2, height=16 * PATCH, width=20 * PATCH)
    yield "DINOv2's tokens", _correlation(DinoTokens(load_dino()[0]), options.device, scene.frames), MIN_CORRELATION
    if options.segmenter != "none":
        sam, prompts = Sam(load_sam(sam_network())), scene.truth.boxes.transpose(0, 1)
        yield "SAM's logits", _correlation(sam, options.device, scene.frames, prompts), MIN_CORRELATION


def masks(options: argparse.Namespace) -> Figures:
    video = write_true_result(make_scene(length=options.frames), options.folder)
    boxes = Tubes.load(video.with_suffix(".tubes.json"))
    for segmenter in dict.fromkeys(["none", options.segmenter]):
        expected, found = (
            Masker(segmenter, device=device).of_kept(boxes, lambda: video) for device in ("cpu", options.device)
        )
        overlap = score_masks(found, expected, boxes.video.height, boxes.video.width).j
        yield f"masks of the segmenter {segmenter}, overlap with the CPU's", overlap, MIN_AGREEMENT


def learning(options: argparse.Namespace) -> Figures:
    """Learns from a clip's true boxes. `detect` sees none of them, so it shows whether the training worked."""
    scene, out = make_scene(length=options.frames), options.folder / "learned"
    video, start = write_true_result(scene, options.folder / "results"), time.perf_counter()
    size = {"views": options.views, "steps": options.steps, "workers": 1}
    detector = torchtubes.learn(video.parent, out, segmenter=options.segmenter, device=options.device, **size)
    print(f"learn took {time.perf_counter() - start:.0f} s for {options.views} views and {options.steps} steps.")
    yield (
        "relabelling, F1 with the boxes that it was given",
        score_tubes(Tubes.load(out / f"{video.stem}.tubes.json"), scene.truth).f1,
        MIN_F1,
    )

    finder = VideoDetector(detector, detector.patches)
    expected, found = finder(video), finder.to(options.device)(video)
    yield "detect, F1", score_tubes(found, scene.truth).f1, MIN_F1
    yield from _same_tubes("detect", found, expected)


def _same_tubes(name: str, found: Tubes, expected: Tubes) -> Figures:
    counts = [int(own.keep.sum()) for own in (expected, found)]
    yield (
        f"{name}, ratio of the CPU's {counts[0]} kept tubes and the device's {counts[1]}",
        min(counts) / max(1, *counts),
        1,
    )
    yield f"{name}, overlap with the CPU's tubes", agreement(found, expected) or 0.0, MIN_AGREEMENT


@torch.no_grad()
def _correlation(network: nn.Module, device: str, *inputs: Tensor) -> float:
    """Of the first output."""
    expected = set_precision(copy.deepcopy(network), torch.float32)(*inputs)
    found = run_finite(network.to(device), type(network).__name__, *(part.to(device) for part in inputs))
    return float(torch.stack([tree_leaves(own)[0].cpu().flatten() for own in (expected, found)]).corrcoef()[0, 1])


def main() -> None:
    checks = {check.__name__: check for check in (tubes, networks, masks, learning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=checks)
    parser.add_argument("folder", type=Path, help="for the files that it makes")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--segmenter", choices=SEGMENTERS, default=SEGMENTERS[0])
    parser.add_argument("--frames", type=int, default=36)
    parser.add_argument("--views", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200)
    options, passes = parser.parse_args(), []
    for name, value, least in checks[options.check](options):
        passes.append(value >= least)
        print(f"{name}: {value:.3f}" + ("" if passes[-1] else f". FAILED: it must be at least {least}"))
    sys.exit(not all(passes))


if __name__ == "__main__":
    try:
        main()
    except TorchtubesError as error:
        sys.exit(f"Error: {error}")
