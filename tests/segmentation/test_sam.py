import pytest
import torch
from safetensors.torch import save_file

from torchtubes.errors import WeightsError
from torchtubes.io.weights import load_sam
from torchtubes.runtime.precision import set_precision
from torchtubes.segmentation.sam import Sam, sam_network


@pytest.fixture(scope="module")
def sam(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("sam"), torch.Generator().manual_seed(0)
    shapes = {name: values.shape for name, values in sam_network(64).state_dict().items()}
    state = {name: 0.1 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    save_file(state | {"memory_encoder.weight": torch.zeros(1)}, folder / "sam2_tiny.safetensors")
    return set_precision(Sam(load_sam(sam_network(64), folder)), torch.float32)


def test_it_answers_a_box_as_transformers_does_and_each_prompt_alone(sam, device):
    image = torch.randint(256, (1, 3, 64, 64), dtype=torch.uint8).to(device)
    prompts = torch.tensor([[[8.0, 4, 40, 60], *[[20, 30, 20, 30]] * 40]], device=device)
    found = sam.to(device)(image, prompts)
    assert (found.logits.shape, found.quality.shape) == ((1, 41, 3, 16, 16), (1, 41, 3))
    torch.testing.assert_close(found.logits[:, 1], found.logits[:, -1], atol=1e-4, rtol=1e-3)

    mean, std = (
        image.new_tensor(v, dtype=torch.float32)[:, None, None] for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    )
    expected = sam.network((image / 255 - mean) / std, input_boxes=prompts[:, :1] - 0.5)
    torch.testing.assert_close(found.logits[:, :1], expected.pred_masks, atol=1e-4, rtol=1e-3)
    assert not torch.allclose(found.logits[:, 0], found.logits[:, 1], atol=1e-4, rtol=1e-3)


def test_wrong_or_missing_weights_name_the_way_round(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "sam2_tiny.safetensors")
    for folder, cause in (tmp_path, "does not hold"), (tmp_path / "gone", "do not exist"):
        with pytest.raises(WeightsError, match=f"{cause}.*--segmenter none"):
            load_sam(torch.nn.Linear(1, 1), folder)
