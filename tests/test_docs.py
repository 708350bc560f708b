"""The docs' examples and task pages run, their other command lines parse, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import torch
import typer
from made_results import make_tubes, tube
from PIL import Image
from small_detector import shrink, untrained_detector

import torchtubes
from torchtubes.cli import app, main
from torchtubes.demo.scene import make_scene
from torchtubes.io.video import open_video
from torchtubes.io.video.writer import write_mp4
from torchtubes.review.server import ReviewServer
from torchtubes.settings import PRESETS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
EXAMPLES = {name: found for name, text in PAGES.items() if (found := re.findall(r"```python\n(.*?)```", text, re.S))}
RUN_BY_THEIR_OWN_TESTS = {"export.md", "training.md", "trajectories.md", "deployment.md"}
TASK_PAGES = {  # and files that each must leave
    "train-a-detector.md": ["dataset/labels/train/*.txt", "found/clip.tubes.json", "marked/clip.tubes.json"],
    "track-animals.md": ["learned/clip.tubes.mp4", "tables/clip.csv", "tables-with-masks/*.csv", "marked-tables/*.csv"],
    "training-loop.md": ["frames/**/*.jpg"],
}
# The examples assume a GPU and a long, large video.
SMALLER = {'"cuda"': '"cpu"', "(592, 153, 616, 234), frame=40": "(20, 20, 50, 50), frame=2", "10, 500, 9000": "1, 3"}
SMALLER |= {'out="learned", ': 'out="learned-here", steps=1, ', "views=640": "views=2"}
SMALLER_COMMANDS = {
    "learn results": "learn results --views 4 --steps 2",
    "review learned": "review learned --no-browser",
    "--masks": "--masks --segmenter none",
    "185,208,230,319": "10,10,29,36 --end 0.06",
}


def replaced(text, replacements):
    for written, smaller in replacements.items():
        text = text.replace(written, smaller)
    return text


def write_clip(path, frames):
    pictures = frames.permute(0, 2, 3, 1).contiguous().numpy()
    write_mp4(Path(path), ((number / 25, picture) for number, picture in enumerate(pictures)), fps=25)
    return pictures


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Makes the files that the examples name, and returns the variables that they take as given."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "default", PRESETS["offline"])  # which needs no weights
    frames = make_scene(length=12, width=96, height=64).frames[:4]
    pictures = write_clip("clip.mp4", frames)
    for folder in ("frames", "labels"):
        Path(folder).mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(f"frames/{number}.png")
    Path("labels/clip.txt").write_text("1,1,5,5,16,24\n")
    tubes = make_tubes(tube(range(4)), frames=range(4), video=open_video("clip.mp4").info)
    tubes.save("results/clip.tubes.json")
    untrained_detector().save("learned")
    return {"torchtubes": torchtubes, "frames": frames, "image": frames[0], "tubes": tubes}


@pytest.mark.parametrize("page", sorted(EXAMPLES.keys() - RUN_BY_THEIR_OWN_TESTS - TASK_PAGES.keys()))
def test_python_examples_run(page, given, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr("torchtubes.learning.training.plan.MIN_BOXES", 1)
    for example in EXAMPLES[page]:
        exec(compile(replaced(example, SMALLER), page, "exec"), given)


@pytest.mark.parametrize("page", TASK_PAGES)
def test_task_pages_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "default", PRESETS["offline"])
    shrink(monkeypatch)
    monkeypatch.setattr("torchtubes.learning.training.plan.MIN_BOXES", 1)
    serve = ReviewServer.run
    monkeypatch.setattr(ReviewServer, "run", lambda server: (server.stop(), serve(server)))
    frames = make_scene(length=12, width=96, height=64, pan=(0, 0)).frames
    write_clip("videos/clip.mp4", frames)
    write_clip("new/clip.mp4", frames[:2])
    weight, boxes = torch.zeros((), requires_grad=True), []

    def model(images, targets):
        boxes.extend(box for target in targets for box in target["boxes"])
        return {"loss": weight + 1}

    names = {"model": model, "optimizer": torch.optim.SGD([weight])}
    for language, block in re.findall(r"```(console|python)\n(.*?)```", PAGES[page], re.S):
        if language == "python":
            boxes.clear()
            exec(compile(replaced(block, SMALLER), page, "exec"), names)
            assert boxes
            continue
        for line in replaced(block, SMALLER_COMMANDS).splitlines():
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(line.removeprefix("torchtubes ")))
    assert [pattern for pattern in TASK_PAGES[page] if not any(tmp_path.glob(pattern))] == []


def test_command_lines_parse():
    commands = typer.main.get_command(app).commands
    blocks = [block for text in PAGES.values() for block in re.findall(r"```(?:console|bash)\n(.*?)```", text, re.S)]
    lines = re.findall(r"\btorchtubes ([a-z].*)", "".join(blocks))
    assert len(lines) > 10
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


def test_links_lead_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
