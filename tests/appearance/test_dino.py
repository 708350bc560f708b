import huggingface_hub
import pytest
import torch
import torch.nn.functional as F
from small_dino import small_network

from torchtubes.appearance.dino import DinoTokens, patch_size
from torchtubes.errors import WeightsError
from torchtubes.io import weights
from torchtubes.ops.boxes import take
from torchtubes.runtime.hot import Compiler, compiling
from torchtubes.runtime.precision import set_precision


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.06)])
def test_tokens_are_timms_own(precision, tolerance, device):
    network = small_network().to(device)
    network.blocks[0].ls1.gamma.data.fill_(20)  # so that attention matters
    network.blocks[0].attn.qkv.weight.data *= 5
    tokens = set_precision(DinoTokens(network).to(device), precision)
    frames = torch.randint(256, (2, 3, 42, 70), dtype=torch.uint8, device=device)
    (own,) = network.forward_intermediates((frames - tokens.mean) / tokens.std, 1, intermediates_only=True)
    expected = F.layer_norm(own.movedim(1, 3), (32,)).movedim(3, 1)
    torch.testing.assert_close(tokens(frames), expected, atol=tolerance, rtol=0)


def test_sizes_hold_whole_patches():
    assert patch_size(1080, 1920, 576) == (252, 448)
    assert patch_size(2, 9000, 100)[0] == 14


@pytest.fixture
def hub(monkeypatch):
    """What the hub has, under "file". Nothing is in its cache."""
    served = {}

    def download(repository, name, local_files_only=False):
        if local_files_only or not served:
            raise FileNotFoundError("no connection")
        return served["file"]

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return served


def test_a_folder_without_the_weights_leaves_them_to_the_hub(hub, untrained_weights, tmp_path):
    with pytest.raises(WeightsError, match=r"no connection.*fetch-weights"):
        weights.load_dino(tmp_path)
    hub["file"] = untrained_weights / "dinov2_small.safetensors"
    _, digest = weights.load_dino(tmp_path)
    assert weights.fetch_weights(["dinov2-small"], tmp_path / "new") == [tmp_path / "new" / hub["file"].name]
    hub.clear()
    assert weights.load_dino(tmp_path / "new")[1] == digest


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "dinov2_small.safetensors").write_text("<html>")
    with pytest.raises(WeightsError, match=r"dinov2_small\.safetensors does not hold"):
        weights.load_dino(tmp_path)


@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.06)])
def test_new_tokens_for_the_changed_patches_are_those_of_the_whole_picture(precision, tolerance, device):
    network = small_network().to(device)  # with one block, no other patch's keys depend on the changed ones
    network.blocks[0].ls1.gamma.data.fill_(20)
    network.blocks[0].attn.qkv.weight.data *= 5
    dino = set_precision(DinoTokens(network).to(device), precision)
    keys = torch.randint(256, (2, 3, 42, 70), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(device)
    sources, places = torch.tensor([1, 0, 1], device=device), torch.tensor([[0, 1], [6, 5], [14, 2]], device=device)
    frames = keys[sources]
    frames[0, :, :14, :28], frames[1, :, 14:28, :28], frames[2, :, 28:, 56:] = 0, 255, 90

    tokens, context = dino.with_context(keys)
    torch.testing.assert_close(tokens, dino(keys), atol=tolerance, rtol=0)
    expected = take(dino(frames).flatten(2).mT, places)
    torch.testing.assert_close(dino.some_tokens(frames, places, context, sources), expected, atol=tolerance, rtol=0)
    assert (dino.some_tokens(frames, places, context, 1 - sources) - expected).abs().max() > 0.3


def test_one_graph_serves_any_number_of_frames_and_patches():
    dino, graphs = set_precision(DinoTokens(small_network()), torch.bfloat16), []
    frames = torch.randint(256, (3, 3, 42, 70), dtype=torch.uint8)
    compiler, (_, context) = Compiler(backend=lambda graph, _: graphs.append(graph) or graph), dino.with_context(frames)
    for count, patches in (2, 5), (3, 7):
        arguments = frames[:count], torch.arange(patches).repeat(count, 1), context, torch.zeros(count).long()
        with compiling(compiler):
            compiled = dino.some_tokens(*arguments)
        torch.testing.assert_close(compiled, dino.some_tokens(*arguments))
    assert len(graphs) == 1
