"""Peak memory of using an hour's result with 2,000 tubes. Each step runs in a fresh process, on Linux.

The frames are tiny, so that the figures show what grows with the length of a video.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import av
import torch

import torchtubes
from torchtubes.io.video import open_video

FPS, FRAMES, TUBES, TUBE_FRAMES, SIDE = 30, 108_000, 2_000, 150, 64
STEPS = ("import", "load", "dataset", "joined", "coco", "yolo", "mot", "crops")


def write_result(folder: Path) -> None:
    with av.open(folder / "hour.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"preset": "ultrafast"})
        stream.width = stream.height = SIDE
        frame = av.VideoFrame.from_ndarray(torch.zeros(SIDE * 3 // 2, SIDE, dtype=torch.uint8).numpy(), "yuv420p")
        for number in range(FRAMES):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    generator, count = torch.Generator().manual_seed(0), TUBES * TUBE_FRAMES
    starts = torch.randint(FRAMES - TUBE_FRAMES, (TUBES, 1), generator=generator)
    corners = torch.rand(count, 2, generator=generator) * (SIDE - 16)
    tubes = torchtubes.Tubes.from_boxes(
        torch.arange(TUBES).repeat_interleave(TUBE_FRAMES),
        (starts + torch.arange(TUBE_FRAMES)).flatten(),
        torch.cat([corners, corners + 16], 1),
        torch.rand(count, generator=generator),
        scores=torch.linspace(1, 0.5, TUBES),
        keep=torch.ones(TUBES, dtype=torch.bool),
        ids=torch.arange(1, TUBES + 1),
        frames=torch.arange(FRAMES),
        timestamps=torch.arange(FRAMES, dtype=torch.float64) / FPS,
        video=replace(open_video(folder / "hour.mp4").info, frames=FRAMES),
    )
    for name in ("results", "again"):
        tubes.save(folder / name / "hour.tubes.json")


def measure(folder: Path, step: str) -> str:
    results, start = folder / "results", time.process_time()
    if step == "save":
        write_result(folder)
    elif step == "load":
        torchtubes.Tubes.load(results / "hour.tubes.json")
    elif step in ("dataset", "joined"):
        torchtubes.TubeDataset([results, folder / "again"] if step == "joined" else results)[0]
    elif step != "import":
        with tempfile.TemporaryDirectory() as out:
            torchtubes.export.export_dataset(results, out, step, val_fraction=0.2)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"| {step} | {peak:.2f} | {time.process_time() - start:.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    steps = parser.parse_args().steps
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, pool:
        print("| Step | Peak GB | CPU seconds |\n|---|---:|---:|")
        for step in ("save", *steps):
            print(pool.submit(measure, Path(scratch), step).result(), flush=True)
