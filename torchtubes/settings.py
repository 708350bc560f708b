"""The settings that shape tubes, and the choice of device."""

from dataclasses import dataclass

import torch

from torchtubes.errors import InputError

PRESETS = {
    "default": ("raft-small", "alexnet"),
    "paper": ("raft-small", "alexnet"),
    "offline": ("inverse-search", "hog"),
}
FLOWS = ("raft-small", "raft-large", "inverse-search")
FEATURES = ("alexnet", "hog", "timm:NAME")
CROPS = ("shared", "warped")


@dataclass(frozen=True, kw_only=True)
class Settings:
    preset: str
    flow: str
    features: str
    crops: str
    seed: int

    @classmethod
    def choose(cls, preset: str, flow: str | None, features: str | None, crops: str, seed: int) -> "Settings":
        """Fills what is not given from the preset, and checks the names."""
        _check_choice("preset", preset, tuple(PRESETS))
        flow, features = flow or PRESETS[preset][0], features or PRESETS[preset][1]
        _check_choice("flow", flow, FLOWS)
        _check_choice("features", "timm:NAME" if features.startswith("timm:") else features, FEATURES)
        _check_choice("crops", crops, CROPS)
        if crops == "warped" and features == "hog":
            raise InputError("Warped crops need a network. Choose the features alexnet or timm:NAME, or shared crops.")
        return cls(preset=preset, flow=flow, features=features, crops=crops, seed=seed)


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {what} {value!r}. Choose from {', '.join(choices)}.")


def resolve_device(name: str | torch.device | None) -> torch.device:
    """Checks that the device exists. None means CUDA when there is a GPU, and the CPU otherwise."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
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
