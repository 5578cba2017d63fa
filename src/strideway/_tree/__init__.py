"""Trees: containers of tensors, nested to any depth.

`flatten` is the one traversal. It is in C, and comes to `nodes` for each container that is no plain
dict, list or tuple.
"""

from .._core import Structure, flatten
from .._plan.paths import path_name
from .kinds import is_array, is_tensor
from .left_behind import warn_unconverted, why_left_behind
from .nodes import CannotHold, Node, open_node

__all__ = [
    "CannotHold",
    "Node",
    "Structure",
    "flatten",
    "is_array",
    "is_tensor",
    "open_node",
    "path_name",
    "warn_unconverted",
    "why_left_behind",
]
