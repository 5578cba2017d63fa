"""What the core asks about a tree: the objects that it cannot place, and its limits."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

from .. import _core
from .._adapter import arrays
from .._adapter.protocols import ANY_READER
from .._config import config
from .._convert import registry
from .._core import Structure
from .._errors import ConversionError, Reason, error_from, refusal
from .._plan.paths import located, path_step, unused_name
from . import left_behind
from .kinds import is_array, is_tensor
from .nodes import CannotHold, Node
from .search import find_tensor


def _read_array(x: Any) -> _core.Tensor:
    from .._frameworks.numpy import align_allocations

    return arrays.own_memory(x) or arrays.load(x, partial(align_allocations, config.cpu_align))


_ARRAY_READER = _core.Reader(None, fallback=_read_array)
_ARRAY_DESCRIBER = _core.Reader(
    None, fallback=lambda x: arrays.own_memory(x) or arrays.describe_loaded(x)
)


def find_leaf_reader(structure: Structure, path: str, x: Any, may_load: int) -> _core.Reader | None:
    """For a leaf whose type does not settle what it is."""
    if is_tensor(x):
        return registry.find_reader(type(x)) or ANY_READER
    if not is_array(x):
        reason = left_behind.why_left_behind(x)
    elif left_behind.has_numbers(x):
        return _ARRAY_READER if may_load else _ARRAY_DESCRIBER
    else:
        reason = left_behind.not_numbers(x)
    if reason:
        _leave(structure, path, reason)
    return None


def _leave(structure: Structure, path: str, reason: Reason) -> None:
    if structure.is_leaf:
        raise error_from(ConversionError, [reason._replace(code="not-a-tensor")])
    structure.skipped[unused_name(path, structure.skipped)] = reason


def unless_left_behind(
    error: Exception, structure: Structure, path: str, x: Any
) -> Exception | None:
    """What to raise for a leaf that could not be read, or None if it stays in its tree."""
    if structure.is_leaf or not (reason := left_behind.excuse_for(x, error)):
        return left_behind.with_own_fix(x, error)
    _leave(structure, path, reason)
    return None


def note_extras(structure: Structure, path: str, node: Node) -> None:
    for name, value in node.extras().items():
        if find_tensor(value) is not None:
            step = path_step(name, not path) if name else ""
            _leave(structure, path + step, left_behind.beside_the_children(node.source))


def rebuild_failed(
    error: Exception, structure: Structure, path: str, node: Node, may_skip: int
) -> Any:
    """What stands for a node that refuses its new children."""
    try:
        if not isinstance(error, CannotHold):
            raise error
        reason = left_behind.cannot_hold(node.source, error)
    finally:
        del error  # or this frame and the traceback would keep each other alive
    if not may_skip:
        raise located(error_from(ConversionError, [reason]), path)
    leave_node(structure, path, node, reason)
    return node.source


def leave_node(structure: Structure, path: str, node: Node, reason: Reason) -> None:
    """The node is named in place of whatever in it was left behind."""
    if node is structure.nodes[0][0] and not path:
        raise error_from(ConversionError, [reason._replace(code="not-a-tensor")])
    for inner in [each for each in structure.skipped if each.startswith((f"{path}.", f"{path}["))]:
        del structure.skipped[inner]
    structure.skipped[path] = reason


def bad_tree(problem: str, limit: int) -> ConversionError:
    if problem == "cycle":
        return refusal("tree", "the tree has a cycle: it contains itself", "break the cycle")
    if problem == "depth":
        return refusal("tree", f"the tree's depth passes the limit of {limit}", "flatten it")
    message = (
        "the tree reaches the same containers by many paths, and so repeats more entries than the "
        f"limit of {limit:,}"
    )
    return refusal("tree", message, "convert the repeated part once, and build the tree from it")


def weak_holder(holder: Any) -> weakref.ref[Any] | None:
    """A weak reference to the object that has the memory of `holder`, where one can be made."""
    while type(base := getattr(holder, "base", None)) is type(holder):
        holder = base
    try:
        return weakref.ref(holder)
    except TypeError:
        return None
