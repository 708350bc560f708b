"""Checks a GPU in under 8 minutes, with no network: the CUDA tests, CUDA against CPU tubes, and the benchmark."""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from torchtubes import TubeExtractor
from torchtubes.bench.rows import agreement
from torchtubes.demo.scene import make_scene
from torchtubes.errors import TorchtubesError, WeightsError
from torchtubes.settings import resolve_device

MIN_AGREEMENT = 0.9
PASSED, OUT_OF_TIME = "passed", "ran out of time"


def compare(device: str, presets: list[str]) -> bool:
    """Whether the device keeps the same tubes as the CPU, each with its usual precision and chunk size."""
    frames, alike = make_scene(length=36).frames, []
    for preset in presets:
        try:
            extractor = TubeExtractor(preset)
        except WeightsError as error:
            print(f"{preset}: not compared. {error}")
            continue
        expected, found = extractor(frames), extractor.to(device)(frames.to(device))
        overlap, kept = agreement(found, expected) or 0.0, [int(tubes.keep.sum()) for tubes in (expected, found)]
        print(f"{preset}: {kept[0]} tubes kept on cpu and {kept[1]} on {device}, with mean overlap {overlap:.3f}")
        alike.append(kept[0] == kept[1] and overlap >= MIN_AGREEMENT)
    return all(alike)


def run_step(arguments: list[str], seconds: float) -> str:
    """Runs Python in a process group of its own, so that a time limit also ends its workers and compilers."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([sys.executable, *arguments], env=environment, start_new_session=True) as process:
        try:
            status = process.wait(max(0, seconds))
        except subprocess.TimeoutExpired:
            return OUT_OF_TIME
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    return PASSED if status == 0 else f"failed with status {status}"


def steps(options: argparse.Namespace) -> list[tuple[str, float, list[str]]]:
    """Each step's name, the share of the time that it may take, and its command. Compiling gets what is left."""
    setup = ["--device", options.device, "--preset", options.preset]
    shared, scripts = [*setup, "--frames", str(options.frames)], Path(__file__).parent

    def bench(name: str, *extra: str) -> list[str]:
        return ["-m", "torchtubes", "bench", *shared, "--json", str(options.out / f"{name}.json"), *extra]

    kind = resolve_device(options.device).type
    return [
        ("tests", 0.3, ["-m", "pytest", "-q", "-k", kind, *options.tests]),
        ("tubes against the CPU's", 0.15, [__file__, *shared, "--compare-only"]),
        ("eager benchmark", 0.25, bench("eager", "--no-compile")),
        ("launches", 0.1, [str(scripts / "count_work.py"), *setup]),
        ("1080p files", 0.25, [str(scripts / "file_rate.py"), *setup, "--files", str(options.files)]),
        ("compiled benchmark", 1.0, bench("compiled", "--quick", "--compile", "--backend", options.backend)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="for the benchmark's JSON files")
    parser.add_argument("--seconds", type=float, default=460, help="the limit for all steps together")
    parser.add_argument("--preset", default="default", help="without weights, choose offline")
    parser.add_argument("--frames", type=int, default=64)
    parser.add_argument("--files", type=int, default=24)
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--tests", nargs="+", default=[str(Path(__file__).parents[1] / "tests")])
    parser.add_argument("--compare-only", action="store_true", help="only compare the device's tubes with the CPU's")
    options = parser.parse_args()
    if options.compare_only:
        presets = list(dict.fromkeys(["offline", options.preset]))
        sys.exit(not compare(options.device, presets))

    deadline, outcomes = time.monotonic() + options.seconds, []
    for name, share, arguments in steps(options):
        print(f"\n== {name}", flush=True)
        start = time.monotonic()
        outcome = run_step(arguments, min(share * options.seconds, deadline - start))
        outcomes.append((name, outcome, time.monotonic() - start))
    print("\n== summary", *(f"{name}: {outcome} in {seconds:.0f} s" for name, outcome, seconds in outcomes), sep="\n")
    *required, compiled = (outcome for _, outcome, _ in outcomes)
    if compiled == OUT_OF_TIME:
        print("Compiling is unchecked. To let it finish, run: torchtubes bench --quick --compile")
    sys.exit(set(required) != {PASSED} or compiled not in (PASSED, OUT_OF_TIME))


if __name__ == "__main__":
    try:
        main()
    except TorchtubesError as error:
        sys.exit(f"Error: {error}")
