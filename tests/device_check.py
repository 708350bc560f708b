"""Finds device bugs without a GPU."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _RejectMeta(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(isinstance(leaf, torch.Tensor) and leaf.is_meta for leaf in tree_leaves((args, kwargs))):
            raise AssertionError(f"{func} got a tensor that was made without device=")
        return func(*args, **(kwargs or {}))


@contextmanager
def strict_devices():
    """Inside the block, using a tensor that was made without ``device=`` fails."""
    with torch.device("meta"), _RejectMeta():
        yield
