"""Prints the tables of docs/accuracy.md: every clip in its own row, then each set's figures."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from stage_cache import with_cache

from torchtubes import DefaultMethod, DefaultSettings, TubeExtractor
from torchtubes.evaluation.metrics import Scores, mean_over_clips, score_tubes
from torchtubes.extraction.paper.method import FlowTubesOnly
from torchtubes.io.truth import read_truth
from torchtubes.settings import resolve_device

MATCH_IOU = {"field": 0.5, "animals": 0.4, "sky": 0.02, "crowd": 0.5, "microscope": 0.25, "cameras": 0.5, "tubes": 0.5}
SETS = (*MATCH_IOU, "unlabelled")
HELD_OUT = ("cdnet-fall", "cdnet-zoom", "sbi-caviar1", "tud-stadtmitte", "ucsd-birds", "ucsd-fog")
HELD_OUT += ("fish-seagrass", "flies-pair")
HAS_BYSTANDERS = ("breakdance", "soapbox")  # who are not annotated, so precision leaves these out
NO_OBJECT = ("none-garden", "none-lawn", "snow", "clock")


def build(options: argparse.Namespace) -> TubeExtractor:
    method = FlowTubesOnly() if options.flow_tubes else None
    if options.set:
        pairs = (change.split("=") for change in options.set)
        defaults = DefaultSettings()
        method = DefaultMethod(DefaultSettings(**{name: type(getattr(defaults, name))(text) for name, text in pairs}))
    extractor = TubeExtractor(
        options.preset,
        method=method,
        flow=options.flow,
        features=options.features,
        appearance=options.appearance,
        seed=options.seed,
    )
    return with_cache(extractor, options.cache).to(resolve_device(options.device))


def row(name: str, figures: Iterable[float]) -> None:
    print(f"| {name} | {' | '.join(f'{figure:.3f}'.replace('nan', '') for figure in figures)} |", flush=True)


def figures(scores: Scores, one_object: bool) -> list[float]:
    ranking = [scores.mbao(1), scores.corloc(1)] if one_object else [scores.idf1, scores.hota]
    return [scores.precision, scores.recall, scores.f1, *ranking]


def measure_set(extractor: TubeExtractor, folder: Path) -> dict[str, Scores]:
    one_object = folder.name == "tubes"
    print(f"\n| `{folder.name}/` | Precision | Recall | F1 | {'BAO@1 | CorLoc@1' if one_object else 'IDF1 | HOTA'} |")
    print("|---|" + "---:|" * 5)
    clips = {}
    for path in sorted(folder.glob("*.mp4")):
        if path.stem in NO_OBJECT:
            print(f"| `{path.stem}`: {int(extractor(path).keep.sum())} kept tubes |")
        elif path.with_suffix(".txt").exists():
            truth, iou = read_truth(path.with_suffix(".txt")), MATCH_IOU[folder.name]
            scores = score_tubes(extractor(path), truth, iou=iou, every_frame=not one_object)
            clips[path.stem] = scores.without_precision() if path.stem in HAS_BYSTANDERS else scores
            row(f"`{path.stem}`" + " (held out)" * (path.stem in HELD_OUT), figures(clips[path.stem], one_object))
    if one_object and clips:
        row("All", figures(Scores.pool(clips.values()), True))
    elif len(clips) > 1:
        held_out = clips.keys() & HELD_OUT
        for label, names in (("tuning clips", clips.keys() - held_out), ("held out", held_out), ("all", clips)):
            if names:
                columns = zip(*(figures(clips[name], False) for name in names), strict=True)
                row(f"Mean, {label}", map(mean_over_clips, columns))
    return clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--cache", type=Path, default=Path(".cache"), help="holds the slow stages between runs")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--flow")
    parser.add_argument("--features")
    parser.add_argument("--appearance")
    parser.add_argument("--set", nargs="+", metavar="NAME=VALUE", help="change settings of the default method")
    parser.add_argument("--flow-tubes", action="store_true", help="stop the paper's method before its detectors")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    options = parser.parse_args()
    extractor = build(options)
    clips = {
        name: scores for name in options.sets for name, scores in measure_set(extractor, options.data / name).items()
    }

    for label, held_out in (("Tuning clips", False), ("Held out", True)):
        if chosen := [scores for name, scores in clips.items() if (name in HELD_OUT) == held_out]:
            print(f"\n| {label} | Their tubes' mean score | Share right |\n|---|---:|---:|")
            for point in Scores.pool(chosen).calibration(5):
                row(f"{point.boxes} boxes", [point.score, point.share_right])


if __name__ == "__main__":
    main()
