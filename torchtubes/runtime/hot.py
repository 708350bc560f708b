"""Hot functions: pure tensor code with static shapes, compiled on request."""

import functools
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from torchtubes.runtime.sharing import share_rows

Args = ParamSpec("Args")
Result = TypeVar("Result")

CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")
_MAX_GRAPHS = 256  # of one function, which serves several pyramid levels and frame sizes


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
        try:
            with torch._dynamo.config.patch(recompile_limit=_MAX_GRAPHS):
                result = self.compiled[function](*args, **kwargs)
        except torch._dynamo.exc.FailOnRecompileLimitHit:
            # From now on it uses the graphs that it has, and runs eagerly on other shapes.
            self.compiled[function] = torch._dynamo.run(compiling(None)(function))
            result = self.compiled[function](*args, **kwargs)
        if self.options.get("mode") in CUDA_GRAPH_MODES:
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
    """Keeps Inductor off a block on the CPU, where its code for sorts, scatters and small tensors gains nothing."""
    if torch.compiler.is_compiling():  # a caller compiles the whole stage
        return nullcontext()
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


def hot_on_gpu(function: Callable[Args, Result]) -> Callable[Args, Result]:
    """A ``hot`` function whose graph saves only launches. On a CPU, it would never repay its compilation."""
    compilable = hot(function)

    @functools.wraps(function)
    def call(*args: Args.args, **kwargs: Args.kwargs) -> Result:
        tensors = [part for part in (*args, *kwargs.values()) if isinstance(part, Tensor)]
        with eager_on_cpu(tensors[0].device):
            return compilable(*args, **kwargs)

    return call


def called_through_torch_compile(module: nn.Module) -> bool:
    """Whether this call comes from ``torch.compile(module)``. Only the stack tells: a module gets no notice."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_call_impl")
    callers = (frame.f_locals.get("self") for frame in frames)
    # torch.compiler.disable(module) makes the same wrapper, but with no compiler's configuration.
    return any(getattr(c, "_orig_mod", None) is module and hasattr(c, "get_compiler_config") for c in callers)


def pad_for_compiler(batch: Tensor, size: int) -> Tensor:
    """While compiling, repeats the last row up to ``size`` rows, so that a video's length never causes a new graph."""
    if _compiler.get() is None:
        return batch
    return batch[torch.arange(size, device=batch.device).clamp(max=len(batch) - 1)].contiguous()


def varying(tensor: Tensor, *dims: int) -> Tensor:
    """Lets one compiled graph serve every length of ``dims``, where padding would cost too much."""
    if not torch.compiler.is_compiling() and _compiler.get() is not None:
        torch._dynamo.maybe_mark_dynamic(tensor, dims)
    return tensor


def map_chunks(function: Callable[..., Result], size: int, *batches: Tensor, **constants: Hashable) -> Result:
    """Applies ``function`` to ``size`` rows of ``batches`` at a time, and joins its tensor or tuple of tensors.

    Jobs that run side by side fill the chunks together, if they give the same function and ``constants``.
    """
    return share_rows(_in_chunks, batches, function, size, tuple(constants.items()))


def _in_chunks(batches: Sequence[Tensor], function: Callable[..., Result], size: int, constants: Any) -> Result:
    chunks = zip(*(batch.split(size) for batch in batches), strict=True)
    results = [function(*(pad_for_compiler(part, size) for part in chunk), **dict(constants)) for chunk in chunks]
    return tree_map(lambda *parts: (torch.cat(parts) if len(parts) > 1 else parts[0])[: len(batches[0])], *results)
