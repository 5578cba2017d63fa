"""Tells `explain`, which converts nothing, whether a registered node takes a target's tensors."""

from __future__ import annotations

from typing import Any

from ... import _core
from ..._adapter.adapter import Adapter
from ..._model import dtypes
from ..._process.signals import tolerating
from .. import registry
from .kinds import is_tensor
from .nodes import CannotHold, RegisteredNode

_answers: dict[tuple[type, str], CannotHold | None] = {}


def refusal_of_stand_ins(node: RegisteredNode, target: Adapter) -> CannotHold | None:
    """Tries one node of each type, with zeros of the right shapes in place of its tensors."""
    key = type(node.source), target.name
    if node.is_record:  # it becomes a dict, or is rebuilt by its fields
        return None
    if key not in _answers:
        children = [_stand_in(child, target, depth=2) for child in node.children]
        if all(new is old for new, old in zip(children, node.children, strict=True)):
            return None
        if len(_answers) >= 1024:
            _answers.clear()
        try:
            node.unflatten(children)
            _answers[key] = None
        except CannotHold as error:
            _answers[key] = CannotHold(*error.args)
    return _answers[key]


def _stand_in(x: Any, target: Adapter, depth: int) -> Any:
    if depth and type(x) in (list, tuple, dict):
        old = list(x.values() if isinstance(x, dict) else x)
        new = [_stand_in(each, target, depth - 1) for each in old]
        if all(a is b for a, b in zip(new, old, strict=True)):
            return x
        return dict(zip(x, new, strict=True)) if isinstance(x, dict) else type(x)(new)
    if is_tensor(x) and registry.adapter_of(type(x)) is not target:
        with tolerating(Exception):  # the tensor's own plan says what is wrong with it
            source = registry.adapter_of(type(x))
            dtype = source.dtype_and_access(x)[0].name if source else "float32"
            number = dtypes.BY_NAME[target.capabilities().narrowed.get(dtype, dtype)].number
            zeros = _core.allocate(tuple(x.shape), number, 256, zeroed=True)  # untouched pages
            return _core.convert(zeros, target.name, copy=False)
    return x
