from pathlib import Path

import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file
from torchvision.models import alexnet
from torchvision.models.optical_flow import raft_small

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real clips in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def untrained_weights(tmp_path_factory):
    """A weights folder that runs the networks' code without a download."""
    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    raft = raft_small()
    raft.update_block.flow_head.conv2.weight.data *= 0.01  # near-zero flow, which sharpening can still correct
    raft.update_block.flow_head.conv2.bias.data.zero_()
    torch.save(raft.state_dict(), folder / "raft_small.pth")
    torch.save(alexnet().state_dict(), folder / "alexnet.pth")
    save_file(timm.create_model("vit_small_patch14_dinov2").state_dict(), folder / "dinov2_small.safetensors")
    return folder
