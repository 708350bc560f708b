"""Prints the quality and cost of selective search on PASCAL VOC images, next to OpenCV's fast mode."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert, box_iou
from torchvision.transforms.v2.functional import pil_to_tensor, resize

from torchtubes import selective_search
from torchtubes.proposals import SelectiveSearch

Sample = tuple[Tensor, Tensor]  # an image and its true boxes


def opencv_fast(image: Tensor) -> Tensor:
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(image.flip(0).permute(1, 2, 0).contiguous().numpy())
    search.switchToSelectiveSearchFast()
    return box_convert(torch.from_numpy(search.process()).float(), "xywh", "xyxy")


def default(image: Tensor) -> Tensor:
    return selective_search(image[None])[0]


def for_video(image: Tensor) -> Tensor:
    boxes, valid = SelectiveSearch.for_video()(image[None], torch.Generator().manual_seed(0))
    return boxes[valid]


def measure(name: str, propose: Callable[[Tensor], Tensor], samples: list[Sample]) -> Tensor:
    """Prints one row, and returns each image's wall-clock and CPU seconds."""
    propose(resize(samples[0][0], [96, 96]))  # warm-up
    seconds, best, counts = [], [], []
    for image, truth in samples:
        wall, cpu = time.perf_counter(), time.process_time()
        boxes = propose(image)
        seconds.append([time.perf_counter() - wall, time.process_time() - cpu])
        best.append(box_iou(truth, boxes).amax(1))
        counts.append(len(boxes))
    iou, times = torch.cat(best), torch.tensor(seconds)
    print(
        f"{name:12} {len(samples):6} {iou.mean():14.3f} {(iou >= 0.5).float().mean():7.3f} "
        f"{sum(counts) / len(counts):6.0f} {times[:, 0].mean():8.3f} {times[:, 1].mean():8.3f}"
    )
    return times


def time_video(samples: list[Sample]) -> None:
    torch.set_num_threads(1)
    frames = torch.stack([resize(samples[i % len(samples)][0], [256, 448]) for i in range(64)])
    search, generator = SelectiveSearch.for_video(), torch.Generator()
    for batch in (4, 16, 64):
        start = time.process_time()
        for chunk in frames.split(batch):
            search(chunk, generator)
        milliseconds = (time.process_time() - start) / len(frames) * 1000
        print(f"for_video, 448x256 in batches of {batch}: {milliseconds:.1f} ms of one core a frame")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds voc/ with its boxes.json")
    parser.add_argument("--opencv-images", type=int, help="run OpenCV on only this many images")
    arguments = parser.parse_args()
    folder = arguments.data / "voc"
    samples = [
        (pil_to_tensor(Image.open(folder / name).convert("RGB")), torch.tensor(boxes).float())
        for name, boxes in json.loads((folder / "boxes.json").read_text()).items()
    ]
    cv2.setNumThreads(torch.get_num_threads())
    print(f"Threads: {torch.get_num_threads()}. One image a call; recall is at IoU 0.5; times are per image.")
    print("method       images  mean best IoU  recall  boxes   wall s    CPU s")
    ours = measure("default", default, samples)
    measure("for_video", for_video, samples)
    if shared := samples[: arguments.opencv_images]:
        wall, cpu = measure("OpenCV fast", opencv_fast, shared).sum(0) / ours[: len(shared)].sum(0)
        print(f"default is {wall:.1f}x as fast as OpenCV on the same images ({cpu:.1f}x by CPU time)")
    time_video(samples)


if __name__ == "__main__":
    main()
