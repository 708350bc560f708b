"""Counting tensor operations, host synchronisations, FLOPs and bytes. A CPU counts what a GPU would be asked to do."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from torchtubes.bench.timing import OTHER, TOTAL
from torchtubes.runtime.stages import watching
from torchtubes.streaming.stitch import STITCHING

MEASURES = ("launches", "views", "operations", "syncs", "uploads", "flops", "reduced_flops", "bytes")

_NO_WORK = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_ALWAYS_SYNC = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "nms"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_GATHERS = {"index", "index_select", "gather", "take", "grid_sampler_2d", "roi_align"}
_TO_HOST = (Tensor.tolist, Tensor.cpu, Tensor.numpy)


class _Tally:
    def __init__(self, device: torch.device) -> None:
        self.device, self.current = device, OTHER
        self.stages: dict[str, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.current = name
        yield
        self.current = OTHER

    def add(self, **amounts: int) -> None:
        if self.current != STITCHING:  # it asks nothing of a GPU
            self.stages[self.current].update(amounts)

    def on_device(self, tensor: Tensor) -> bool:
        return tensor.device.type == self.device.type


class _Operations(TorchDispatchMode):
    def __init__(self, tally: _Tally) -> None:
        super().__init__()
        self.tally = tally

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func.namespace == "profiler":
            return result
        name = func.overloadpacket.__name__
        if func.is_view or torch.Tag.inplace_view in func.tags or name in _NO_WORK:
            self.tally.add(operations=1, views=1, uploads=name == "lift_fresh" and result.ndim > 0)
            return result
        syncs = _synchronises(name, args, kwargs) and self.tally.on_device(args[0])
        self.tally.add(operations=1, launches=1, syncs=syncs, bytes=_traffic(name, (args, kwargs), result))
        if formula := flop_registry.get(func.overloadpacket):
            flops = formula(*args, **kwargs, out_val=result)
            self.tally.add(flops=flops, reduced_flops=flops * (args[0].element_size() < 4))
        return result


class _Downloads(TorchFunctionMode):
    """Copies to the host, which on a CPU never reach the dispatcher."""

    def __init__(self, tally: _Tally) -> None:
        super().__init__()
        self.tally = tally

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _TO_HOST and self.tally.on_device(args[0]):
            self.tally.add(syncs=1)
        return func(*args, **(kwargs or {}))


def _synchronises(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in _ALWAYS_SYNC


def _traffic(name: str, inputs: Any, outputs: Any) -> int:
    """The bytes that an operation reads and writes, each once."""
    read, written = (
        [min(leaf.nbytes, leaf.untyped_storage().nbytes()) for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
        for tree in (inputs, outputs)
    )
    if name.startswith("new_") or name.endswith("_like"):
        return sum(written)
    if name in _GATHERS:  # they touch only the values that they return
        read[0] = min(read[0], sum(written))
    return sum(read) + sum(written)


def count_stages(work: Callable[[], object], device: torch.device) -> dict[str, dict[str, int]]:
    """Runs ``work`` once, and returns the ``MEASURES`` of each stage, of ``OTHER`` and of ``TOTAL``.

    ``operations`` is ``launches`` plus ``views``, which include bare allocations. ``uploads`` are tensors made from
    Python lists. ``flops`` are those of convolutions and matrix products, and ``reduced_flops`` their 16-bit part.
    """
    tally = _Tally(device)
    with watching(tally.stage), _Downloads(tally), _Operations(tally):
        work()
    other = tally.stages.pop(OTHER, Counter())
    stages = tally.stages | {OTHER: other, TOTAL: sum(tally.stages.values(), other)}
    return {name: {measure: int(counts[measure]) for measure in MEASURES} for name, counts in stages.items()}


def count_cuda_syncs(work: Callable[[], object]) -> int:
    """How often PyTorch itself reports waiting for the GPU, blocking uploads included."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            work()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return sum("called a synchronizing" in str(warning.message) for warning in caught)
