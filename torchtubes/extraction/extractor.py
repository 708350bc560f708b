"""The extractor: stages in, a module from videos to tubes out."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self, overload

import torch
from torch import Tensor, nn

from torchtubes.appearance.attention import DinoAppearance
from torchtubes.appearance.handcrafted import HogColourFeatures
from torchtubes.appearance.networks import AlexNetFeatures, TimmFeatures
from torchtubes.errors import InputError, TorchtubesError
from torchtubes.extraction.default.explanation import Explanation
from torchtubes.extraction.default.method import DefaultMethod
from torchtubes.extraction.paper.method import PaperMethod
from torchtubes.extraction.windowed import WindowedRun
from torchtubes.io.video import VideoSource, open_video
from torchtubes.io.weights import DINO, load_dino, load_network, load_timm
from torchtubes.motion.inverse_search import InverseSearchFlow
from torchtubes.motion.raft import RaftFlow
from torchtubes.proposals import SelectiveSearch
from torchtubes.runtime.hot import Compiler, called_through_torch_compile, compiling
from torchtubes.runtime.precision import run_finite, set_precision
from torchtubes.settings import Settings, resolve_device
from torchtubes.streaming.checkpoint import Checkpoint
from torchtubes.streaming.feed import Reading
from torchtubes.streaming.window import Method, Stages
from torchtubes.tracking.arena import check_objects
from torchtubes.tubes import Tubes
from torchtubes.version import __version__

_PROPOSALS = 100  # of each frame; more adds mostly parts of objects
_SEARCHES: dict[str, Callable[..., nn.Module]] = {
    "paper": SelectiveSearch,  # it has no other boxes
    "default": SelectiveSearch.for_video,
    "offline": partial(SelectiveSearch, size=88, spaces=("lab", "hsv"), scales=(128,)),  # half the pixels and segments
}
_NETWORK_GB = 0.1  # for each frame: RAFT's activations and correlation volumes, both ways, in float32
_LIGHT_GB = 0.02  # for each frame, in the default method's other stages
_MAX_NETWORK_CHUNK = 64
_CPU_CHUNK = 4  # larger chunks only fall out of the cache


class TubeExtractor(nn.Module):
    """Finds the moving objects in videos. Its parameters are frozen, and it is always in evaluation mode.

    Args:
        preset: "default", "paper" or "offline".
        method: a ``DefaultMethod`` with other settings or stages, or a ``Method`` of your own.
        flow: "raft-small", "raft-large", "inverse-search", or a module like ``InverseSearchFlow``.
        features: "alexnet", "hog", "timm:NAME", or a module like ``HogColourFeatures``.
        appearance: "dinov2-small", "none", or a module like ``DinoAppearance``.
        proposals: a module like ``SelectiveSearch``.
        crops: "shared" pools boxes from one pass over the frame; "warped" runs the network on each box's crop.
        weights: a folder of weights. By default TORCHTUBES_WEIGHTS, or else torchvision's and Hugging Face's caches.
        seed: the same seed gives the same tubes.
        objects: so many are there from start to end, as in a tank. Each then gets one tube with a box in every frame.
        memory_budget_gb: device memory for one chunk of frames, from which the chunk size follows.
        precision: the type of the networks' arithmetic. By default float16 on CUDA and float32 on the CPU.
    """

    _anchor: Tensor

    def __init__(
        self,
        preset: str = "default",
        *,
        method: Method | None = None,
        flow: str | nn.Module | None = None,
        features: str | nn.Module | None = None,
        appearance: str | nn.Module | None = None,
        proposals: nn.Module | None = None,
        crops: str = "shared",
        weights: str | os.PathLike[str] | None = None,
        seed: int = 0,
        objects: int | None = None,
        memory_budget_gb: float = 4.0,
        precision: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not memory_budget_gb > 0:
            raise InputError(f"The memory budget must be a positive number of GB, got {memory_budget_gb}.")
        check_objects(objects)
        flow_name, features_name, appearance_name = (
            None if isinstance(stage, nn.Module) else stage for stage in (flow, features, appearance)
        )
        self.settings = Settings.choose(preset, flow_name, features_name, crops, seed, appearance_name)
        self.method = method or (PaperMethod() if preset == "paper" else DefaultMethod())
        if not self.method.uses_features:
            self.settings = replace(self.settings, features="hog", crops="shared")
        if not self.method.uses_appearance:
            self.settings = replace(self.settings, appearance="none")
        self.objects, self.memory_budget_gb = objects, memory_budget_gb
        self.weight_hashes: dict[str, str] = {}
        self.flow = flow if isinstance(flow, nn.Module) else self._build_flow(weights)
        self.features = features if isinstance(features, nn.Module) else self._build_features(weights)
        self.appearance = appearance if isinstance(appearance, nn.Module) else self._build_appearance(weights)
        self.proposals = _SEARCHES[preset](max_boxes=_PROPOSALS) if proposals is None else proposals
        given = {"flow": flow, "features": features, "appearance": appearance, "proposals": proposals}
        self._custom = {name: type(stage).__name__ for name, stage in given.items() if isinstance(stage, nn.Module)}
        self.chunk_frames: int | None = None  # overrides the memory budget
        self.compiler: Compiler | None = None
        self.register_buffer("_anchor", torch.empty(0, device="cpu"), persistent=False)
        if precision is not None:
            set_precision(self, precision)
        self.eval().requires_grad_(False)

    def _load(self, name: str, folder: str | os.PathLike[str] | None) -> Any:
        timm = name.startswith("timm:")
        network, self.weight_hashes[name] = (
            load_timm(name.removeprefix("timm:")) if timm else load_network(name, folder)
        )
        return network

    def _build_flow(self, folder: str | os.PathLike[str] | None) -> nn.Module:
        if (name := self.settings.flow) == "inverse-search":
            return InverseSearchFlow()
        return RaftFlow(self._load(name.replace("-", "_"), folder), backward=self.method.uses_backward_flow)

    def _build_features(self, folder: str | os.PathLike[str] | None) -> nn.Module:
        name = self.settings.features
        if name == "hog":
            return HogColourFeatures()
        kind = AlexNetFeatures if name == "alexnet" else TimmFeatures
        return kind(self._load(name, folder), warped=self.settings.crops == "warped")

    def _build_appearance(self, folder: str | os.PathLike[str] | None) -> nn.Module | None:
        if self.settings.appearance == "none":
            return None
        network, self.weight_hashes[DINO] = load_dino(folder)
        return DinoAppearance(network)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def chunk(self) -> int:
        """How many frames a stage takes at once."""
        if self.chunk_frames:
            return self.chunk_frames
        if self.device.type == "cpu":
            return min(_CPU_CHUNK, self._network_chunk)
        # Compiled stages pad short chunks, and nothing is known of the memory that a user's stages take.
        if self.compiler is None and type(self.method) is DefaultMethod and self._custom.keys() <= {"flow"}:
            return max(1, min(self.method.windowing.frames, int(self.memory_budget_gb / _LIGHT_GB)))
        return self._network_chunk

    @property
    def shared_frames(self) -> int:
        """Short clips and shots are worked on together, up to this many frames in all."""
        return self.method.windowing.frames if self._is_built_in and self.chunk > _CPU_CHUNK else 0

    @property
    def _is_built_in(self) -> bool:
        """A user's code may keep state between calls, or expect all the frames of a call to be of one shot."""
        method = self.method
        ours = type(method) is PaperMethod or (type(method) is DefaultMethod and method.has_usual_stages)
        return ours and not self._custom

    @property
    def _network_chunk(self) -> int:
        affordable = max(1, int(self.memory_budget_gb / _NETWORK_GB))
        return min(_MAX_NETWORK_CHUNK, 1 << (affordable.bit_length() - 1))

    def describe(self) -> dict[str, Any]:
        """Everything in the extractor that shapes tubes."""
        return (
            asdict(self.settings)
            | self._custom
            | {"method": self.method.describe(), "weights": dict(self.weight_hashes), "objects": self.objects}
        )

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def compile(self, **options: Any) -> Self:  # type: ignore[override]
        """Compiles each stage's hot functions when they first run. ``options`` go to ``torch.compile``."""
        self.compiler = Compiler(**options)
        return self

    @overload
    def forward(self, source: list[VideoSource] | tuple[VideoSource, ...], **options: Any) -> list[Tubes]: ...
    @overload
    def forward(self, source: VideoSource, **options: Any) -> Tubes: ...

    @torch.compiler.disable  # a caller's compiled step treats the extractor as opaque
    def forward(
        self,
        source: Any,
        *,
        decoder: str = "pyav",
        start_seconds: float | None = None,
        end_seconds: float | None = None,
        stride: int = 1,
        progress: Callable[[int], None] | None = None,
        explain: Callable[[Explanation], None] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Tubes | list[Tubes]:
        """Returns a video's tubes, best first, or a list of results for a list of videos.

        A video is a file, a folder of frames, a uint8 Tensor[T, 3, H, W] or a ``decord.VideoReader``. The work
        runs on the extractor's device. A tensor's tubes come back on that tensor's device, others on the CPU.

        Args:
            start_seconds, end_seconds: the time range to process.
            stride: process every n-th frame.
            progress: called with each number of newly processed frames.
            explain: called with each step of the default method's reasoning, window by window.
            checkpoint: where the commands keep the finished parts of one long video.
        """
        if called_through_torch_compile(self):
            raise TorchtubesError(
                "torch.compile(extractor) would compile nothing. Call extractor.compile() with the same options."
            )
        resolve_device(self.device)
        many = isinstance(source, list | tuple)
        sources = source if many else [source]
        span: dict[str, Any] = {"start_seconds": start_seconds, "end_seconds": end_seconds, "stride": stride}
        readings = [Reading(open_video(item, decoder=decoder, **span)) for item in sources]
        settings = self.describe() | span | {"version": __version__, "device": str(self.device), "decoder": decoder}
        with self._isolated():
            found = self._run(explain)(readings, progress or (lambda _: None), checkpoint)
        for reading in readings:
            if len(reading.indices) < 2:
                warnings.warn(f"{reading.video.name} gave one frame, and motion needs two frames.", stacklevel=1)
        results = [
            replace(tubes, settings=dict(settings)).to(item.device if isinstance(item, Tensor) else "cpu")
            for tubes, item in zip(found, sources, strict=True)
        ]
        return results if many else results[0]

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        """Shields the stages from the caller's gradient mode and autocast."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False), compiling(self.compiler):
            yield

    def _run(self, explain: Callable[[Any], None] | None) -> WindowedRun:
        flow_chunk = self.chunk if type(self.flow) is InverseSearchFlow else min(self.chunk, self._network_chunk)
        flow, features = partial(run_finite, self.flow, "flow"), partial(run_finite, self.features, "features")
        appearance = None if self.appearance is None else partial(run_finite, self.appearance, "appearance")
        stages = Stages(flow, self.proposals, features, torch.Generator(), self.chunk, flow_chunk, explain, appearance)
        return WindowedRun(
            method=self.method,
            stages=stages,
            device=self.device,
            seed=self.settings.seed,
            room=self.shared_frames if explain is None else 0,  # explanations must come in order
            cuts=self._is_built_in,
            objects=self.objects,
        )
