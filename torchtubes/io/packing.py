"""Nested values with tensors in them, to bytes and back. Unlike a pickle, the bytes cannot name code to run."""

import json
from collections.abc import Iterable
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor


def pack(value: Any) -> bytes:
    """``value`` is made of tensors, named tuples, lists, dicts with strings for keys, and JSON's plain values."""
    tensors: dict[str, Tensor] = {}

    def outline(part: Any) -> Any:
        if isinstance(part, Tensor):
            name = str(len(tensors))
            tensors[name] = part.to("cpu", memory_format=torch.contiguous_format, copy=True)
            return ["Tensor", name]
        if isinstance(part, dict):
            return ["dict", {key: outline(item) for key, item in part.items()}]
        if isinstance(part, list | tuple):
            return [type(part).__name__, [outline(item) for item in part]]
        return part

    return json.dumps(outline(value)).encode() + b"\n" + save(tensors)


def unpack(data: bytes, named_tuples: Iterable[type]) -> Any:
    """What was packed, on the CPU. Raises ValueError if it is malformed, or holds other ``named_tuples``."""
    known = {kind.__name__: kind for kind in named_tuples}

    def build(outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, content = outline
        if kind == "Tensor":
            return tensors[content].clone()
        if kind == "dict":
            return {key: build(item) for key, item in content.items()}
        items = [build(item) for item in content]
        return items if kind == "list" else known[kind](*items)

    text, _, rest = data.partition(b"\n")
    try:
        tensors = load(rest)
        return build(json.loads(text))
    except (SafetensorError, LookupError, TypeError) as error:
        raise ValueError(f"These bytes hold no packed value that is known here: {error!r}.") from error
