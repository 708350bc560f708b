"""Where reduced precision is allowed: inside networks, never on coordinates."""

import copy
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from torchtubes.errors import NotFiniteError
from torchtubes.runtime.hot import compiling


class Network(nn.Module):
    """A frozen stage whose layers may run in reduced precision.

    Attributes:
        precision: the type of its layers' arithmetic. None means float16 on CUDA and ``cpu_precision`` elsewhere.
    """

    precision: torch.dtype | None = None
    cpu_precision = torch.float32

    def autocast(self, device: torch.device) -> torch.autocast:
        dtype = self.precision or (torch.float16 if device.type == "cuda" else self.cpu_precision)
        return torch.autocast(device.type, dtype=dtype, enabled=dtype != torch.float32)

    def freeze(self) -> None:
        self.to(memory_format=torch.channels_last).eval().requires_grad_(False)  # type: ignore[call-overload]


def fast_cpu_precision() -> torch.dtype:
    """bfloat16 takes a third of the time where the CPU has such arithmetic, and many times longer where it has not."""
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def set_precision(module: nn.Module, precision: torch.dtype | None) -> nn.Module:
    for part in module.modules():
        if isinstance(part, Network):
            part.precision = precision
    return module


def is_finite(result: Any) -> bool:
    return bool(torch.stack([part.isfinite().all() for part in tree_leaves(result)]).all())


def run_finite(stage: nn.Module, name: str, *inputs: Any) -> Any:
    """Calls ``stage``, and once more in float32 if its result overflows, which in float16 a bright frame can cause."""
    if is_finite(result := stage(*inputs)):
        return result
    with compiling(None):
        if is_finite(result := set_precision(copy.deepcopy(stage), torch.float32)(*inputs)):
            return result
    raise NotFiniteError(
        f"the {name} stage gave infinity or NaN, even in float32. Check its weights, or choose another"
    )
