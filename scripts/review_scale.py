"""Times the review app in Chromium on many generated results, and on one long video. Needs the dev extra."""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright

WIDTH, HEIGHT, FPS = 1280, 720, 25
CLIP_FRAMES = 250  # and so the distance between keyframes, as in x264's defaults
SEEKS = 12
GROUPS = 8


def write_video(path: Path, repeats: int) -> None:
    """One clip is encoded, and its packets repeated."""
    scene = np.asarray(Image.effect_mandelbrot((WIDTH, HEIGHT), (-2, -1, 1, 1), 50).convert("RGB"))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"preset": "veryfast", "g": str(CLIP_FRAMES)})
        stream.width, stream.height = WIDTH, HEIGHT
        pictures = (av.VideoFrame.from_ndarray(np.roll(scene, 2 * shift, 1), "rgb24") for shift in range(CLIP_FRAMES))
        packets = [packet for picture in pictures for packet in stream.encode(picture)] + stream.encode()
        for offset in range(0, repeats * CLIP_FRAMES, CLIP_FRAMES):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.stream, copy.time_base, copy.is_keyframe = stream, packet.time_base, packet.is_keyframe
                copy.pts, copy.dts = packet.pts + offset, packet.dts + offset
                container.mux(copy)


def write_result(path: Path, video: Path, frames: int, tubes: int, length: int, grouped: bool = False) -> None:
    def tube(number: int) -> dict[str, Any]:
        first, left, score = random.randrange(frames - length + 1), random.randrange(WIDTH - 100), random.random()
        boxes = {"frames": [*range(first, first + length)], "boxes": [[left, 300, left + 100, 450]] * length}
        group = {"group": random.randrange(GROUPS)} if grouped else {}
        return {"id": number, "score": score, "keep": score >= 0.5, "box_scores": [score] * length, **boxes, **group}

    info = {"path": str(video), "frames": frames, "width": WIDTH, "height": HEIGHT, "fps": FPS}
    path.parent.mkdir(parents=True, exist_ok=True)
    settings = {"command": "learn", "detector": "0" * 16, "group_names": [None] * GROUPS} if grouped else {}
    entries = [tube(number) for number in range(1, tubes + 1)]
    path.write_text(json.dumps({"format": 1, "video": info, "settings": settings, "tubes": entries}))


@contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"| {what} | {time.perf_counter() - start:.2f} s |", flush=True)


@contextmanager
def reviewing(page: Page, results: Path) -> Iterator[None]:
    command = [sys.executable, "-m", "torchtubes", "review", str(results), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with timed("Start the command"):
                address = server.stdout.readline().split()[1]
            with timed("Show the first page"):
                page.goto(address)
                page.wait_for_selector(".cursor")
            yield
        finally:
            server.kill()


def reject(page: Page) -> None:
    with timed("Reject a tube"):
        page.keyboard.press("x")
        expect(page.locator("#saved")).to_contain_text("Saved")


def write_collection(folder: Path, count: int, grouped: bool = False) -> Path:
    folder.mkdir()
    write_video(clip := folder / "clip.mp4", 1)
    for number in range(count):
        (video := folder / f"{number}.mp4").symlink_to(clip)  # with no fingerprint, each path is a video of its own
        path = folder / "results" / str(number // 1000) / f"{number}.tubes.json"
        write_result(path, video, 24, tubes=5, length=24, grouped=grouped)
    return folder / "results"


def grouped_videos(page: Page, folder: Path, count: int) -> None:
    print(f"| **{count:,} videos, {GROUPS} groups** | |")
    with reviewing(page, write_collection(folder / "grouped", count, grouped=True)), timed("Reject a group"):
        page.keyboard.press("x")
        page.wait_for_selector(".group[data-rejected=true]")


def many_videos(page: Page, folder: Path, count: int) -> None:
    print(f"| **{count:,} videos, {5 * count:,} tubes** | |")
    with reviewing(page, write_collection(folder / "many", count)):
        reject(page)
        with timed("Read the rest, meanwhile"):
            expect(page.locator("#busy")).to_be_empty()
        with timed("Sort all tubes"):
            page.select_option("[aria-label=Order]", "shape")
            expect(page.locator(".tally")).to_contain_text(f"{5 * count:,} tubes")


def long_video(page: Page, folder: Path, minutes: int) -> None:
    repeats = minutes * 60 * FPS // CLIP_FRAMES
    write_video(video := folder / "long.mp4", repeats)
    write_result(folder / "long" / "long.tubes.json", video, repeats * CLIP_FRAMES, tubes=2000, length=150)
    print(f"| **{minutes} minutes of {WIDTH}×{HEIGHT}, 2,000 tubes** | |")
    with reviewing(page, folder / "long"):
        with timed("Open the video"):
            page.keyboard.press("Enter")
            page.wait_for_selector(".position b")
        reject(page)
        ruler, waits = page.locator(".timeline > canvas").bounding_box(), []
        for _ in range(SEEKS):
            before, start = page.inner_text(".position"), time.perf_counter()
            page.mouse.click(ruler["x"] + random.random() * ruler["width"], ruler["y"] + 10)
            page.wait_for_function("before => document.querySelector('.position').innerText != before", arg=before)
            waits.append(time.perf_counter() - start)
        print(f"| Jump to any frame | {statistics.median(waits):.2f} s; at most {max(waits):.2f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=20_000)
    parser.add_argument("--minutes", type=int, default=60)
    args = parser.parse_args()
    random.seed(0)
    expect.set_options(timeout=3_600_000)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print("| Step | Time |\n|---|---|")
        for measure, size in (many_videos, args.videos), (grouped_videos, args.videos), (long_video, args.minutes):
            if size:
                with browser.new_context(bypass_csp=True) as context:  # for wait_for_function
                    measure(context.new_page(), Path(folder), size)


if __name__ == "__main__":
    main()
