"""Times shuffled samples of a TubeDataset, with and without its cache, against reading an export's JPEGs."""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from PIL import Image
from torchvision.transforms.v2.functional import pil_to_tensor

import torchtubes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", help="a folder that `torchtubes extract` wrote")
    parser.add_argument("--samples", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torchtubes.export.export_dataset(args.results, Path(folder, "export"), "coco")
        jpegs = sorted(Path(folder, "export").rglob("*.jpg"))
        readers = {
            "Exported JPEGs": lambda index: pil_to_tensor(Image.open(jpegs[index])),
            "With `cache`": torchtubes.TubeDataset(args.results, dtype=torch.uint8, cache=folder).__getitem__,
            "Without": torchtubes.TubeDataset(args.results, dtype=torch.uint8).__getitem__,
        }
        seconds: Counter[str] = Counter()
        for index in random.Random(0).choices(range(len(jpegs)), k=args.samples):
            for name, read in readers.items():  # interleaved, so that drift cancels
                start = time.process_time()
                read(index)
                seconds[name] += time.process_time() - start
    print("| Source | CPU time a sample | Against the JPEGs |\n|---|---:|---:|")
    for name, total in seconds.items():
        print(f"| {name} | {1000 * total / args.samples:.1f} ms | {total / seconds['Exported JPEGs']:.1f}× |")


if __name__ == "__main__":
    main()
