"""Finding, downloading and checking the networks' weights."""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torchvision.models import AlexNet_Weights, alexnet
from torchvision.models.optical_flow import Raft_Large_Weights, Raft_Small_Weights, raft_large, raft_small

from torchtubes.atomic import atomic_path
from torchtubes.errors import InputError, MissingWeightsError, WeightsError


class _Network(NamedTuple):
    build: Callable[[], nn.Module]
    url: str


NETWORKS = {
    "raft_small": _Network(raft_small, Raft_Small_Weights.C_T_V1.url),
    "raft_large": _Network(raft_large, Raft_Large_Weights.DEFAULT.url),
    "alexnet": _Network(alexnet, AlexNet_Weights.IMAGENET1K_V1.url),
}
DINO, LARGER_DINO, SAM = "dinov2_small", "dinov2_base", "sam2_tiny"
_REPOSITORIES = {  # on Hugging Face
    DINO: "timm/vit_small_patch14_dinov2.lvd142m",
    LARGER_DINO: "timm/vit_base_patch14_dinov2.lvd142m",
    SAM: "facebook/sam2.1-hiera-tiny",
}


def fetch_weights(
    names: Iterable[str] = ("raft_small", DINO, SAM, "alexnet"), folder: str | os.PathLike[str] | None = None
) -> list[Path]:
    """Downloads what is missing into the libraries' caches, or into ``folder`` under the names that --weights reads."""
    paths = []
    for name in (name.replace("-", "_") for name in names):
        if name in _REPOSITORIES:
            paths.append(_fetch_from_hub(name, folder))
            continue
        if name not in NETWORKS:
            raise InputError(
                f"There are no weights called {name!r}. Choose from {', '.join([*NETWORKS, *_REPOSITORIES])}."
            )
        url = NETWORKS[name].url
        path = Path(folder, f"{name}.pth") if folder else Path(torch.hub.get_dir(), "checkpoints", Path(url).name)
        if not path.is_file():
            _download(url, path)
        paths.append(path)
    return paths


def _download(url: str, path: Path) -> None:
    hash_prefix = Path(url).stem.rpartition("-")[2]  # torchvision ends each file name with it
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), hash_prefix, progress=sys.stderr.isatty())
    except (OSError, HTTPException, RuntimeError) as error:
        raise _missing(f"Cannot download {url} ({error}).") from error


def _fetch_from_hub(name: str, folder: str | os.PathLike[str] | None) -> Path:
    if not folder:
        return _from_hub(name)
    if not (path := Path(folder, f"{name}.safetensors")).is_file():
        source = _from_hub(name)
        with atomic_path(path) as temporary:
            shutil.copyfile(source, temporary)
    return path


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    place = _REPOSITORIES[name], "model.safetensors"
    with suppress(FileNotFoundError):  # or every run would ask the hub for a newer file
        return Path(hf_hub_download(*place, local_files_only=True))
    try:
        return Path(hf_hub_download(*place))
    except Exception as error:  # the hub's client has an error type for each way to fail
        raise _missing(f"Cannot download {place[0]} from Hugging Face ({error}).", name) from error


def _missing(cause: str, name: str = DINO) -> MissingWeightsError:
    fetch = "fetch-weights dinov2-base" if name == LARGER_DINO else "fetch-weights"
    without = {LARGER_DINO: "leave out --backbone", SAM: "use --segmenter none, which needs none"}
    return MissingWeightsError(
        cause,
        f"Run `torchtubes {fetch}` on a machine with internet access, point --weights or TORCHTUBES_WEIGHTS at a "
        f"folder that holds the weights, or {without.get(name, 'use --preset offline, which needs none')}.",
    )


def _find(name: str, folder: str | os.PathLike[str] | None) -> Path:
    """The file in ``folder``, or else Hugging Face's."""
    folder = folder or os.environ.get("TORCHTUBES_WEIGHTS")
    if folder and not Path(folder).expanduser().is_dir():
        raise _missing(f"The weights {folder} do not exist.", name)
    return path if folder and (path := Path(folder, f"{name}.safetensors").expanduser()).is_file() else _from_hub(name)


def dino_network(name: str = DINO) -> nn.Module:
    """DINOv2 on the meta device, with no weights yet."""
    import timm  # which takes seconds

    with torch.device("meta"):
        return timm.create_model(_REPOSITORIES[name].removeprefix("timm/"), dynamic_img_size=True)


def load_dino(folder: str | os.PathLike[str] | None = None, name: str = DINO) -> tuple[nn.Module, str]:
    """Returns the trained DINOv2 and the SHA-256 of its file: the one in ``folder``, or else Hugging Face's."""
    name = name.replace("-", "_")
    path, network = _find(name, folder), dino_network(name)
    try:
        network.load_state_dict(load_file(path), assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise _missing(f"{path} does not hold {_REPOSITORIES[name]}. Delete it.", name) from error
    return network.float(), _sha256(path)


def load_sam(network: nn.Module, folder: str | os.PathLike[str] | None = None) -> nn.Module:
    """Gives ``network`` the weights of SAM 2.1-tiny. The file's further weights are for video."""
    path = _find(SAM, folder)
    try:
        state = load_file(path)
        network.load_state_dict({name: state[name] for name in network.state_dict()}, assign=True)
    except (SafetensorError, RuntimeError, KeyError) as error:
        raise _missing(f"{path} does not hold {_REPOSITORIES[SAM]}. Delete it.", SAM) from error
    return network.float()


def load_network(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[nn.Module, str]:
    """Returns a trained network and the SHA-256 of its weights' file."""
    folder = folder or os.environ.get("TORCHTUBES_WEIGHTS")
    path = Path(folder, f"{name}.pth").expanduser() if folder else fetch_weights([name])[0]
    if not path.is_file():
        raise _missing(f"The weights {path} do not exist.")
    with torch.device("meta"):  # skips a slow random initialisation, which would also draw on the caller's seed
        network = NETWORKS[name].build()
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True), assign=True)
    except Exception as error:  # unpickling a damaged file can raise nearly anything
        raise _missing(f"{path} is not a torchvision state dict for {name}. Delete it.") from error
    return network.float(), _sha256(path)


def load_timm(name: str) -> tuple[nn.Module, str]:
    """Returns a trained timm model, without its classifier, and the SHA-256 of its parameters."""
    import timm

    try:
        with torch.random.fork_rng(devices=[]):
            network = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub's client has an error type for each way to fail
        raise WeightsError(
            f"Cannot load timm:{name} ({error}). Check the name and the connection, or use --preset offline."
        ) from error
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return network, digest.hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
