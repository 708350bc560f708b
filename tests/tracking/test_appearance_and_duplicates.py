import torch

from torchtubes.sparse import SparseBoxes
from torchtubes.tracking.appearance import box_colours, whiten
from torchtubes.tracking.duplicates import are_duplicates


def test_colours_are_those_of_a_boxs_middle_from_top_to_bottom(device):
    image = torch.zeros(1, 3, 40, 60, dtype=torch.uint8, device=device)
    image[:, 0, :20, 12:28], image[:, 2, 20:, 12:28], image[:, 1, :, :12] = 255, 255, 255
    colours = box_colours(image, torch.tensor([[[10.0, 0, 30, 40]]], device=device))[0, 0]
    assert colours[:12].view(3, 4).round().tolist() == [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]]
    assert colours[12:].view(3, 3)[:, [0, 2]].round().tolist() == [[0, 1], [0, 0], [0, 1]]


def test_whitening_lets_a_small_steady_difference_outweigh_a_large_flicker():
    generator, objects = torch.Generator().manual_seed(0), torch.arange(200) % 2
    values = torch.stack([torch.rand(200, generator=generator), 0.1 * objects], 1)
    white = whiten(values, torch.stack([torch.arange(198), torch.arange(2, 200)]))
    same, other = (white[2:] - white[:-2]).norm(dim=1), white.diff(dim=0).norm(dim=1)
    assert same.max() < other.min()
    assert 0.3 < same.square().mean() < 1.1


def test_parts_and_handovers_are_duplicates_and_a_passer_by_is_not():
    tracks = [
        (range(30), lambda t: [100, 0, 140, 80]),
        (range(5, 12), lambda t: [105, 0, 135, 40]),  # its upper half
        (range(20), lambda t: [10 * t, 50, 10 * t + 20, 80]),  # passes before it
        (range(27, 40), lambda t: [100, 20, 140, 90]),  # takes over from it
    ]
    table = torch.tensor([(row, t, *box(t)) for row, (frames, box) in enumerate(tracks) for t in frames])
    found = are_duplicates(SparseBoxes(table[:, 0], table[:, 1], table[:, 2:].float(), torch.ones(len(table))))
    assert table[found, :2].tolist() == [[1, t] for t in range(5, 12)] + [[3, t] for t in range(27, 30)]
