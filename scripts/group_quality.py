"""Counts the right boxes that get their kind: by naming a few tubes of each kind in `review`, and by naming groups."""

import argparse
import random
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from accuracy import MATCH_IOU
from torch import Tensor

from torchtubes.annotations.edits import Group
from torchtubes.annotations.selection import Selection
from torchtubes.evaluation.frames import annotated_frames
from torchtubes.evaluation.metrics import IOU_THRESHOLD
from torchtubes.io.truth import read_truth
from torchtubes.review.collection import Collection
from torchtubes.review.embeddings import Embeddings
from torchtubes.review.suggestions import guesses
from torchtubes.review.summary import TubeSummary

NAMED_BY_KIND = ("animals", "sky")  # in these sets, a clip's name starts with its kind
NOT_PEOPLE = {"ucsd-birds": "bird", "ucsd-zodiac": "boat"} | dict.fromkeys(
    ("cdnet-highway", "cdnet-fall", "sbi-highway1", "ucsd-fog"), "vehicle"
)
LOOKED_AT = 0.2  # the share of the list, from its least sure end, in which mistakes are counted


class KeptTube(NamedTuple):
    summary: TubeSummary
    embedding: Tensor
    kind: str  # of its clip's objects
    right: int  # of its boxes


def read_tubes(results: Path, truth: list[Path]) -> list[KeptTube]:
    (collection := Collection(results, Selection())).read_all()
    embeddings = Embeddings(collection)
    list(embeddings.catch_up())
    if problem := embeddings.fault or next(iter((embeddings.unreadable | collection.failures).values()), ""):
        raise SystemExit(problem)
    found = []
    for video in sorted(collection.summaries.values(), key=lambda video: video.name):
        clip, tubes, right = Path(video.name).name, collection.video(video.key).tubes, Counter[int]()
        if not (file := next(filter(Path.is_file, (folder / f"{clip}.txt" for folder in truth)), None)):
            raise SystemExit(f"No folder of truth holds {clip}.txt.")
        threshold = MATCH_IOU.get(file.parent.name, IOU_THRESHOLD)
        kind = clip.partition("-")[0] if file.parent.name in NAMED_BY_KIND else NOT_PEOPLE.get(clip, "person")
        for frame in annotated_frames(tubes, read_truth(file), every_frame=False):
            right.update(tubes.ids[frame.tubes[(frame.iou >= threshold).any(0)]].tolist())
        kept = (tube for tube in video.tubes.values() if tube.verdict == "keep")
        found += [KeptTube(tube, embeddings.known[video.key][tube.key], kind, right[tube.id]) for tube in kept]
    return found


def name_groups(tubes: list[KeptTube]) -> None:
    kinds: dict[Group, Counter[str]] = defaultdict(Counter)
    for tube in tubes:
        if tube.summary.group and tube.right:
            kinds[tube.summary.group][tube.kind] += tube.right
    for group, counts in sorted(kinds.items()):
        print(f"Group {group.number}: {', '.join(f'{count:,} {kind}' for kind, count in counts.most_common())}")
    if kinds:
        share = sum(max(counts.values()) for counts in kinds.values()) / sum(tube.right for tube in tubes)
        print(f"Naming {len(kinds)} groups after their commonest kind gives {share:.1%} of the right boxes their kind.")


def name_tubes(tubes: list[KeptTube], each: int, draws: int) -> None:
    """The examples are drawn from the tubes whose boxes are mostly right, as a person would name no others."""
    choices = defaultdict(list)
    for place, tube in enumerate(tubes):
        if 2 * tube.right >= tube.summary.boxes:
            choices[tube.kind].append(place)
    boxes, hits, mistakes = Counter[str](), Counter[str](), Counter[bool]()
    for tube in tubes:
        boxes[tube.kind] += tube.right
    shares, unnamed_shares = [], []
    for draw in map(random.Random, range(draws)):
        named = {place: kind for kind, own in choices.items() for place in draw.sample(own, min(each, len(own)))}
        summaries = [tube.summary._replace(own_name=named.get(n), group_name=None) for n, tube in enumerate(tubes)]
        found = guesses(summaries, [tube.embedding for tube in tubes])
        fitting = [tube.right * (guess.name == tube.kind) for tube, guess in zip(tubes, found, strict=True)]
        for tube, count in zip(tubes, fitting, strict=True):
            hits[tube.kind] += count
        listed = sorted(set(range(len(tubes))) - named.keys(), key=lambda place: found[place].lead)
        mistakes.update(rank < LOOKED_AT * len(listed) for rank, n in enumerate(listed) if fitting[n] < tubes[n].right)
        shares.append(sum(fitting) / boxes.total())
        unnamed_shares.append(sum(fitting[n] for n in listed) / max(sum(tubes[n].right for n in listed), 1))

    for kind, count in (+boxes).most_common():
        print(f"{kind}: {hits[kind] / draws / count:.0%} of {count:,} boxes; {len(choices[kind])} tubes to draw from")
    print(
        f"Naming {len(named)} of {len(tubes)} tubes gives {fmean(shares):.1%} of the {boxes.total():,} right boxes "
        f"their kind ({min(shares):.1%} to {max(shares):.1%} over {draws} draws), "
        f"and {fmean(unnamed_shares):.1%} of those in the other tubes."
    )
    if mistakes:
        print(f"The least sure {LOOKED_AT:.0%} hold {mistakes[True] / mistakes.total():.0%} of the misnamed tubes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="with no review; it may hold several sets' results in subfolders")
    parser.add_argument("truth", type=Path, nargs="+", help="folders with each clip's NAME.txt, as MOTChallenge text")
    parser.add_argument("--examples", type=int, default=3, help="tubes to name for each kind")
    parser.add_argument("--draws", type=int, default=100, help="random choices of those tubes")
    args = parser.parse_args()
    tubes = read_tubes(args.results, args.truth)
    name_groups(tubes)
    name_tubes(tubes, args.examples, args.draws)


if __name__ == "__main__":
    main()
