import json
import re

import pytest
import torch
from numbered_clips import write_clip

import torchtubes
from torchtubes.cli import main
from torchtubes.demo.scene import make_scene
from torchtubes.io import weights
from torchtubes.io.video.writer import write_mp4


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs a command line in ``tmp_path``, and returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, *capfd.readouterr()

    return run


def test_version(command):
    assert command("--version") == (0, f"torchtubes {torchtubes.__version__}\n", "")


def test_demo_finds_both_objects_and_evaluate_agrees(command, tmp_path):
    status, printed, _ = command("demo --out demo")
    assert status == 0
    assert all((tmp_path / path).stat().st_size for path in re.findall(r"demo/\S+", printed))
    overall = json.loads(command("evaluate demo --truth demo --json")[1])["overall"]
    assert min(overall["mbao@4"], overall["precision"], overall["recall"]) > 0.7
    assert float(re.search(r"recall (\d\.\d+)", printed)[1]) == pytest.approx(overall["recall"], abs=0.011)
    assert (tmp_path / "demo" / "evaluation.svg").is_file()


def test_extract_gives_the_librarys_tubes_and_a_rerun_skips(command, tmp_path, device):
    frames = make_scene(length=16, width=128, height=96).frames[:8].permute(0, 2, 3, 1).contiguous().numpy()
    write_mp4(tmp_path / "in" / "a.mp4", ((index / 10, frame) for index, frame in enumerate(frames)), fps=10)
    (tmp_path / "in" / "empty.mp4").touch()
    line = f"extract in --out out --preset offline --device {device} --start 0.1 --workers 1"
    status, _, errors = command(line)
    assert status == 1
    assert re.search(r"Error: 1 extracted, 0 up to date, 1 failed.*\n.*empty\.mp4 is empty", errors)
    (tmp_path / "in" / "empty.mp4").unlink()
    assert command(line)[:2] == (0, "0 extracted, 1 up to date, 0 failed. Results are in out\n")

    saved = torchtubes.Tubes.load(tmp_path / "out" / "a.tubes.json")
    direct = torchtubes.extract(tmp_path / "in" / "a.mp4", preset="offline", device=device, start_seconds=0.1)
    assert len(saved) > 0 and saved.frames.tolist() == list(range(1, 8))
    torch.testing.assert_close(saved.boxes, direct.boxes.cpu(), atol=0.01 if device.type == "cpu" else 2, rtol=0)
    assert command("render out/a.tubes.json")[:2] == (0, "out/a.tubes.mp4\nout/a.tubes.jpg\n")


def test_one_frame_gives_no_tubes_and_says_why(command, tmp_path):
    write_clip(tmp_path / "still.mp4", [0])
    status, _, errors = command("extract still.mp4 --out out --preset offline --device cpu")
    assert (status, errors) == (0, "Using the CPU.\nstill: no tubes: there is one frame, and motion needs two frames\n")
    assert len(torchtubes.Tubes.load(tmp_path / "out" / "still.tubes.json")) == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extract typo.mp4 --out out", "typo.mp4 does not exist"),
        ("extract empty.mp4 --out out --preset offline", "empty.mp4 is empty"),
        ("extract a.mp4 --out out --device cuda:99", "--device cpu"),
        ("extract a.mp4 --out out --weights nowhere", "fetch-weights.*--weights.*--preset offline"),
        ("extract a.mp4 --out out --preset best", "Unknown preset 'best'"),
        ("extract a.mp4 --out out --decoder vlc", "Unknown decoder 'vlc'"),
        ("extract a.mp4 --out out --stride 0", "stride"),
        ("extract a.mp4 --out out --workers 0", "workers"),
        ("extract a.mp4 --out a.mp4", "is a file"),
        ("evaluate . --truth .", "holds no"),
        ("render nowhere", "not a folder"),
        ("fetch-weights vgg", "no weights called 'vgg'"),
    ],
)
def test_a_mistake_gets_one_message(command, tmp_path, line, message):
    write_clip(tmp_path / "a.mp4")
    (tmp_path / "empty.mp4").touch()
    status, printed, errors = command(line)
    assert (status, printed) == (1, "")
    assert re.fullmatch(f"(Using .*\n)?Error: .*{message}.*\n", errors)


def test_fetch_weights_fills_the_folder_that_extract_will_read(command, monkeypatch):
    monkeypatch.setenv("TORCHTUBES_WEIGHTS", "nets")
    monkeypatch.setattr(weights, "_download", lambda url, path: None)
    monkeypatch.setattr(weights, "_from_hub", lambda name: __file__)
    listed = "nets/raft_small.pth\nnets/dinov2_small.safetensors\nnets/sam2_tiny.safetensors\nnets/alexnet.pth\n"
    assert command("fetch-weights")[:2] == (0, listed)
