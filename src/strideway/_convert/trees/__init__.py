"""Trees: containers of tensors, nested to any depth."""

from ..._plan.paths import path_name
from .dtype_by_path import DTypeByPath
from .flat import Flat, flatten, map_tensors
from .kinds import is_array, is_tensor
from .left_behind import warn_unconverted, why_left_behind
from .nodes import CannotHold, Node, is_tree, open_node

__all__ = [
    "CannotHold",
    "DTypeByPath",
    "Flat",
    "Node",
    "flatten",
    "is_array",
    "is_tensor",
    "is_tree",
    "map_tensors",
    "open_node",
    "path_name",
    "warn_unconverted",
    "why_left_behind",
]
