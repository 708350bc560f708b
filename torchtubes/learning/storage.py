"""The detector's file: all its weights as safetensors, and in their metadata, what is needed to use them."""

import re
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import torch
from pydantic import BaseModel, Field, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from torchtubes.appearance.dino import PATCH, DinoTokens
from torchtubes.atomic import atomic_path
from torchtubes.errors import WeightsError
from torchtubes.learning.groups import Groups
from torchtubes.learning.head import Committee
from torchtubes.learning.network import DetectorNetwork

FILE_NAME = "detector.safetensors"
FORMAT: Final = 2
_KEY = "torchtubes"


class Description(BaseModel):
    format: Literal[1, 2] = FORMAT
    id: str  # by which results and reviews know the detector's groups
    patches: Annotated[int, Field(gt=0)]
    attention_heads: Annotated[int, Field(gt=0)]
    group_names: list[str | None]
    rejected: list[bool]
    classes: list[str] = []  # in the order of their labels, where a user chose it
    lesson: str = ""  # a digest of what `learn` trained it on; empty in a file that a user saved

    @model_validator(mode="after")
    def _has_one_entry_a_group(self) -> Self:
        if len(self.group_names) != len(self.rejected):
            raise ValueError("group_names and rejected differ in length")
        return self

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def save_network(network: DetectorNetwork, description: Description, path: Path) -> None:
    state = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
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

    description, state = read_description(path), load_file(path)
    if description.format == 1:  # it has a single head
        state = {re.sub(r"^head\.", "head.members.0.", name): tensor for name, tensor in state.items()}
        description = description.changed(format=FORMAT)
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
            head = Committee(channels, sum(name.endswith(".output.bias") for name in state))
            network = DetectorNetwork(DinoTokens(transformer, blocks), head, groups)
        network.load_state_dict({name: tensor.clone() for name, tensor in state.items()}, assign=True)
    except (KeyError, RuntimeError, AssertionError) as error:
        raise _not_a_detector(path) from error
    return network.eval(), description


def _not_a_detector(path: Path) -> WeightsError:
    return WeightsError(f"{path} is damaged, is no detector of torchtubes, or is from a later version.")
