"""CPU time a frame for the masks of a folder of results, against SAM 2.1-tiny at 1,024 pixels on every frame."""

import argparse
import time
from functools import partial

import torch

from torchtubes import Tubes
from torchtubes.io.results import find_results, locate_video
from torchtubes.io.weights import load_sam
from torchtubes.masks.masker import Masker
from torchtubes.segmentation.sam import Sam, sam_network
from torchtubes.settings import SEGMENTERS

FULL_SIDE = 1024


@torch.no_grad()
def full_size_seconds() -> float:
    sam, image = Sam(load_sam(sam_network(FULL_SIDE))), 255 * torch.rand(1, 3, FULL_SIDE, FULL_SIDE)
    for _ in range(2):  # the first call is slower
        start = time.process_time()
        sam(image, torch.tensor([[[10.0, 10, 99, 99]]]))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results")
    parser.add_argument("--segmenter", choices=SEGMENTERS, default=SEGMENTERS[0])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    full, masker = full_size_seconds(), Masker(arguments.segmenter, device="cpu")
    results, start = [Tubes.load(path) for path in find_results(arguments.results)], time.process_time()
    for tubes in results:
        masker.of_kept(tubes, partial(locate_video, tubes))
    seconds = (time.process_time() - start) / sum(len(tubes.frames) for tubes in results)
    print(f"{seconds:.2f} s a frame, which is {seconds / full:.2f} of the {full:.1f} s at {FULL_SIDE} pixels")


if __name__ == "__main__":
    main()
