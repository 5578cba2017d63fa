"""What the walk in C does with each object that is no plain container, tensor or value."""

from __future__ import annotations

from functools import partial
from typing import Any

from ... import _core
from ..._adapter import arrays
from ..._adapter.adapter import Adapter
from ..._config import config
from ..._errors import ConversionError, Reason, error_from
from ..._plan.paths import path_step, unused_name
from . import left_behind
from .kinds import Kind, is_array, is_tensor, kind_of
from .nodes import CannotHold, Node, RegisteredNode, open_node
from .search import find_tensor
from .trial import refusal_of_stand_ins


def _read_array(x: Any) -> _core.Tensor:
    from ..._frameworks.numpy import align_allocations

    return arrays.own_memory(x) or arrays.load(x, partial(align_allocations, config.cpu_align))


_ARRAY_READER = _core.Reader(None, fallback=_read_array)
_ARRAY_PLANNER = _core.Reader(
    None, fallback=lambda x: arrays.own_memory(x) or arrays.describe_loaded(x)
)


def visit(walk: _core.Walk, x: Any) -> Any:
    target = walk.target.adapter if isinstance(walk, _core.Batch) else None
    node = open_node(x, target.name if target else None)
    if node is None:
        return _visit_leaf(walk, x)
    if isinstance(node, RegisteredNode) and (reason := _why_not_opened(walk, node, target)):
        return walk.tensor(x) if is_tensor(x) else _leave(walk, x, reason)

    changes, skipped = walk.changes, len(walk.skipped)
    if node.is_wrapper:
        children = [walk.child(node.children[0])]
    else:
        children = walk.children(x, node.keys, node.children)
    _note_extras(walk, node)

    if not walk.rebuilds:
        return children[0] if node.is_wrapper else dict(zip(node.keys, children, strict=True))
    if node.stays_itself and walk.changes == changes:
        return x
    try:
        return node.rebuild(children)
    except CannotHold as error:
        reason = left_behind.cannot_hold(x, error)
    while len(walk.skipped) > skipped:  # the node as a whole is named in their place
        walk.skipped.popitem()
    return walk.tensor(x) if is_tensor(x) else _leave(walk, x, reason)


def visit_alone(batch: _core.Batch, x: Any) -> Any:
    """For an object that is no tree."""
    if is_array(x):
        return _visit_leaf(batch, x)
    reason = None if is_tensor(x) else left_behind.why_left_behind(x)
    return _leave(batch, x, reason) if reason else batch.tensor(x)


def _visit_leaf(walk: _core.Walk, x: Any) -> Any:
    if is_tensor(x):
        return walk.tensor(x)
    if is_array(x):
        if left_behind.has_numbers(x):
            return _visit_array(walk, x)
        return _leave(walk, x, left_behind.not_numbers(x))
    reason = left_behind.why_left_behind(x)
    return _leave(walk, x, reason) if reason else _passed(walk, x)


def _visit_array(walk: _core.Walk, x: Any) -> Any:
    may_load = isinstance(walk, _core.Batch) and walk.rebuilds and walk.may_copy
    return walk.tensor(x, _ARRAY_READER if may_load else _ARRAY_PLANNER)


def _why_not_opened(
    walk: _core.Walk, node: RegisteredNode, target: Adapter | None
) -> Reason | None:
    """What can be known before any child is converted."""
    if kind_of(type(node.source)) is Kind.SPARSE:  # type: ignore[arg-type]
        is_at_home = target and target.name == node.flattened.framework
        return None if is_at_home else left_behind.why_left_behind(node.source)
    if target and not walk.rebuilds and (error := refusal_of_stand_ins(node, target)):
        return left_behind.cannot_hold(node.source, error)
    return None


def _note_extras(walk: _core.Walk, node: Node) -> None:
    for name, value in node.extras():
        if find_tensor(value) is not None:
            path = walk.path + (path_step(name, walk.is_at_root) if name else "")
            reason = left_behind.beside_the_children(node.source)
            walk.skipped[unused_name(path, walk.skipped)] = reason


def _leave(walk: _core.Walk, x: Any, reason: Reason) -> Any:
    if walk.is_at_root:
        raise error_from(ConversionError, [reason._replace(code="not-a-tensor")])
    walk.skipped[unused_name(walk.path, walk.skipped)] = reason
    return _passed(walk, x)


def _passed(walk: _core.Walk, x: Any) -> Any:
    return x if walk.rebuilds else None


def leaves_behind(walk: _core.Walk, x: Any, error: Exception) -> bool:
    """Whether a leaf that could not be read stays in its tree. If so, it has been noted."""
    is_in_tree = not isinstance(walk, _core.Batch) or walk.in_tree
    if reason := is_in_tree and left_behind.excuse_for(x, error):
        walk.skipped[unused_name(walk.path, walk.skipped)] = reason
    return bool(reason)


def leave_or_raise(walk: _core.Walk, x: Any, error: Exception) -> Any:
    if leaves_behind(walk, x, error):
        return x
    try:
        raise left_behind.with_own_fix(x, error)
    finally:
        del error  # or this frame and the traceback would keep each other alive
