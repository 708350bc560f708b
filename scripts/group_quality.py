"""Names each group that `learn` found in field/ after its commonest kind, and counts the boxes so named rightly."""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from torchtubes import Tubes
from torchtubes.evaluation.frames import annotated_frames
from torchtubes.evaluation.metrics import IOU_THRESHOLD
from torchtubes.io.results import find_results, result_name
from torchtubes.io.truth import read_truth

NOT_PEOPLE = {"ucsd-birds": "bird", "ucsd-zodiac": "boat"} | dict.fromkeys(
    ("cdnet-highway", "cdnet-fall", "sbi-highway1", "ucsd-fog"), "vehicle"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("truth", type=Path, help="a folder with NAME.txt, in MOTChallenge's format, for each clip")
    args = parser.parse_args()
    kinds: dict[int | None, Counter[str]] = defaultdict(Counter)
    for path in find_results(args.results):
        name, tubes = result_name(path, args.results), Tubes.load(path)
        kept = tubes[tubes.keep]
        for frame in annotated_frames(kept, read_truth(args.truth / f"{name}.txt"), every_frame=False):
            for tube_id in kept.ids[frame.tubes[(frame.iou >= IOU_THRESHOLD).any(0)]].tolist():
                kinds[tubes.groups.get(tube_id)][NOT_PEOPLE.get(name, "person")] += 1

    for group, counts in sorted(kinds.items(), key=str):
        print(f"Group {group}: {', '.join(f'{count:,} {kind}' for kind, count in counts.most_common())}")
    named = [max(counts.values()) for group, counts in kinds.items() if group is not None]
    total = sum(counts.total() for counts in kinds.values())
    print(f"Naming {len(named)} groups gives {sum(named) / total:.1%} of the {total:,} right boxes their kind.")


if __name__ == "__main__":
    main()
