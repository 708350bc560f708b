"""Reading JSON files that people may have edited: a fault is one line that names the file and the field."""

import json
import reprlib
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from torchtubes.errors import InputError

Model = TypeVar("Model", bound=BaseModel)

_MAX_FIELD_PARTS = 6  # of a field's path in a message


def read_document(path: Path, model: type[Model], kind: str) -> Model:
    """``kind`` is what the file should be, such as "result"."""
    try:
        # Not pydantic's parser, which refuses a byte-order mark, and file names that are not valid Unicode.
        return check_document(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats), model)
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise InputError(f"{path} is not a usable {kind} file: it is nested too deeply.") from error
    except ValueError as error:
        raise InputError(f"{path} is not a usable {kind} file: {error}.") from error


def check_document(document: Any, model: type[Model]) -> Model:
    """Raises a ``ValueError`` that describes the first fault."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise ValueError(_describe(error.errors(include_url=False)[0])) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"{name!r} is given twice")
    return members


def _describe(fault: Any) -> str:
    parts = (f".{p}" if str(p).isidentifier() else f"[{p!r}]" for p in fault["loc"][:_MAX_FIELD_PARTS])
    field = "".join(parts).removeprefix(".")
    match fault["type"]:
        case "missing":
            return f"it lacks {field}"
        case "extra_forbidden":
            return f"{field} is not a known field"
        case "value_error":
            return f"{field}: {fault['ctx']['error']}" if field else str(fault["ctx"]["error"])
        case "model_type" | "dict_type":  # pydantic's own words name Python classes
            expected = "should be an object in braces"
        case _:
            expected = fault["msg"].removeprefix("Input ")
    return f"{field or 'it'} is {reprlib.repr(fault['input'])}: {expected}"
