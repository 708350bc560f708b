"""Times the report on many generated results: writing it, then loading, sorting and filtering it in Chromium.

The results share one small video and its thumbnails, so the time to write is that of a rerun. Needs the dev extra.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from torchtubes.viz.report import write_report

FRAMES, TUBES, FAILURE_EVERY = 24, 5, 50


def generate(folder: Path, count: int) -> Path:
    video, results, generator = folder / "frames", folder / "results", random.Random(0)
    video.mkdir()
    for frame in range(FRAMES):
        Image.effect_mandelbrot((320, 240), (-2 + frame / 24, -1, 1, 1), 50).save(video / f"{frame}.png")
    for number in range(count):
        tubes = [
            {
                "id": row + 1,
                "score": score,
                "keep": score >= 0.5,
                "frames": list(range(FRAMES)),
                "boxes": [[50 * row, 80, 50 * row + 60, 160]] * FRAMES,
                "box_scores": [score] * FRAMES,
            }
            for row, score in enumerate(sorted((generator.random() for _ in range(TUBES)), reverse=True))
        ]
        name = results / f"camera {number // 1000}" / f"<b onclick='x'>{number} & \"é\" <!--"
        name.parent.mkdir(parents=True, exist_ok=True)
        info = {"path": str(video), "frames": FRAMES, "width": 320, "height": 240}
        Path(f"{name}.tubes.json").write_text(json.dumps({"format": 1, "video": info, "tubes": tubes}))
        if number % FAILURE_EVERY == 0:
            Path(f"{name}b.failed.json").write_text(json.dumps({"video": f"{name}b.mp4", "error": "It is cut short."}))
    return results


@contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"| {what} | {time.perf_counter() - start:.2f} s |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=20_000)
    parser.add_argument("--screenshot", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        results = generate(Path(folder), args.videos)
        print("| Step | Time |\n|---|---|")
        with timed("Write the page"):
            summary = write_report(results)
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        with timed("Open it"):
            page.goto(summary.page.as_uri())
        with timed("Sort by score"):
            page.select_option("#sort", "best")
        with timed("Filter by score"):
            page.fill("#high", "0.5")
        with timed("Reject a tube"):
            page.locator("button[value=reject]").first.click()
        with timed("Save the review"), page.expect_download():
            page.click("#save")
        print(
            f"{summary.videos:,} videos, {summary.tubes:,} tubes, a page of {summary.page.stat().st_size / 1e6:.0f} MB"
        )
        if args.screenshot:
            page.screenshot(path=args.screenshot)


if __name__ == "__main__":
    main()
