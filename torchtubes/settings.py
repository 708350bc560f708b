"""The settings that shape tubes, and the choice of device."""

import warnings
from dataclasses import dataclass
from functools import cache

import torch

from torchtubes.errors import DeviceError, InputError

PRESETS = {  # flow, features and appearance
    "default": ("inverse-search", "alexnet", "dinov2-small"),
    "paper": ("raft-small", "alexnet", "none"),
    "offline": ("inverse-search", "hog", "none"),
}
FLOWS = ("raft-small", "raft-large", "inverse-search")
FEATURES = ("alexnet", "hog", "timm:NAME")
APPEARANCES = ("dinov2-small", "none")
BACKBONES = ("dinov2-small", "dinov2-base")
SEGMENTERS = ("sam2-tiny", "none")
CROPS = ("shared", "warped")


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str
    flow: str
    features: str
    appearance: str
    crops: str
    seed: int

    @classmethod
    def choose(
        cls, preset: str, flow: str | None, features: str | None, crops: str, seed: int, appearance: str | None = None
    ) -> "Settings":
        """Fills what is not given from the preset, and checks the names."""
        check_choice("preset", preset, tuple(PRESETS))
        flow, features = flow or PRESETS[preset][0], features or PRESETS[preset][1]
        check_choice("flow", flow, FLOWS)
        check_choice("features", "timm:NAME" if features.startswith("timm:") else features, FEATURES)
        appearance = appearance or PRESETS[preset][2]
        check_choice("appearance", appearance, APPEARANCES)
        check_choice("crops", crops, CROPS)
        if crops == "warped" and features == "hog":
            raise InputError("Warped crops need a network. Choose the features alexnet or timm:NAME, or shared crops.")
        return cls(preset=preset, flow=flow, features=features, appearance=appearance, crops=crops, seed=seed)


def check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from {', '.join(choices)}.")


def resolve_device(name: str | torch.device | None) -> torch.device:
    """Checks that the device works. None means CUDA when there is a GPU that does, and the CPU otherwise."""
    device = find_device(name)
    try:
        try_device(device)
    except DeviceError as error:
        if name is not None:
            raise
        warnings.warn(f"Using the CPU. {error}", stacklevel=2)
        return torch.device("cpu")
    return device


@cache  # of successes alone
def try_device(device: torch.device) -> None:
    """Runs one kernel. A GPU that PyTorch lists may still be too old for its build, or have too old a driver."""
    try:
        torch.ones(1, device=device).add_(1)
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise DeviceError(
            f"PyTorch {torch.__version__} cannot run on {device}: {cause}. If the GPU is free, update its driver, "
            "or install a build of PyTorch for an older CUDA from pytorch.org."
        ) from error


def describe_device(device: torch.device) -> str:
    return "the CPU" if device.type == "cpu" else f"the GPU {device} ({torch.cuda.get_device_name(device)})"


def find_device(name: str | torch.device | None) -> torch.device:
    """Checks that the device exists, without opening it. None means CUDA when there is a GPU."""
    if name is None:  # unlike is_available(), the count includes a GPU whose driver is too old
        return torch.device("cuda" if torch.cuda.device_count() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.") from error
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"The device {name!r} is not supported. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"The device {device} was asked for, but PyTorch {torch.__version__} finds "
            f"{torch.cuda.device_count()} CUDA devices. Check the driver and the PyTorch build, or use --device cpu."
        )
    return device
