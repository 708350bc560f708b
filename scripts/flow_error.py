"""Prints each flow's end-point error on Middlebury's RubberWhale."""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from torchtubes import TubeExtractor
from torchtubes.io.video import open_video


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    folder = parser.parse_args().data / "flow"
    frames = next(open_video(folder).chunks(2)).frames
    height, width = frames.shape[2:]
    truth = torch.from_numpy(np.fromfile(folder / "flow10.flo", np.float32)[3:].reshape(height, width, 2))
    known = (truth.abs() < 1e9).all(2)
    padded = F.pad(frames, (0, -width % 8, 0, -height % 8), mode="replicate")
    for name in ("inverse-search", "raft-small"):
        forward, _ = TubeExtractor("offline", flow=name).flow(padded)
        flow = F.interpolate(forward, scale_factor=2.0, mode="bilinear")[0, :, :height, :width].permute(1, 2, 0)
        print(f"{name}: {(flow - truth).norm(dim=2)[known].mean():.3f} px")


if __name__ == "__main__":
    main()
