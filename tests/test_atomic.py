import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from made_results import tube, write_result
from PIL import Image

from torchtubes import atomic
from torchtubes.atomic import atomic_path
from torchtubes.cli import main
from torchtubes.io.video.writer import write_mp4

NOISE = np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)


def save_with_torch(path):
    with path.open("wb") as file:
        torch.save(torch.ones(100_000), file)


WRITERS = {
    "text": lambda path: path.write_text("x" * 100_000),
    "pillow": lambda path: Image.fromarray(NOISE).save(path, "PNG"),
    "torch": save_with_torch,
    "copy": lambda path: shutil.copyfile(torch.__file__, path),
    "ffmpeg": None,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_runs_out_of_room_names_its_file_and_leaves_the_old_one(tmp_path, writer):
    resource, target = pytest.importorskip("resource"), tmp_path / "old"
    target.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            if writer == "ffmpeg":
                write_mp4(target, [(0, NOISE), (1, NOISE[::-1].copy())], fps=1)
            else:
                with atomic_path(target) as temporary:
                    WRITERS[writer](temporary)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(target))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_error_about_another_file_keeps_that_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="source"), atomic_path(tmp_path / "target") as temporary:
        shutil.copyfile(tmp_path / "source", temporary)


def test_the_command_says_where_the_disk_is_full(tmp_path, monkeypatch, capsys):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    results = write_result(tmp_path, "a", tube(range(3)))
    monkeypatch.setattr(Image.Image, "save", full)
    with pytest.raises(SystemExit, match="1"):
        main(["render", str(results)])
    assert f"Cannot write to {results / 'a.tubes.jpg'}: No space left on device. Make room" in capsys.readouterr().err


def test_a_file_that_a_reader_holds_for_a_moment_is_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(errno.EACCES, "Access is denied")] * 2, Path.replace

    def as_windows(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(Path, "replace", as_windows)
    monkeypatch.setattr(atomic, "_RETRY_SECONDS", (0, 0))
    with atomic_path(tmp_path / "held") as temporary:
        temporary.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]
