"""How a notebook shows a result. The package's top level fills this in, as drawing lies far above ``Tubes``."""

from collections.abc import Callable
from typing import Any

renderers: dict[str, Callable[[Any], bytes | None]] = {}  # by MIME type
