import pytest
import torch

from torchtubes.errors import DeviceError
from torchtubes.settings import resolve_device, try_device


def test_a_gpu_that_is_listed_but_does_not_work(monkeypatch):
    def ones(*size, device):
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider ...")

    try_device.cache_clear()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(UserWarning, match=r"Using the CPU.* no kernel image is available\. .*older CUDA"):
        assert resolve_device(None) == torch.device("cpu")
    with pytest.raises(DeviceError, match="cannot run on cuda"):
        resolve_device("cuda")
