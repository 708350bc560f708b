"""Measures how the memory of `learn` grows with the number of videos, on generated results.

It runs the steps that see the whole collection: listing it, and planning the training. All later steps hold one video.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from review_scale import CLIP_FRAMES, write_result

from torchtubes.annotations.folders import list_videos
from torchtubes.learning.training.plan import plan_training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=20_000)
    count = parser.parse_args().videos
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for number in range(count + 1):
            (video := root / f"{number}.mp4").write_text("-")  # these steps decode nothing
            write_result(root / ("many" if number else "one") / f"{number}.tubes.json", video, CLIP_FRAMES, 9, 30)
        for name in ("one", "many"):
            start, videos = time.process_time(), list_videos(root / name)
            plan_training(videos)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts in kB
            print(f"{len(videos):,} videos: peak {peak:.2f} GB, {time.process_time() - start:.0f} s of CPU time")


if __name__ == "__main__":
    main()
