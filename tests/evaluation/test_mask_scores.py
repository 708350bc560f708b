import json
import math

import cv2
import numpy as np
import pytest
from made_results import HEIGHT, WIDTH
from red_segmenter import LENGTH, overlap, ring, use_red_segmenter, write_rings

from torchtubes.cli import main
from torchtubes.evaluation.masks import score_masks
from torchtubes.masks.mask import Mask
from torchtubes.masks.mots import mots_line


def whole(pixels):
    return Mask.of((0, 0, pixels.shape[1], pixels.shape[0]), pixels)


@pytest.mark.parametrize("shift", [0, 3, 9])
def test_j_and_f_are_davis_measures(shift):
    boundary_of = pytest.importorskip("trackeval").metrics.JAndF._seg2bmap
    y, x = np.ogrid[:100, :160]
    true, found = np.hypot(x - 140, y - 80) < 30, np.hypot(x - 140 + shift, (y - 80) * 1.1) < 30  # both meet the edge
    disc = (np.hypot(*np.ogrid[-2:3, -2:3]) <= 2).astype(np.uint8)  # 0.8% of the diagonal, rounded up
    one, other = boundary_of(true), boundary_of(found)
    precision, recall = (cv2.dilate(a.astype(np.uint8), disc)[b].mean() for a, b in ((one, other), (other, one)))
    scores = score_masks({0: {1: whole(found)}}, {0: {5: whole(true)}}, 100, 160)
    assert scores[:2] == pytest.approx((overlap(true, found), 2 * precision * recall / (precision + recall)))


def test_a_missing_mask_counts_zero_and_a_swap_costs_only_the_tubes():
    upper, lower = whole(ring(0, 0)), whole(ring(0, 1))
    truth = {frame: {1: upper, 2: lower} for frame in range(4)}
    found = {0: {7: upper, 8: lower}, 1: {7: upper, 8: lower}, 2: {8: upper, 7: lower}, 9: {7: upper}}
    assert score_masks(found, truth, HEIGHT, WIDTH) == (0.75, 0.75, 0.5)
    assert score_masks({}, truth, HEIGHT, WIDTH) == (0, 0, 0)
    assert all(map(math.isnan, score_masks(found, {}, HEIGHT, WIDTH)))


def test_the_command_scores_a_folder(tmp_path, monkeypatch, capsys):
    use_red_segmenter(monkeypatch)
    write_rings(tmp_path, name="b", blue=60)
    command = ["evaluate", str(results := write_rings(tmp_path)), "--truth", str(tmp_path), "--masks"]
    lines = [mots_line(frame + 1, 1, 2, whole(ring(frame, 1)), HEIGHT, WIDTH) for frame in range(LENGTH + 1)]
    (tmp_path / "a.txt").write_text("".join(lines))
    with pytest.raises(SystemExit, match="1"):
        main(command)
    assert "describes 4 frames, but a has 3" in capsys.readouterr().err

    (tmp_path / "a.txt").write_text("".join(lines[:-1]))
    with pytest.raises(SystemExit, match="0"):
        main(command)
    saved = json.loads((results / "mask-evaluation.json").read_text())
    assert saved["mean"] == saved["clips"]["a"] and min(saved["mean"].values()) > 0.9
    printed = capsys.readouterr().out
    assert f"mean  {saved['mean']['j']:.3f}" in printed and "b has no truth" in printed
