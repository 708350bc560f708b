"""The docs' Python examples run, and their command lines parse."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from made_results import make_tubes, tube
from PIL import Image
from small_detector import untrained_detector

import torchtubes
from torchtubes.cli import app
from torchtubes.demo.scene import make_scene
from torchtubes.io.video import open_video
from torchtubes.io.video.writer import write_mp4
from torchtubes.settings import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {name: found for name, text in PAGES.items() if (found := re.findall(r"```python\n(.*?)```", text, re.S))}
RUN_BY_THEIR_OWN_TESTS = {"export.md", "training.md", "trajectories.md", "deployment.md"}
# The examples assume a GPU and a long, large video.
SMALLER = {'"cuda"': '"cpu"', "(592, 153, 616, 234), frame=40": "(20, 20, 50, 50), frame=2", "10, 500, 9000": "1, 3"}


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Makes the files that the examples name, and returns the variables that they take as given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "default", PRESETS["offline"])  # which needs no weights
    frames = make_scene(length=12, width=96, height=64).frames[:4]
    pictures = frames.permute(0, 2, 3, 1).contiguous().numpy()
    write_mp4(Path("clip.mp4"), ((number / 25, picture) for number, picture in enumerate(pictures)), fps=25)
    for folder in ("frames", "labels"):
        Path(folder).mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(f"frames/{number}.png")
    Path("labels/clip.txt").write_text("1,1,5,5,16,24\n")
    tubes = make_tubes(tube(range(4)), frames=range(4), video=open_video("clip.mp4").info)
    tubes.save("results/clip.tubes.json")
    untrained_detector().save("learned")
    return {"torchtubes": torchtubes, "frames": frames, "image": frames[0], "tubes": tubes}


@pytest.mark.parametrize("page", sorted(EXAMPLES.keys() - RUN_BY_THEIR_OWN_TESTS))
def test_python_examples_run(page, given):
    for example in EXAMPLES[page]:
        for written, smaller in SMALLER.items():
            example = example.replace(written, smaller)
        exec(compile(example, page, "exec"), given)


def test_command_lines_parse():
    commands = typer.main.get_command(app).commands
    blocks = [block for text in PAGES.values() for block in re.findall(r"```(?:console|bash)\n(.*?)```", text, re.S)]
    lines = re.findall(r"\btorchtubes ([a-z].*)", "".join(blocks))
    assert len(lines) > 10
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)
