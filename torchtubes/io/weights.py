"""Finding, downloading and checking the networks' weights."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn
from torchvision.models import AlexNet_Weights, alexnet
from torchvision.models.optical_flow import Raft_Large_Weights, Raft_Small_Weights, raft_large, raft_small

from torchtubes.errors import InputError, WeightsError

WAYS_OUT = (
    "Run `torchtubes fetch-weights` on a machine with internet access, point --weights or TORCHTUBES_WEIGHTS at a "
    "folder that holds the weights, or use --preset offline, which needs none."
)


class _Network(NamedTuple):
    build: Callable[[], nn.Module]
    url: str


NETWORKS = {
    "raft_small": _Network(raft_small, Raft_Small_Weights.C_T_V1.url),
    "raft_large": _Network(raft_large, Raft_Large_Weights.DEFAULT.url),
    "alexnet": _Network(alexnet, AlexNet_Weights.IMAGENET1K_V1.url),
}


def fetch_weights(
    names: Iterable[str] = ("raft_small", "alexnet"), folder: str | os.PathLike[str] | None = None
) -> list[Path]:
    """Downloads what is missing into torchvision's cache, or into ``folder`` under the names that --weights reads."""
    paths = []
    for name in (name.replace("-", "_") for name in names):
        if name not in NETWORKS:
            raise InputError(f"There are no weights called {name!r}. Choose from {', '.join(NETWORKS)}.")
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
        raise WeightsError(f"Cannot download {url} ({error}). {WAYS_OUT}") from error


def load_network(name: str, folder: str | os.PathLike[str] | None = None) -> tuple[nn.Module, str]:
    """Returns a trained network and the SHA-256 of its weights' file."""
    folder = folder or os.environ.get("TORCHTUBES_WEIGHTS")
    path = Path(folder, f"{name}.pth").expanduser() if folder else fetch_weights([name])[0]
    if not path.is_file():
        raise WeightsError(f"The weights {path} do not exist. {WAYS_OUT}")
    with torch.device("meta"):  # skips a slow random initialisation, which would also draw on the caller's seed
        network = NETWORKS[name].build()
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True), assign=True)
    except Exception as error:  # unpickling a damaged file can raise nearly anything
        raise WeightsError(f"{path} is not a torchvision state dict for {name}. Delete it. {WAYS_OUT}") from error
    return network.float(), _sha256(path)


def load_timm(name: str) -> tuple[nn.Module, str]:
    """Returns a trained timm model, without its classifier, and the SHA-256 of its parameters."""
    try:
        import timm
    except ImportError as error:
        raise WeightsError(f"timm:{name} needs the timm extra: pip install timm") from error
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
