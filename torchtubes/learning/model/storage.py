"""The detector's file: all its weights as safetensors, and in their metadata, what is needed to use them."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import torch
from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, Field, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.atomic import atomic_path
from torchtubes.errors import WeightsError
from torchtubes.learning.model.groups import Groups
from torchtubes.learning.model.head import Ensemble
from torchtubes.learning.model.network import DetectorNetwork
from torchtubes.settings import BACKBONES

FILE_NAME = "detector.safetensors"
FORMAT: Final = 2
_KEY = "torchtubes"
_LOST_BLOCK = bytes(4096)


class Names(BaseModel):
    group_names: list[str | None]
    rejected: list[bool]
    classes: list[str] = []  # in the order of their labels; if empty, those that the groups give

    @model_validator(mode="after")
    def _has_one_entry_a_group(self) -> Self:
        if len(self.group_names) != len(self.rejected):
            raise ValueError("group_names and rejected differ in length")
        return self


class Description(Names):
    format: Literal[2] = FORMAT
    id: str  # a digest of the weights, by which results and reviews know the detector's groups
    patches: Annotated[int, Field(gt=0)]
    attention_heads: Annotated[int, Field(gt=0)]
    backbone: str = BACKBONES[0]
    lesson: str = ""  # a digest of what `learn` trained it on; empty in a file that a user saved
    reviewed: Names | None = None  # as its folder's review has changed them, for when the file leaves that folder

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def folder_lock(folder: Path) -> BaseFileLock:
    """Held by whoever writes the detector of ``folder``. By default it does not wait for another holder."""
    return FileLock(folder / f".{FILE_NAME}.lock", timeout=0)


def identify(network: DetectorNetwork) -> str:
    """Changes whenever the detector's boxes or groups may."""
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]


def save_network(network: DetectorNetwork, description: Description, path: Path) -> None:
    _write({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, description, path)


def save_description(description: Description, path: Path) -> None:
    """Leaves the weights as they are."""
    _write(load(path.read_bytes()), description, path)


def _write(state: dict[str, Tensor], description: Description, path: Path) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(state, {_KEY: description.model_dump_json()}))


def read_description(path: Path) -> Description:
    if not path.is_file():
        raise WeightsError(f"{path} does not exist. Give the --out folder of `torchtubes learn`.")
    try:
        with safe_open(path, "pt") as file:
            return Description.model_validate_json((file.metadata() or {})[_KEY])
    except (SafetensorError, KeyError, ValueError) as error:
        raise _not_a_detector(path) from error


def load_network(path: Path) -> tuple[DetectorNetwork, Description]:
    from timm.models.vision_transformer import VisionTransformer  # which takes seconds

    description, content = read_description(path), path.read_bytes()
    state = load(content)
    try:
        _, positions, channels = state["backbone.network.pos_embed"].shape
        blocks = sum(name.endswith("attn.qkv.weight") for name in state)
        with torch.device("meta"):  # skips a random initialisation, which would draw on the caller's seed
            transformer = VisionTransformer(
                img_size=PATCH * round((positions - 1) ** 0.5),
                patch_size=PATCH,
                num_classes=0,
                embed_dim=channels,
                depth=blocks,
                num_heads=description.attention_heads,
                init_values=1.0,
                dynamic_img_size=True,
            )
            groups = Groups(channels, len(description.group_names))
            head = Ensemble(channels, sum(name.endswith(".output.bias") for name in state))
            network = DetectorNetwork(DinoTokens(transformer, blocks), head, groups)
        network.load_state_dict({name: tensor.clone() for name, tensor in state.items()}, assign=True)
    except (KeyError, RuntimeError, AssertionError) as error:
        raise _not_a_detector(path) from error
    # Weights that were converted to a smaller type no longer match their digest, so only a lost block shows in them.
    converted = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in state.values())
    if identify(network) != description.id and (not converted or _LOST_BLOCK in content):
        raise WeightsError(f"{path} is damaged: its weights are not those that were saved. Copy it again.")
    return network.float().eval(), description


def _not_a_detector(path: Path) -> WeightsError:
    return WeightsError(f"{path} is damaged, is no detector of torchtubes, or has a format that is unknown here.")
