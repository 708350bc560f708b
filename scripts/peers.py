"""Times the presets beside their peers on the CPU, with decoding. The rows take turns, so that drift cancels.

The usual assembly is OpenCV's fast selective search, stock RAFT-small at the frame's size, AlexNet on warped crops and
liblinear. It is given one direction of flow and one SVM, and no tracks, votes or linking, so its time is a lower bound.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import torch
import torch.nn.functional as F
from benchmark_proposals import opencv_fast
from footage import back_and_forth, write_frames
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from torchvision.ops import box_iou, roi_align
from torchvision.transforms.v2.functional import normalize

from torchtubes import TubeExtractor
from torchtubes.bench.tables import markdown_table
from torchtubes.io.video import open_video, read_frames
from torchtubes.io.weights import load_network

SEARCH, ASSEMBLY = "OpenCV selective search", "usual assembly"
IDLE, BUSY, DECODING = "default, idle", "default, busy", "decoding alone, idle"
CLOCK, LAWN = "default, idle with a clock", "default, idle with flicker"
PEOPLE, KNN = "offline, long-people", "OpenCV KNN, long-people"
RATIOS = [(SEARCH, "default"), (SEARCH, "offline"), (ASSEMBLY, "paper"), (BUSY, IDLE), (IDLE, DECODING), (PEOPLE, KNN)]
RATIOS += [(BUSY, CLOCK), (BUSY, LAWN)]
EMPTY_ROOM = range(50)  # frames of long-people
WALKING = {"start_seconds": 23.0, "end_seconds": 44.5}  # someone is in view throughout

Job = Callable[[], int]  # returns the number of frames that it got through


class Assembly:
    def __init__(self, crops: int) -> None:
        self.crops = crops
        self.raft, self.alexnet = (load_network(name)[0].eval() for name in ("raft_small", "alexnet"))
        self.alexnet.classifier[-1] = nn.Identity()  # FC7

    @torch.no_grad()
    def __call__(self, path: Path) -> int:
        """Does all the work for a clip's first frame."""
        frames = torch.stack([frame for _, frame in read_frames(path, [0, 1])])
        boxes = opencv_fast(frames[0])[: self.crops]
        padding = (0, -frames.shape[3] % 8, 0, -frames.shape[2] % 8)
        self.raft(*F.pad(frames / 127.5 - 1, padding, "replicate").split(1))
        features, positive = self.describe(frames[:1], boxes), box_iou(boxes[:1], boxes)[0] >= 0.5
        LinearSVC(C=1e-4, loss="hinge").fit(features, positive).decision_function(features)
        return 1

    def describe(self, frame: Tensor, boxes: Tensor) -> Tensor:
        image = normalize(frame / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        features = torch.cat([self.alexnet(roi_align(image, [part], 227, 1.0, 1)) for part in boxes.split(64)])
        return features * 20 / features.norm(dim=1).mean()


def search_first_frame(path: Path) -> int:
    opencv_fast(next(read_frames(path, [0]))[1])
    return 1


def extract(extractor: TubeExtractor, path: Path, **span: float) -> int:
    return len(extractor(path, **span).frames)


def decode(path: Path) -> int:
    return sum(len(chunk.indices) for chunk in open_video(path).chunks(16))


def subtract_background(path: Path) -> int:
    """The masks alone, at the video's size: no blobs and no linking."""
    capture, subtractor, count = cv2.VideoCapture(str(path)), cv2.createBackgroundSubtractorKNN(), 0
    while (frame := capture.read()[1]) is not None:
        subtractor.apply(frame)
        count += 1
    return count


def looped(source: Path, numbers: range, length: int, path: Path) -> Path:
    frames = torch.stack([frame for _, frame in read_frames(source, numbers)])
    write_frames(path, back_and_forth(frames, length), *frames.shape[2:], round(open_video(source).info.fps))
    return path


def rounds(options: argparse.Namespace, clips: list[Path], folder: Path) -> list[dict[str, Job]]:
    """One round for each clip. The rows that do not depend on the clip run in every other round."""
    extractors = {preset: TubeExtractor(preset) for preset in ("default", "offline", "paper")}
    for extractor in extractors.values():
        extractor(clips[0], end_seconds=0.25)  # warm-up
    people = options.data / "unlabelled" / "long-people.mp4"
    idle = looped(people, EMPTY_ROOM, options.idle_frames, folder / "idle.mp4")
    clock = looped(options.data / "cameras" / "clock.mp4", range(900), options.idle_frames, folder / "clock.mp4")
    lawn = looped(options.data / "unlabelled" / "none-lawn.mp4", range(180), options.idle_frames, folder / "lawn.mp4")
    assembly = Assembly(options.crops)
    fixed_camera = {
        IDLE: partial(extract, extractors["default"], idle),
        CLOCK: partial(extract, extractors["default"], clock),
        LAWN: partial(extract, extractors["default"], lawn),
        DECODING: partial(decode, idle),
        BUSY: partial(extract, extractors["default"], people, **WALKING),
        PEOPLE: partial(extract, extractors["offline"], people),
        KNN: partial(subtract_background, people),
    }
    return [
        {preset: partial(extract, extractor, clip) for preset, extractor in extractors.items()}
        | {SEARCH: partial(search_first_frame, clip)}
        | (fixed_camera if number % 2 else {ASSEMBLY: partial(assembly, clip)})
        for number, clip in enumerate(clips)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="holds the sets of clips")
    parser.add_argument("--clips", type=int, default=4, help="of tubes/, each in a round of its own; at least 2")
    parser.add_argument("--idle-frames", type=int, default=3000)
    parser.add_argument("--crops", type=int, default=2000)
    parser.add_argument("--only", nargs="+", default=[""], help="only the rows whose names hold one of these words")
    options = parser.parse_args()
    videos = {path: open_video(path).info for path in sorted((options.data / "tubes").glob("*.mp4"))}
    clips = [path for path, info in videos.items() if (info.width, info.height) == (854, 480)]
    if not 2 <= options.clips <= len(clips):
        parser.error(f"--clips must be from 2 to the {len(clips)} clips of 854x480 in {options.data / 'tubes'}")
    clips = [clips[index * len(clips) // options.clips] for index in range(options.clips)]
    cv2.setNumThreads(torch.get_num_threads())
    print(f"Threads: {torch.get_num_threads()}. Clips: {', '.join(clip.stem for clip in clips)}.")

    totals: dict[str, Tensor] = defaultdict(partial(torch.zeros, 3))  # frames, seconds and CPU seconds
    with TemporaryDirectory() as folder:
        for jobs in rounds(options, clips, Path(folder)):
            for name, job in jobs.items():
                if any(word in name for word in options.only):
                    wall, cpu = time.perf_counter(), time.process_time()
                    totals[name] += torch.tensor([job(), time.perf_counter() - wall, time.process_time() - cpu])

    costs = {name: 1000 * total[1:] / total[0] for name, total in totals.items()}
    lines = [[name, f"{totals[name][0]:.0f}", *(f"{ms:.1f}" for ms in cost)] for name, cost in costs.items()]
    print(f"\n{markdown_table(['row', 'frames', 'ms a frame', 'CPU ms a frame'], lines)}")
    pairs = [(slow, fast) for slow, fast in RATIOS if slow in costs and fast in costs]
    lines = [[f"{slow} / {fast}", *(f"{ratio:.1f}" for ratio in costs[slow] / costs[fast])] for slow, fast in pairs]
    print(f"\n{markdown_table(['ratio', 'of time', 'of CPU time'], lines)}")


if __name__ == "__main__":
    main()
