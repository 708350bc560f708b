import json
import sys
from itertools import count

import pytest
import torch
from small_detector import shrink, untrained_detector
from small_dino import small_network

from torchtubes import TubeExtractor
from torchtubes.bench import jobs, run, timing
from torchtubes.bench.clips import generate_clip, read_clip
from torchtubes.bench.plan import Plan, Variant
from torchtubes.bench.rows import Row, agreement
from torchtubes.bench.tables import format_report
from torchtubes.bench.timing import Spread
from torchtubes.cli import main
from torchtubes.runtime.hot import Compiler
from torchtubes.runtime.stages import stage
from torchtubes.tubes import Tubes

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return generate_clip(8, tmp_path_factory.mktemp("clip"), 64, 64)


def bench(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["bench", *map(str, arguments)])
    return ended.value.code


def test_a_stage_sums_its_blocks_and_the_rest_is_other(monkeypatch):
    def work():
        for name in ("a", "b", "a"):
            with stage(name):
                pass
        return "result"

    monkeypatch.setattr(timing.time, "perf_counter", count().__next__)
    assert timing.time_stages(work, CPU) == ("result", {"a": 2, "b": 1, "other": 4, "total": 7})


def test_peak_memory_belongs_to_the_call(device):
    if device.type == "cpu" and sys.platform != "linux":
        pytest.skip("needs /proc")
    _, large = timing.peak_memory(lambda: torch.ones(50_000_000, device=device).sum(), device)
    _, small = timing.peak_memory(lambda: None, device)
    assert large - small == pytest.approx(0.2, abs=0.03)


def test_only_a_gpu_compiles_and_reduces_precision_unasked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert Plan.choose(CPU).variants() == [Variant("usual"), Variant("usual", from_file=True)]
    plan = Plan.choose(torch.device("cuda"), chunks=(8,))
    assert list(map(str, plan.variants())) == [
        *("float32", "bfloat16", "float16", "float16, chunk 8"),
        *("float16, from the file", "float16, compiled (inductor)"),
    ]
    plan = Plan.choose(torch.device("cuda"), job="train")
    assert list(map(str, plan.variants())) == ["usual", "usual, compiled (inductor)"]


def test_agreement_is_the_overlap_of_kept_tubes():
    def tubes(width, keep=True):
        ones, boxes = torch.ones(1, 2), torch.tensor([0.0, 0, width, 10]).expand(1, 2, 4)
        numbers = {"ids": torch.tensor([1]), "frames": torch.arange(2), "keep": torch.tensor([keep])}
        return Tubes(boxes=boxes, visible=ones.bool(), box_scores=ones, scores=ones[:, 0], **numbers)

    assert agreement(tubes(8), tubes(10)) == pytest.approx(0.8)
    assert agreement(tubes(10, keep=False), tubes(10)) == 0
    assert agreement(tubes(10), tubes(10, keep=False)) is None


def test_a_compiled_row_is_set_against_its_eager_twin():
    def row(variant, milliseconds):
        spread = Spread.of([milliseconds])
        times = {"first_call_seconds": 31, "warm_up_seconds": 30, "frames_per_second": spread}
        return Row(variant=variant, milliseconds={"total": spread}, peak_gb=None, **times)

    rows = [row(Variant("float16", 32), 9), row(Variant("float16", 8), 20)]
    rows.append(row(Variant("float16", 32, compile={"backend": "inductor"}), 6))
    machine = dict.fromkeys(["torchtubes", "torch", "device", "threads"])
    about = {"clip": dict.fromkeys(["name", "frames", "width", "height"]), "settings": {"preset": "default"}}
    text = format_report(run.Report(machine=machine, repeats=1, rows=rows, **about))
    assert "1.50×" in text
    assert "pays after 10,000 frames" in text


def test_the_command_writes_rows_and_a_trace(device, clip, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "generate_clip", lambda *_: clip)
    options = ["--preset", "offline", "--device", device, "--repeats", 1, "--quick", "--decode"]
    assert bench(*options, "--json", tmp_path / "bench.json", "--trace", tmp_path / "trace.json") == 0

    report = json.loads((tmp_path / "bench.json").read_text())
    in_memory, from_file = report["rows"]
    assert in_memory["accuracy"]["mBAO"] > 0.5
    assert from_file["accuracy"]["agreement"] > 0.7
    stages = {name: spread["median"] for name, spread in from_file["milliseconds"].items()}
    total = stages.pop("total")
    assert {"decode", "flow", "proposals", "linking"} < stages.keys()
    assert sum(stages.values()) == pytest.approx(total)
    assert from_file["frames_per_second"]["median"] == pytest.approx(1000 / total)
    assert f"{total:.2f}" in capsys.readouterr().out
    assert '"stage:flow"' in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize(("job", "unit", "network"), [("detect", "frame", "detector"), ("train", "step", "backward")])
def test_detecting_and_training_are_timed_eager_and_compiled(
    job, unit, network, device, clip, tmp_path, monkeypatch, capsys
):
    shrink(monkeypatch)
    monkeypatch.setattr(jobs, "dino_network", small_network)
    monkeypatch.setattr(jobs, "SIDE", 56)
    monkeypatch.setitem(jobs._STEPS, device.type, 2)
    compilers = set()  # tracing would take too long

    def note(compiler, function, *args, **kwargs):
        compilers.add(compiler)
        return function(*args, **kwargs)

    monkeypatch.setattr(Compiler, "run", note)
    untrained_detector().save(tmp_path)
    options = ["--job", job, *["--model", tmp_path] * (job == "detect"), "--device", device, "--frames", 3]
    assert bench(clip.path, *options, "--repeats", 1, "--compile", "--json", tmp_path / "bench.json") == 0

    eager, compiled = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert len(compilers) == 1
    assert network in eager["milliseconds"].keys() & compiled["milliseconds"].keys()
    printed = capsys.readouterr().out
    assert all(words in printed for words in (f"Job {job}", f"ms a {unit}", "eager / compiled"))


def test_without_weights_offline_is_timed_and_named(clip, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TORCHTUBES_WEIGHTS", str(tmp_path / "absent"))
    assert bench(clip.path, "--device", "cpu", "--quick", "--repeats", 1, "--frames", 2) == 0
    printed = capsys.readouterr()
    assert "Preset offline" in printed.out
    assert "offline in place of default" in printed.err


def test_a_row_that_fails_costs_no_other(clip, monkeypatch, capsys):
    def fails_when_large(job, variant, measure=run.Trial):
        if variant.chunk == 512:
            raise torch.OutOfMemoryError("no room")
        return measure(job, variant)

    monkeypatch.setattr(run, "Trial", fails_when_large)
    options = ["--preset", "offline", "--device", "cpu", "--frames", 2, "--repeats", 1, "--quick"]
    assert bench(clip.path, *options, "--chunk", 512, "--chunk", 2) == 1
    printed = capsys.readouterr()
    assert "2: usual, chunk 2" in printed.out
    assert "chunk 512: OutOfMemoryError: no room" in printed.err


def test_rows_take_turns_and_each_keeps_its_own_compiler(clip, monkeypatch):
    calls, tubes = [], TubeExtractor("offline")(clip.frames[:2])

    def note(extractor, frames):
        calls.append(extractor.compiler)
        return tubes

    monkeypatch.setattr(TubeExtractor, "forward", note)
    run.run_bench(Plan(device=CPU, video=clip.path, preset="offline", frames=2, repeats=3, compile=True))
    compiler = calls[-1]
    assert compiler is not None
    assert calls == [None, None, compiler, compiler, None, compiler, None, compiler]


def test_a_long_video_is_read_only_as_far_as_asked(clip):
    start = read_clip(clip.path, 3)
    assert (len(start.frames), start.end_seconds) == (3, pytest.approx(3 / 24))
    assert read_clip(clip.path, 8).end_seconds is None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--frames 1", "--frames must be at least 2"),
        ("--chunk 0", "--chunk must be at least 1"),
        ("--precision int8", "Unknown precision 'int8'"),
        ("--compile --backend turbo", "Unknown backend 'turbo'"),
        ("--preset best", "Unknown preset 'best'"),
        ("--job track", "Unknown job 'track'"),
        ("--job detect", "--job detect and --model go together"),
        ("--model learned", "--job detect and --model go together"),
        ("--job train --chunk 4", "are for --job extract"),
        ("--job train --precision float16", "never uses float16"),
        ("--job train --mode reduce-overhead", "CUDA graphs"),
        ("absent.mp4", "absent.mp4"),
        ("--frames 2 --weights absent", "do not exist"),
    ],
)
def test_bad_options_get_a_message(arguments, words, capsys):
    assert bench("--device", "cpu", *arguments.split()) == 1
    assert words in capsys.readouterr().err
