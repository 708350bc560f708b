"""Checks a GPU in under 8 minutes, with no network: extract, learn, detect and masks, and then their speed."""

import argparse
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from safetensors.torch import save_file
from torch import nn

from torchtubes.errors import TorchtubesError, WeightsError
from torchtubes.io.weights import DINO, SAM, dino_network, load_dino, load_sam
from torchtubes.segmentation.sam import sam_network
from torchtubes.settings import SEGMENTERS, resolve_device

PASSED, OUT_OF_TIME, LEFT_OUT = "passed", "ran out of time", "left out"
SCRIPTS = Path(__file__).parent
PACKAGES = {DINO: "timm", SAM: "transformers"}


class Step(NamedTuple):
    name: str
    share: float  # of the time, at most
    arguments: list[str]  # Python's
    packages: tuple[str, ...] = ()
    reads: Path | None = None  # what an earlier step writes
    compiles: bool = False  # so it may run out of time


def untrained_network(name: str) -> nn.Module:
    if name == SAM:
        network = sam_network()
        return type(network)(network.config)
    network = dino_network().to_empty(device="cpu")
    network.init_weights()
    for block in network.blocks:  # they start at next to nothing, which would hide any fault in a block
        nn.init.constant_(block.ls1.gamma, 0.5)
        nn.init.constant_(block.ls2.gamma, 0.5)
    return network


def stand_in_weights(folder: Path) -> list[str]:
    """Fills ``folder`` with the user's weights, and with untrained ones for those that are absent. Names the latter."""
    untrained, loaders = [], {DINO: load_dino, SAM: lambda: load_sam(sam_network())}
    if own := os.environ.get("TORCHTUBES_WEIGHTS"):
        for file in Path(own).expanduser().resolve().glob("*"):
            (folder / file.name).symlink_to(file)
    for name, load in loaders.items():
        try:
            if find_spec(PACKAGES[name]):
                load()
        except WeightsError:
            torch.manual_seed(0)
            (file := folder / f"{name}.safetensors").unlink(missing_ok=True)  # a link to a damaged file
            save_file(untrained_network(name).state_dict(), file)
            untrained.append(name)
    return untrained


def run_step(step: Step, seconds: float, environment: dict[str, str]) -> str:
    """Runs Python in a process group of its own, so that a time limit also ends its workers and compilers."""
    if absent := [package for package in step.packages if not find_spec(package)]:
        return f"{LEFT_OUT}, as {' and '.join(absent)} is not installed"
    if step.reads and not step.reads.exists():
        return f"{LEFT_OUT}, as no detector was learned"
    with subprocess.Popen([sys.executable, *step.arguments], env=environment, start_new_session=True) as process:
        try:
            status = process.wait(max(0, seconds))
        except subprocess.TimeoutExpired:
            return OUT_OF_TIME
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return PASSED if status == 0 else f"failed with status {status}"


def steps(options: argparse.Namespace, scratch: Path, untrained: list[str]) -> list[Step]:
    """Checks come before measurements, and compiling gets what is left."""
    setup, frames = ["--device", options.device, "--preset", options.preset], ["--frames", str(options.frames)]
    model, dino = scratch / "learning" / "learned" / "detector.safetensors", (PACKAGES[DINO],)
    sam = ["--segmenter", SEGMENTERS[0] if find_spec(PACKAGES[SAM]) else "none"]
    mending = ["--segmenter", "none"] if SAM in untrained else sam  # an untrained one would spoil the boxes

    def check(name: str, most_frames: int, *extra: str) -> list[str]:
        short = ["--frames", str(min(most_frames, options.frames))]  # as the CPU does it too
        return [str(SCRIPTS / "device_checks.py"), name, str(scratch / name), *setup, *short, *extra]

    def bench(name: str, *extra: str) -> list[str]:
        return ["-m", "torchtubes", "bench", *setup, *frames, "--json", str(options.out / f"{name}.json"), *extra]

    tests = [str(SCRIPTS / "device_tests.py"), "-q", "-k", resolve_device(options.device).type]
    count, detect = [str(SCRIPTS / "count_work.py"), *setup], ["--job", "detect", "--model", str(model)]
    size = ["--views", str(options.views), "--steps", str(options.steps)]
    views = ["--views", str(min(16, options.views))]
    compiled = ["--quick", "--compile", "--backend", options.backend]
    return [
        Step("tests", 0.25, [*tests, *options.tests], ("pytest", "hypothesis")),
        Step("tubes", 0.12, check("tubes", 36)),
        Step("networks", 0.1, check("networks", 2, *sam), dino),
        Step("masks", 0.1, check("masks", 12, *sam)),
        Step("learning", 0.25, check("learning", 24, *size, *mending), dino),
        Step("bench-extract", 0.2, bench("eager", "--no-compile")),
        Step("bench-detect", 0.1, bench("eager-detect", *detect, "--no-compile"), dino, model),
        Step("bench-train", 0.1, bench("eager-train", "--job", "train", "--no-compile"), dino),
        Step("count-extract", 0.1, count),
        Step("count-learn", 0.12, [*count, "--job", "learn", *frames, *views, *sam], dino),
        Step("files", 0.2, [str(SCRIPTS / "file_rate.py"), *setup, "--files", str(options.files)]),
        Step("compile-detect", 1.0, bench("compiled-detect", *detect, *compiled), dino, model, compiles=True),
        Step("compile-train", 1.0, bench("compiled-train", "--job", "train", *compiled), dino, compiles=True),
        Step("compile-extract", 1.0, bench("compiled", *compiled), compiles=True),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="for the benchmark's JSON files")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for all steps together")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="these steps, each with all the time that is left")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--frames", type=int, default=64)
    parser.add_argument("--files", type=int, default=24)
    parser.add_argument("--views", type=int, default=64, help="to learn from")
    parser.add_argument("--steps", type=int, default=200, help="of training")
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--tests", nargs="+", default=[str(SCRIPTS.parent / "tests")])
    options = parser.parse_args()
    deadline, lines, failed = time.monotonic() + options.seconds, [], False
    resolve_device(options.device)
    os.environ.update(HF_HUB_OFFLINE="1", PYTHONUNBUFFERED="1")
    notes = [f"{name} is left out, as {own} is not installed." for name, own in PACKAGES.items() if not find_spec(own)]
    options.preset = options.preset if find_spec(PACKAGES[DINO]) else "offline"

    with TemporaryDirectory() as scratch, TemporaryDirectory() as weights:
        untrained = stand_in_weights(Path(weights))
        notes += [f"{name} ran UNTRAINED, as its weights are absent. Its accuracy means nothing." for name in untrained]
        notes += ["The step learning ran without the segmenter."] * (SAM in untrained)
        planned = steps(options, Path(scratch), untrained)
        if unknown := set(options.only or ()) - {step.name for step in planned}:
            parser.error(f"unknown step {min(unknown)}. Choose from {', '.join(step.name for step in planned)}")
        for step in (step for step in planned if not options.only or step.name in options.only):
            print(f"\n== {step.name}", flush=True)
            start, share = time.monotonic(), 1.0 if options.only else step.share
            stand_ins = {"TORCHTUBES_WEIGHTS": weights} if untrained and step.name != "tests" else {}
            outcome = run_step(step, min(share * options.seconds, deadline - start), os.environ | stand_ins)
            lines.append(f"{step.name}: {outcome} ({time.monotonic() - start:.0f} s)")
            failed |= not (outcome.startswith((PASSED, LEFT_OUT)) or (step.compiles and outcome == OUT_OF_TIME))
    if any(OUT_OF_TIME in line for line in lines):
        notes.append("What ran out of time is unchecked. Name it in --only; steps that detect need learning too.")
    print("\n== summary", *lines, *notes, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    try:
        main()
    except TorchtubesError as error:
        sys.exit(f"Error: {error}")
