import itertools
import math

import pytest
import torch
from device_check import strict_devices

from torchtubes.ops.hog import hog_blocks, hog_cells


def reference_cells(image, cell, bins):
    channels, height, width = image.shape
    cells = torch.zeros(bins, height // cell, width // cell)
    pixel = image.tolist()
    for y, x in itertools.product(range(height // cell * cell), range(width // cell * cell)):
        left, right, up, down = max(x - 1, 0), min(x + 1, width - 1), max(y - 1, 0), min(y + 1, height - 1)
        gradients = [
            (pixel[c][y][right] - pixel[c][y][left], pixel[c][down][x] - pixel[c][up][x]) for c in range(channels)
        ]
        dx, dy = max(gradients, key=lambda gradient: math.hypot(*gradient))
        position = math.atan2(dy, dx) % math.pi / math.pi * bins
        for offset, share in enumerate((1 - position % 1, position % 1)):
            cells[(int(position) + offset) % bins, y // cell, x // cell] += share * math.hypot(dx, dy) / cell**2
    return cells


@pytest.mark.parametrize(("channels", "cell", "bins"), [(1, 8, 9), (3, 4, 6)])
def test_cells_match_a_loop(device, channels, cell, bins):
    images = torch.rand(2, channels, 19, 26)
    images[1] = images[1, :, :1]  # gradients of exactly 0 and 180 degrees
    expected = torch.stack([reference_cells(image, cell, bins) for image in images])
    torch.testing.assert_close(hog_cells(images.to(device), cell, bins).cpu(), expected)


def test_blocks_are_normalised_clipped_and_normalised_again(device):
    cells = torch.rand(2, 9, 3, 4, device=device) ** 4
    block = cells[1, :, 1:3, 2:4].permute(1, 2, 0).flatten()
    clipped = (block / block.norm()).clamp(max=0.2)
    torch.testing.assert_close(hog_blocks(cells)[1, :, 1, 2], clipped / clipped.norm())


def test_flat_images_give_zeros(device):
    assert not hog_blocks(hog_cells(torch.ones(1, 3, 16, 16, device=device))).any()


def test_hog_is_one_graph_on_the_inputs_device():
    def hog(images):
        return hog_blocks(hog_cells(images))

    images = torch.rand(2, 3, 40, 40)
    with strict_devices():
        expected = hog(images)
    assert expected[0].numel() == 576
    torch.testing.assert_close(torch.compile(hog, fullgraph=True, backend="eager")(images), expected)
