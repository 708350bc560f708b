import json
import subprocess
import sys

from made_results import tube, write_result

import torchtubes
from torchtubes.cli import app

RUN_COMMANDS = """
import json, sys
from torchtubes.cli import main

for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as ended:
        assert not ended.code, arguments
"""


def modules_after(program, *arguments, folder=None):
    command = [sys.executable, "-c", f"{program}\nimport sys; print(); print(*sys.modules)", *arguments]
    run = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert run.returncode == 0, run.stderr
    return set(run.stdout.splitlines()[-1].split())


def test_help_imports_no_array_or_video_library():
    names = [command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands]
    lines = [["--help"], ["--version"], *([name, "--help"] for name in names)]
    assert not modules_after(RUN_COMMANDS, json.dumps(lines)) & {"torch", "numpy", "av"}


def test_commands_that_only_use_results_import_no_extractor(tmp_path):
    write_result(tmp_path, "a", tube())
    (tmp_path / "a.txt").write_text("1,1,10,10,20,20,1\n")
    lines = ["export results --format yolo --out dataset", "evaluate results --truth .", "review results --no-browser"]
    program = "from torchtubes.review.server import ReviewServer; ReviewServer.run = lambda self: None" + RUN_COMMANDS
    modules = modules_after(program, json.dumps([line.split() for line in lines]), folder=tmp_path)
    assert not modules & {"torchtubes.extraction.extractor", "torchvision", "kornia", "torch._dynamo"}


def test_public_names_resolve_on_first_use(monkeypatch):
    monkeypatch.delattr(torchtubes, "export", raising=False)
    assert callable(torchtubes.export.export_dataset)
    assert all(hasattr(torchtubes, name) and name in dir(torchtubes) for name in torchtubes.__all__)
    assert not hasattr(torchtubes, "extrakt")
