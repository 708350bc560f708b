"""Prints the accuracy of every preset, what each idea in the default method adds, and how it bears changed input."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path

import torch
from stage_cache import with_cache
from torch import Tensor
from torchtubes.extraction.default.recipe import Recipe
from torchvision.transforms.v2.functional import resize

from torchtubes import TubeExtractor, Tubes
from torchtubes.evaluation.metrics import Scores, score_tubes
from torchtubes.extraction.default.method import default_tubes
from torchtubes.extraction.paper.method import flow_tubes_only
from torchtubes.io.truth import read_truth
from torchtubes.io.video import open_video
from torchtubes.settings import resolve_device
from torchtubes.streaming.window import Method

QUICK = ("car-shadow", "drift-chicane", "girl", "motocross-jump", "surf")
HAS_BYSTANDERS = ("breakdance", "soapbox")  # who are not annotated, so precision leaves these out
RESNET = "timm:resnet18.a1_in1k"

Extract = Callable[[Tensor], Tubes]


def unchanged(extract: Extract, frames: Tensor) -> Tubes:
    return extract(frames)


def mirrored(extract: Extract, frames: Tensor) -> Tubes:
    tubes = extract(frames.flip(3))
    left, top, right, bottom = tubes.boxes.unbind(2)
    return replace(tubes, boxes=torch.stack([frames.shape[3] - right, top, frames.shape[3] - left, bottom], 2))


def time_reversed(extract: Extract, frames: Tensor) -> Tubes:
    tubes = extract(frames.flip(0))
    return replace(tubes, boxes=tubes.boxes.flip(1), visible=tubes.visible.flip(1))


def half_size(extract: Extract, frames: Tensor) -> Tubes:
    tubes = extract(resize(frames, [side // 2 for side in frames.shape[2:]]))
    return replace(tubes, boxes=2 * tubes.boxes)


@dataclass(frozen=True)
class Row:
    name: str
    preset: str
    features: str | None = None
    flow: str | None = None
    method: Method | None = None
    change: Callable[[Extract, Tensor], Tubes] = unchanged
    quick: bool = False


def without(idea: str) -> Row:
    method = partial(default_tubes, recipe=Recipe(**{idea: False}))
    return Row(f"`offline` without {idea.replace('_', ' ')}", "offline", method=method)


GROUPS = {
    "presets": [
        Row("`default`, AlexNet", "default"),
        Row("`default`, ResNet-18", "default", RESNET),
        Row("`offline`", "offline"),
    ],
    "ideas": [without(idea.name) for idea in fields(Recipe)],
    "paper": [
        Row("`paper`, AlexNet", "paper"),
        Row("`paper`, ResNet-18", "paper", RESNET),
        Row("`paper`, the `offline` stages", "paper", "hog", "inverse-search"),
        Row("`paper`, optical-flow tubes alone", "paper", "hog", method=flow_tubes_only),
    ],
    "changes": [
        Row(f"`{preset}`, quick subset, {change.__name__.replace('_', ' ')}", preset, change=change, quick=True)
        for preset in ("default", "offline")
        for change in (unchanged, mirrored, time_reversed, half_size)
    ],
}


def measure(row: Row, options: argparse.Namespace) -> str:
    extractor = TubeExtractor(row.preset, features=row.features, flow=row.flow)
    extractor = with_cache(extractor, options.cache).to(resolve_device(options.device))
    extractor.method = row.method or extractor.method

    def score(path: Path) -> Scores:
        frames = torch.cat([chunk.frames for chunk in open_video(path).chunks(64)])
        scores = score_tubes(row.change(extractor, frames), read_truth(path.with_suffix(".txt")))
        if options.clips:
            print(f"  {path.stem}: {scores.mbao(1):.3f} {scores.precision:.3f} {scores.recall:.3f}", flush=True)
        return scores.without_precision() if path.stem in HAS_BYSTANDERS else scores

    quick = row.quick or options.quick
    paths = [path for path in sorted(options.data.glob("tubes/*.mp4")) if not quick or path.stem in QUICK]
    single = Scores.pool(map(score, paths))
    figures = [single.mbao(1), single.corloc(1), single.corloc(10), single.precision, single.recall]
    if not quick and row.preset != "paper":
        crowd = Scores.pool(map(score, sorted(options.data.glob("crowd/*.mp4"))))
        figures += [crowd.precision, crowd.recall]
    cells = [f"{figure:.3f}" for figure in figures] + [""] * (7 - len(figures))
    return f"| {row.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, default=Path(".cache"), help="holds flow and proposals between runs")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    parser.add_argument("--quick", action="store_true", help=f"use only {', '.join(QUICK)}")
    parser.add_argument("--clips", action="store_true", help="also print each clip's BAO, precision and recall")
    parser.add_argument("--device")
    options = parser.parse_args()
    print("| | mBAO@1 | CorLoc@1 | CorLoc@10 | Precision | Recall | Crowd precision | Crowd recall |")
    print("|---|" + "---:|" * 7)
    for row in (row for group in options.groups for row in GROUPS[group] if options.only in row.name):
        print(measure(row, options), flush=True)


if __name__ == "__main__":
    main()
