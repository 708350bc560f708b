"""Times the presets beside OpenCV's selective search and the method's usual assembly, on the CPU, with decoding.

The usual assembly is OpenCV's fast selective search, stock RAFT-small at the frame's size, AlexNet on warped crops and
liblinear. It is given one direction of flow and one SVM, and no tracks, votes or linking, so its time is a lower bound.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import torch
import torch.nn.functional as F
from benchmark_proposals import opencv_fast
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from torchvision.ops import box_iou, roi_align
from torchvision.transforms.v2.functional import normalize

from torchtubes import TubeExtractor
from torchtubes.bench.tables import markdown_table
from torchtubes.bench.timing import TOTAL, time_stages
from torchtubes.io.video import open_video, read_frames
from torchtubes.io.weights import load_network
from torchtubes.runtime.stages import stage

SEARCH, ASSEMBLY = "OpenCV selective search", "usual assembly"


class Assembly:
    def __init__(self, crops: int) -> None:
        self.crops = crops
        self.raft, self.alexnet = (load_network(name)[0].eval() for name in ("raft_small", "alexnet"))
        self.alexnet.classifier[-1] = nn.Identity()  # FC7

    @torch.no_grad()
    def __call__(self, path: Path) -> int:
        """Does all the work for a clip's first frame."""
        with stage("decode"):
            frames = torch.stack([frame for _, frame in read_frames(path, [0, 1])])
        with stage("selective search"):
            boxes = opencv_fast(frames[0])[: self.crops]
        with stage("RAFT"):
            padding = (0, -frames.shape[3] % 8, 0, -frames.shape[2] % 8)
            self.raft(*F.pad(frames / 127.5 - 1, padding, "replicate").split(1))
        with stage(f"AlexNet on {len(boxes)} crops"):
            features = self.describe(frames[:1], boxes)
        with stage("liblinear"):
            positive = box_iou(boxes[:1], boxes)[0] >= 0.5
            LinearSVC(C=1e-4, loss="hinge").fit(features, positive).decision_function(features)
        return 1

    def describe(self, frame: Tensor, boxes: Tensor) -> Tensor:
        image = normalize(frame / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        features = torch.cat([self.alexnet(roi_align(image, [part], 227, 1.0, 1)) for part in boxes.split(64)])
        return features * 20 / features.norm(dim=1).mean()


def search_first_frame(path: Path) -> int:
    opencv_fast(next(read_frames(path, [0]))[1])
    return 1


def extract(extractor: TubeExtractor, path: Path) -> int:
    return len(extractor(path).frames)


def measure(name: str, process: Callable[[Path], int], clips: list[Path]) -> tuple[int, float, float]:
    """The frames that ``process`` got through, and its wall-clock and CPU seconds for each."""
    frames, wall, start = 0, 0.0, time.process_time()
    for path in clips:
        count, seconds = time_stages(partial(process, path), torch.device("cpu"))
        frames, wall = frames + count, wall + seconds[TOTAL]
        if name == ASSEMBLY:
            print(f"{name} on {path.stem}:", ", ".join(f"{part} {value:.2f} s" for part, value in seconds.items()))
    return frames, wall / frames, (time.process_time() - start) / frames


def spread(clips: list[Path], count: int) -> list[Path]:
    return [clips[index * len(clips) // count] for index in range(count)] if 0 < count < len(clips) else clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds tubes/ with its clips")
    parser.add_argument("--clips", type=int, default=0, help="use only this many clips")
    parser.add_argument("--presets", nargs="+", default=["default", "offline"])
    parser.add_argument("--assembly-frames", type=int, default=2, help="OpenCV alone gets one frame of each clip")
    parser.add_argument("--crops", type=int, default=2000)
    options = parser.parse_args()
    videos = {path: open_video(path).info for path in sorted((options.data / "tubes").glob("*.mp4"))}
    clips = spread([path for path, info in videos.items() if (info.width, info.height) == (854, 480)], options.clips)
    if not clips:
        parser.error(f"{options.data / 'tubes'} holds no clips of 854x480")
    cv2.setNumThreads(torch.get_num_threads())
    print(f"Clips of 854x480: {len(clips)}. Threads: {torch.get_num_threads()}.")

    results = {}
    for preset in options.presets:
        extractor = TubeExtractor(preset)
        extractor(clips[0], end_seconds=0.25)  # warm-up
        results[preset] = measure(preset, partial(extract, extractor), clips)
    results[SEARCH] = measure(SEARCH, search_first_frame, clips)
    results[ASSEMBLY] = measure(ASSEMBLY, Assembly(options.crops), spread(clips, options.assembly_frames))

    header = ["method", "frames", "s a frame", "CPU s a frame", f"× {SEARCH}", f"× {ASSEMBLY}"]
    lines = [
        [name, str(frames), f"{wall:.3f}", f"{cpu:.3f}", *(f"{results[p][1] / wall:.1f}" for p in (SEARCH, ASSEMBLY))]
        for name, (frames, wall, cpu) in results.items()
    ]
    print(f"\n{markdown_table(header, lines)}")


if __name__ == "__main__":
    main()
