"""Where reduced precision is allowed: inside networks, never on coordinates."""

import torch
from torch import nn


class Network(nn.Module):
    """A frozen stage whose layers may run in reduced precision.

    Attributes:
        precision: the type of its layers' arithmetic. None means float16 on CUDA and float32 elsewhere.
    """

    precision: torch.dtype | None = None

    def autocast(self, device: torch.device) -> torch.autocast:
        dtype = self.precision or (torch.float16 if device.type == "cuda" else torch.float32)
        return torch.autocast(device.type, dtype=dtype, enabled=dtype != torch.float32)

    def freeze(self) -> None:
        self.to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]
