"""Reviews the tubes that `review` offers first, as a person who knew the true boxes would. Edits RESULTS' review."""

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from simulated_person import Person, labels_of

from torchtubes import discover
from torchtubes.annotations.selection import Selection
from torchtubes.evaluation.metrics import IOU_THRESHOLD, mean_over_clips, score_tubes
from torchtubes.io.truth import read_truth
from torchtubes.review import listing
from torchtubes.review.collection import Collection
from torchtubes.review.following import Follower
from torchtubes.review.pictures import Pictures


def actions(collection: Collection, people: dict[str, Person]) -> Iterator[str]:
    """Down the list of the Tubes view, which stays as it was when it was opened."""
    for offered in listing.tubes(collection)["tubes"]:
        yield from people[offered["video"]].review(offered["key"])


def f1_of(person: Person) -> float:
    labels = labels_of(person.collection.video(person.video))
    return score_tubes(labels, person.truth, iou=person.threshold, every_frame=True).f1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("truth", type=Path, help="a folder with NAME.txt, in MOTChallenge's format, for each clip")
    parser.add_argument("--actions", type=int, default=30)
    parser.add_argument("--iou", type=float, default=IOU_THRESHOLD)
    options = parser.parse_args()
    (collection := Collection(options.results, Selection())).read_all()
    follower, names = Follower(collection, Pictures(None), discover), {}
    people = {}
    for video in listing.in_order(collection):
        names[video.key], truth = video.name, read_truth(options.truth / f"{Path(video.name).name}.txt")
        people[video.key] = Person(collection, follower, video.key, truth, options.iou)

    before = [f1_of(person) for person in people.values()]
    done = Counter(islice(actions(collection, people), options.actions))
    after = [f1_of(person) for person in people.values()]
    print("Actions:", ", ".join(f"{count} {action}" for action, count in done.most_common()))
    print("\n| Clip | F1 before | After |\n|---|---:|---:|")
    for name, old, new in zip(names.values(), before, after, strict=True):
        print(f"| `{name}` | {old:.3f} | {new:.3f} |")
    print(f"| Mean | {mean_over_clips(before):.3f} | {mean_over_clips(after):.3f} |")


if __name__ == "__main__":
    main()
