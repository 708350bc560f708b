"""Hot functions: pure tensor code with static shapes, compiled on request."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

Args = ParamSpec("Args")
Result = TypeVar("Result")


class Compiler:
    """Compiles each hot function once, with ``torch.compile``'s keyword ``options``."""

    def __init__(self, **options: Any) -> None:
        self.options: dict[str, Any] = {"fullgraph": True, "dynamic": False} | options
        self.compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options, "compiled": {}}

    def run(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        if function not in self.compiled:
            self.compiled[function] = torch.compile(function, **self.options)
        torch.compiler.cudagraph_mark_step_begin()
        # One function serves several pyramid levels and frame sizes, each a graph of its own.
        with torch._dynamo.config.patch(recompile_limit=256):
            result = self.compiled[function](*args, **kwargs)
        if self.options.get("mode") in ("reduce-overhead", "max-autotune"):
            return tree_map(Tensor.clone, result)  # the next replay of a CUDA graph overwrites its outputs
        return result


_compiler: ContextVar[Compiler | None] = ContextVar("compiler", default=None)


@contextmanager
def compiling(compiler: Compiler | None) -> Iterator[None]:
    """Within the block, this thread's hot functions run through ``compiler``."""
    token = _compiler.set(compiler)
    try:
        yield
    finally:
        _compiler.reset(token)


def eager_on_cpu(device: torch.device) -> AbstractContextManager[None]:
    """Keeps Inductor off a block of sorts and scatters on the CPU, where its code is slower than eager."""
    compiler = _compiler.get()
    inductor = compiler is not None and compiler.options.get("backend", "inductor") == "inductor"
    return compiling(None if inductor and device.type == "cpu" else compiler)


def hot(function: Callable[Args, Result]) -> Callable[Args, Result]:
    """Marks a function that returns only tensors, never synchronises and leaves its inputs unchanged."""

    @functools.wraps(function)
    def call(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        if torch.compiler.is_compiling() or (compiler := _compiler.get()) is None:
            return function(*args, **kwargs)
        return compiler.run(function, *args, **kwargs)

    return call


def pad_for_compiler(batch: Tensor, size: int) -> Tensor:
    """While compiling, repeats the last row up to ``size`` rows, so that a video's length never causes a new graph."""
    if _compiler.get() is None:
        return batch
    return batch[torch.arange(size, device=batch.device).clamp(max=len(batch) - 1)].contiguous()


def map_chunks(function: Callable[..., Result], size: int, *batches: Tensor) -> Result:
    """Applies ``function`` to ``size`` rows of ``batches`` at a time, and joins its tensor or tuple of tensors."""
    chunks = zip(*(batch.split(size) for batch in batches), strict=True)
    results = [function(*(pad_for_compiler(part, size) for part in chunk)) for chunk in chunks]
    return tree_map(lambda *parts: (torch.cat(parts) if len(parts) > 1 else parts[0])[: len(batches[0])], *results)
