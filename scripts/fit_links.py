"""Fits the tracker's LINK_WEIGHTS to the boxes found in clips with true identities, leaving one clip out in turn."""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchtubes import DefaultMethod, DefaultSettings, Detector, TubeExtractor
from torchtubes.evaluation.matching import best_assignment
from torchtubes.extraction.default.evidence import Evidence
from torchtubes.extraction.default.tracks import Sightings, as_detections, link_tracks
from torchtubes.io.truth import read_truth
from torchtubes.io.video import open_video
from torchtubes.learning.inference.linking import MIN_LINKED, detections_in, listed
from torchtubes.learning.inference.scanning import scan
from torchtubes.ops.boxes import iou
from torchtubes.ops.matching import pair_chances
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.window import Window
from torchtubes.tracking.association import Detections, Linker, Links, study_shot
from torchtubes.tracking.links import EVEN_COST, LINK_WEIGHTS, USUAL_MAX_GAP

MOTION = "motion"
SHOWS, MISSES = 0.35, 0.2  # the IoU of a box that shows an object, and the mean IoU of a track that does not
VOTERS = 6  # the boxes at a track's end that say which object it follows
LONG = 50  # searched frames. A longer clip is also used at half its rate
WRONG_LABELS = 2e-3
PENALTY = 2.0  # for each squared weight


class Sequence(NamedTuple):
    detections: Detections
    overlaps: Tensor  # [D, N]: with each true object


class Examples(NamedTuple):
    """The links that were open in some rounds. No two rounds share a number for a box."""

    earlier: Tensor
    later: Tensor
    terms: Tensor  # [P, W]
    right: Tensor
    importance: Tensor  # 0 where the truth does not say


class Recorder(Linker):
    def __init__(self, sequence: Sequence, weights: Mapping[str, float]) -> None:
        super().__init__(study_shot(sequence.detections, USUAL_MAX_GAP), EVEN_COST, weights)
        self.overlaps, self.rounds = sequence.overlaps, []
        best, objects = self.overlaps.max(1)
        self.shows = F.one_hot(objects, self.overlaps.shape[1]) * (best > SHOWS)[:, None]
        self.tracks = self.run(self.rows.new_empty(2, 0))

    def choose(self, links: Links, least_chance: float) -> None:
        earlier, later = links.earlier[links.allowed], links.later[links.allowed]
        terms = {name: links.terms[name][links.allowed] for name in LINK_WEIGHTS}
        ends, end_overlaps = self._objects(self.preceding)
        starts, start_overlaps = self._objects(self.following)
        before, after = ends[earlier], starts[later]
        same = (before == after) & (before >= 0)
        # Of an object's pieces, only neighbours belong together.
        gaps = (later - earlier).where(same, len(self.rows))
        right = same.clone()
        for tips in earlier, later:
            right &= gaps == self.rows.scatter_reduce(0, tips, gaps, "amin", include_self=False)[tips]
        wrong = (before >= 0) & (after >= 0) & ~same
        wrong |= (before >= 0) & (start_overlaps[later, before] < MISSES)
        wrong |= (after >= 0) & (end_overlaps[earlier, after] < MISSES)
        importance = (right | wrong) * (terms["length"] / 2).exp()
        self.rounds.append(Examples(earlier, later, torch.stack([*terms.values()], 1), right, importance))
        super().choose(links, least_chance)

    def _objects(self, inward: Tensor) -> tuple[Tensor, Tensor]:
        """The object that the track shows from each box on, or -1, and its mean overlap with every object."""
        members = [self.rows]
        for _ in range(VOTERS - 1):
            members.append(inward[members[-1]])
        votes, objects = self.shows[torch.stack(members)].sum(0).max(1)
        return objects.where(votes >= 2, -1), self.overlaps[torch.stack(members)].mean(0)

    def kept_identities(self) -> float:
        """The share of the boxes on objects that lie in their object's one best track."""
        counts = self.shows.new_zeros(len(self.rows), self.shows.shape[1]).index_add(0, self.tracks, self.shows)
        return float(counts[best_assignment(counts)].sum() / counts.sum())


def detected(model: Path, video: Path) -> list[Sequence]:
    """The detector's boxes in the clip's first shot: forward, backward, and at half the rate."""
    detector = Detector.load(model).eval()
    with torch.no_grad():
        shot = scan(Reading(open_video(video)), detector.network, detector.patches, lambda _: None)[0]
    found = detections_in(shot, *listed(shot))
    found = found.at(found.quality > MIN_LINKED)
    overlaps = true_overlaps(video, torch.tensor([frame.number for frame in shot])[found.frames], found.boxes)
    sequences = []
    for step in (1, 2) if len(shot) > LONG else (1,):
        for sign in (1, -1):
            rows = (found.frames % step == (sign < 0) % step).nonzero()[:, 0]
            times, order = (sign * (found.frames[rows] // step)).sort(stable=True)
            sequences.append(Sequence(found.at(rows[order])._replace(frames=times), overlaps[rows[order]]))
    return sequences


def moving(video: Path) -> list[Sequence]:
    """The boxes that `extract` links, in each window."""
    sequences, width = [], open_video(video).info.width

    def record(sightings: Sightings, window: Window, evidence: Evidence, chunk: int, settings: DefaultSettings) -> Any:
        numbers, boxes = (
            torch.tensor(window.indices)[sightings.frames],
            sightings.boxes * width / window.frames.shape[3],
        )
        sequences.append(
            Sequence(as_detections(sightings, window, evidence, chunk), true_overlaps(video, numbers, boxes))
        )
        return link_tracks(sightings, window, evidence, chunk, settings)

    TubeExtractor(method=DefaultMethod(linking=record))(video)
    return sequences


def true_overlaps(video: Path, numbers: Tensor, boxes: Tensor) -> Tensor:
    truth = read_truth(video.with_suffix(".txt"))
    columns = torch.searchsorted(truth.frames, numbers).clamp(max=len(truth.frames) - 1)
    return iou(boxes, truth.boxes[:, columns]).T * (truth.frames[columns] == numbers)[:, None]


def read_clip(source: Path, video: Path, cache: Path) -> list[Sequence]:
    path = cache / f"links-{source.name}-{video.stem}.pt"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        torch.save([*map(tuple, moving(video) if source.name == MOTION else detected(source, video))], path)
    return [Sequence(*parts) for parts in torch.load(path, weights_only=False)]


def gather(sequences: list[Sequence]) -> Examples:
    """What today's weights leave open in each round. No clip counts for more than a few hundred right links."""
    parts, count = [], 0
    for recorder in (Recorder(sequence, LINK_WEIGHTS) for sequence in sequences):
        for links in recorder.rounds:
            parts.append(links._replace(earlier=links.earlier + count, later=links.later + count))
            count += len(recorder.rows)
    links = Examples(*map(torch.cat, zip(*parts, strict=True)))
    return links._replace(importance=links.importance * 1000 / links.importance[links.right].sum().clamp(min=500))


def loss(links: Examples, weights: Tensor) -> Tensor:
    count = 1 + int(links.later.max())
    chances = pair_chances(links.earlier, links.later, EVEN_COST - links.terms @ weights, count)
    return -(links.importance * (chances.where(links.right, 1 - chances) + WRONG_LABELS).log()).sum()


def fit(clips: Iterable[Examples], without: str = "") -> Tensor:
    used, clips = torch.tensor([name != without for name in LINK_WEIGHTS]), list(clips)
    weights = torch.tensor([*LINK_WEIGHTS.values()], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe", tolerance_change=1e-3)

    def step() -> Tensor:
        optimizer.zero_grad()
        total = sum(loss(links, weights * used) for links in clips) + PENALTY * weights[1:].square().sum()
        total.backward()
        return total

    optimizer.step(step)
    return weights.detach() * used


def named(weights: Tensor) -> dict[str, float]:
    return {name: round(weight, 2) for name, weight in zip(LINK_WEIGHTS, weights.tolist(), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    meaning = f"a folder from `learn`, or the word {MOTION}, and then videos that lie beside their truth"
    parser.add_argument("--clips", type=Path, nargs="+", action="append", required=True, help=meaning)
    parser.add_argument("--cache", type=Path, default=Path(".cache"), help="holds the boxes between runs")
    parser.add_argument("--terms", action="store_true", help="also fit without each term")
    options = parser.parse_args()
    sources = [(source, video) for source, *videos in options.clips for video in videos]
    clips = {(source.name, video.stem): read_clip(source, video, options.cache) for source, video in sources}
    examples = {key: gather(sequences) for key, sequences in clips.items()}

    def left_out(without: str = "") -> dict[tuple[str, str], Tensor]:
        names = {name for _, name in clips}
        fits = {out: fit((own for (_, name), own in examples.items() if name != out), without) for out in names}
        return {key: fits[key[1]] for key in clips}

    print(f"LINK_WEIGHTS = {named(fit(examples.values()))}\n", flush=True)
    print("| Boxes | Left out | Identities kept |\n|---|---|---:|")
    fits = left_out()
    for key, weights in fits.items():
        print(f"| {' | '.join(key)} | {Recorder(clips[key][0], named(weights)).kept_identities():.2f} |")
    if options.terms:
        print("\n| Without | Rise in the loss of the clips left out |\n|---|---:|")
        for name in [*LINK_WEIGHTS][1:]:
            rises = (loss(examples[out], own) - loss(examples[out], fits[out]) for out, own in left_out(name).items())
            print(f"| {name} | {sum(rises):.0f} |", flush=True)


if __name__ == "__main__":
    main()
