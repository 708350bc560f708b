"""Counting tensor operations, host synchronisations, FLOPs and bytes. A CPU counts what a GPU would be asked to do."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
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

MEASURES = ("launches", "views", "operations", "syncs", "uploads", "flops", "reduced_flops", "bytes")

_NO_WORK = {"_unsafe_view", "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_ALWAYS_SYNC = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "nms"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_GATHERS = {"index", "index_select", "gather", "take", "grid_sampler_2d", "roi_align"}
_READS = (Tensor.tolist, Tensor.numpy)
_PRETEND_GPU = torch.device("cpu", 0)  # on a CPU, the ``device`` of the tensors that would be on the GPU


class _Tally:
    def __init__(self, device: torch.device) -> None:
        self.pretends, self.current, self.on_host = device.type == "cpu", OTHER, True
        self.stages: dict[str, Counter[str]] = defaultdict(Counter)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.current = name
        yield
        self.current = OTHER

    def add(self, **amounts: int) -> None:
        self.stages[self.current].update(amounts)

    def is_gpu(self, place: Tensor | torch.device | str) -> bool:
        if isinstance(place, Tensor):
            return getattr(place.untyped_storage(), "counted_by", None) is self if self.pretends else place.is_cuda
        return torch.device(place) == _PRETEND_GPU if self.pretends else torch.device(place).type == "cuda"

    def mark(self, tree: Any) -> None:
        """As being on the GPU. The mark is on the storage, so that views share it."""
        for tensor in _tensors(tree):
            tensor.untyped_storage().counted_by = self


class _Operations(TorchDispatchMode):
    def __init__(self, tally: _Tally) -> None:
        super().__init__()
        self.tally = tally

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func.namespace == "profiler" or self.tally.on_host:
            return result
        if not func.is_view:  # the backward pass shows only here
            self.tally.mark(result)
        name = func.overloadpacket.__name__
        if func.is_view or torch.Tag.inplace_view in func.tags or name in _NO_WORK:
            self.tally.add(operations=1, views=1, uploads=name == "lift_fresh" and result.ndim > 0)
            return result
        syncs = _synchronises(name, args, kwargs) and self.tally.is_gpu(args[0])
        self.tally.add(operations=1, launches=1, syncs=syncs, bytes=_traffic(name, (args, kwargs), result))
        if formula := flop_registry.get(func.overloadpacket):
            flops = formula(*args, **kwargs, out_val=result)
            self.tally.add(flops=flops, reduced_flops=flops * (args[0].element_size() < 4))
        return result


class _Places(TorchFunctionMode):
    """Follows which calls run on the GPU, and counts copies to and from it, which a CPU would skip."""

    def __init__(self, tally: _Tally) -> None:
        super().__init__()
        self.tally = tally

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tally, kwargs = self.tally, kwargs or {}
        if func is Tensor.cpu:
            func, args = Tensor.to, (args[0], "cpu")
        places = [kwargs["device"]] if kwargs.get("device") else []
        if func is Tensor.to:
            places += [part for part in args[1:] if isinstance(part, Tensor | torch.device | str)]
        on_gpu = any(map(tally.is_gpu, places or _tensors((args, kwargs))))
        if func is Tensor.to and on_gpu != tally.is_gpu(args[0]):
            tally.add(uploads=on_gpu, syncs=not on_gpu)
            tally.on_host, kwargs = True, kwargs | {"copy": True}
        else:
            tally.add(syncs=on_gpu and func in _READS)
            tally.on_host = not on_gpu
        result = func(*args, **kwargs)
        tally.on_host = True
        if on_gpu and places:
            tally.mark(result)
        return _PRETEND_GPU if on_gpu and tally.pretends and isinstance(result, torch.device) else result


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _synchronises(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in _ALWAYS_SYNC


def _traffic(name: str, inputs: Any, outputs: Any) -> int:
    """The bytes that an operation reads and writes, each once."""
    read, written = (
        [min(leaf.nbytes, leaf.untyped_storage().nbytes()) for leaf in _tensors(tree)] for tree in (inputs, outputs)
    )
    if name.startswith("new_") or name.endswith("_like"):
        return sum(written)
    if name in _GATHERS:  # they touch only the values that they return
        read[0] = min(read[0], sum(written))
    return sum(read) + sum(written)


def count_stages(
    work: Callable[[], object], device: torch.device, resident: Iterable[Tensor]
) -> dict[str, dict[str, int]]:
    """Runs ``work`` once, and returns the ``MEASURES`` of each stage, of ``OTHER`` and of ``TOTAL``.

    ``operations`` is ``launches`` plus ``views``, which include bare allocations. ``uploads`` are copies of the host's
    tensors and lists. ``flops`` are those of convolutions and matrix products, and ``reduced_flops`` their 16-bit part.

    Args:
        resident: the inputs and weights that are on the GPU at the start. Work on the host is not counted.
    """
    tally = _Tally(device)
    tally.mark([*resident])
    with watching(tally.stage), _Places(tally), _Operations(tally):
        work()
    other = tally.stages.pop(OTHER, Counter())
    busy = {name: counts for name, counts in tally.stages.items() if counts.total()}
    stages = busy | {OTHER: other, TOTAL: sum(busy.values(), other)}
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
