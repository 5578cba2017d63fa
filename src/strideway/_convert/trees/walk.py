"""Older entry points, for callers that have yet to move to the package's own."""

from collections.abc import Callable
from typing import Any

from ..._plan.paths import path_name as path_name
from .flat import map_tensors
from .nodes import is_tree as is_tree


class Walk:
    def __init__(self, *, rebuilds: bool) -> None:
        pass

    def over(self, tree: Any, function: Callable[[Any], Any]) -> Any:
        return map_tensors(function, tree)
